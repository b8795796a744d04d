"""Compares each request on a large installation with the same on one of a hundredth of its size.

It prints a table, saves each row as it comes, and fails if a ratio is over 1.5.
"""

import argparse
import json
import logging
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import httpx
from sqlmodel import func, select

from benchmarks import filling
from benchmarks.measuring import TOKEN, Row, counting_stat_calls, service, timed
from benchmarks.scale_requests import REQUESTS
from wheelyard.core.settings import Settings
from wheelyard.service.builds.claims import claim_next
from wheelyard.service.context import Service, open_service
from wheelyard.service.database.tables import BuildRow
from wheelyard.workers.daemon.local_cleanup import collect_garbage
from wheelyard.workers.runtime.resources import WorkerResources

_TARGET = 1.5
_FOLLOWERS = 48
# A busy machine can make equal work look this unequal in a few samples, so such a result is measured for longer.
_DOUBTFUL = 1.2
_MOST_PASSES = 5


def _compare(case: str, pair: Sequence[Callable[[], object]], rounds: int) -> Row:
    """Alternate between the large and the small side, after one call to warm each up. Every sample counts."""
    for work in pair:
        work()
    samples = []
    for _ in range(_MOST_PASSES):
        for step in islice(cycle((1, -1)), rounds):
            samples.append([timed(work) * 1000 for work in pair[::step]][::step])
        large, small = map(median, zip(*samples, strict=True))
        if 1 / _DOUBTFUL < large / small < _DOUBTFUL:
            break
    return Row(case, large, small, _TARGET, "ms")


def _requests(shape: filling.Shape, size: int, root: Path, rounds: int, only: str) -> Iterator[Row]:
    with ExitStack() as stack:
        services, sides = [], []
        for count in (size, size // 100):
            services.append(opened := open_service(Settings(data=root / str(count))))
            shape(count).write(opened.db)
            with opened.db.reading() as session:
                last = session.exec(select(func.max(BuildRow.id))).one()
            # An upstream index would answer for the unknown name, and its time would be measured too.
            url = stack.enter_context(service(root / str(count), "serve", pass_on_names="false")).url
            client = httpx.Client(base_url=url, headers={"Authorization": f"Bearer {TOKEN}"}, timeout=600)
            sides.append((stack.enter_context(client), last))
        for request in (request for request in REQUESTS if only in str(request)):
            yield _compare(str(request), [partial(request.send, *side) for side in sides], rounds)
        if only:
            return
        yield _compare("A worker claims a build and hands it back", [partial(_claim, s) for s in services], rounds)
        for client, last in sides:
            for build_id in range(last - _FOLLOWERS, last):
                stack.enter_context(client.stream("GET", f"/api/v1/builds/{build_id}/events"))
        health = [partial(client.get, "/healthz") for client, _ in sides]
        yield _compare(f"GET /healthz, with {_FOLLOWERS} builds followed", health, rounds)


def _claim(opened: Service) -> None:
    if (claim := claim_next(opened, filling.WORKER)) is None:
        raise RuntimeError("The worker found no build")
    claim.hand_back("The benchmark is done with it")


def _gc(size: int, root: Path, _rounds: int, _only: str) -> Iterator[Row]:
    """Give the CPU time and the `stat` calls for each removed wheel, which linear growth keeps the same."""

    def run(name: str, count: int) -> tuple[float, float]:
        limits = {"keep_wheels": "0", "sandbox": "bubblewrap"}
        opened = open_service(Settings(data=root / name, cache=root / "cache", **limits))
        filling.stored_wheels(opened, count)
        time.sleep(0.1)
        started = time.process_time()
        with counting_stat_calls() as calls:
            removed = list(collect_garbage(opened, WorkerResources(opened.settings), dry_run=False))
        if len(removed) != count // 2:
            raise RuntimeError(f"gc removed {len(removed)} of {count} wheels")
        return (time.process_time() - started) * 1000 / len(removed), calls.total() / len(removed)

    before, large, after = run("before", size // 10), run("large", size), run("after", size // 10)
    for index, (what, unit) in enumerate([("CPU time", "ms"), ("`stat` calls", "calls")]):
        small = (before[index] + after[index]) / 2
        yield Row(f"{what} for each removed wheel, beside a tenth of the wheels", large[index], small, _TARGET, unit)


CASES: dict[str, tuple[Callable[[int, Path, int, str], Iterator[Row]], int]] = {
    "queue": (partial(_requests, filling.long_queue), 50_000),
    "projects": (partial(_requests, filling.many_projects), 5_000),
    "wheels": (partial(_requests, filling.many_wheels), 100_000),
    "gc": (_gc, 10_000),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"Some of: {', '.join(CASES)}.")
    parser.add_argument("--rounds", type=int, default=15, help="The least number of samples on each side.")
    parser.add_argument("--only", default="", metavar="TEXT", help="Measure only the requests that contain this.")
    parser.add_argument("--shrink", type=int, default=1, metavar="N", help="Divide every size by N.")
    parser.add_argument("--out", type=Path, default=Path("dist/scale.jsonl"), help="Gets a line for each row.")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()}")
    logging.getLogger("wheelyard.service.broker").setLevel(logging.ERROR)  # there is no Redis, and no worker to wake
    options.out.parent.mkdir(parents=True, exist_ok=True)
    missed = []
    with options.out.open("w") as saved:
        for name in options.cases or CASES:
            measure, size = CASES[name][0], CASES[name][1] // options.shrink
            print(f"\n| {name}: {size:,} | Large | Small | Ratio | Target |\n|---|--:|--:|--:|---|", flush=True)
            with tempfile.TemporaryDirectory(prefix="wheelyard-scale-") as folder:
                for row in measure(size, Path(folder), options.rounds, options.only):
                    print(row, flush=True)
                    print(json.dumps({"installation": name, "size": size, **asdict(row)}), file=saved, flush=True)
                    missed += [f"{name}: {row.case}"] * (row.ours > _TARGET * row.theirs)
    if missed:
        raise SystemExit("\n".join([f"These took over {_TARGET} times as long:", *missed]))


if __name__ == "__main__":
    main()
