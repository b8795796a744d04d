"""Many small builds on two workers, while parts are killed, stored files are damaged and the disk fills up."""

import hashlib
import io
import itertools
import random
import re
import sqlite3
import time
import zipfile
from collections import Counter
from contextlib import closing, suppress

import httpx
import pytest

from support.commands import wait_for
from support.disks import small_disk_at
from support.engine import bubblewraps_of
from support.havoc import Havoc, Reader
from support.projects import commit, git, scripted_project, write

pytestmark = pytest.mark.sandbox

LINES = 100
TABLE = "0123456789" * 2000
SCRIPT = f"""
import tool
for number in range({LINES}):
    print("count", number)
    time.sleep(0.002)
files["which"] = open("which").read()
files["table"] = tool.table
"""
GREEDY = "with open('huge', 'wb') as file: file.writelines(bytes(1 << 20) for _ in range(2000))"
QUEUE_LENGTH = 12


def answered(request):
    """Ask until the API is back. Only safe for what may be repeated."""

    def attempt():
        with suppress(httpx.TransportError):
            return (response := request()).is_success and response

    return wait_for(attempt)


def branch_of(number):
    """Every fifth request repeats an earlier one, whose stored wheel may have been damaged since."""
    return number // 2 if number % 5 == 4 else number


def is_greedy(number):
    return number % 50 == 7


@pytest.fixture
def data(tmp_path):
    with small_disk_at(tmp_path / "data", "size=500m") as folder:
        yield folder


@pytest.fixture
def own_cache(tmp_path, cache):
    """A cache that may be damaged. The layers stay shared, as they take long to assemble."""
    (cache / "layers").mkdir(parents=True, exist_ok=True)
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/layers").symlink_to(cache / "layers")
    return tmp_path / "cache"


@pytest.mark.parametrize(
    ("count", "builds_per_fault"),
    [(12, 0), pytest.param(1000, 4, marks=[pytest.mark.long, pytest.mark.timeout(4 * 3600)])],
    ids=["short", "whole"],
)
def test_nothing_is_lost_doubled_or_wrong(
    data, own_cache, cluster, server, tmp_path, quickest_sandbox, count, builds_per_fault
):
    server.add_wheel("tool", "1.0", code=f"table = {TABLE!r}")
    chance, repository = random.Random(5), scripted_project(tmp_path / "app", SCRIPT, requires=["tool"])
    for number in range(count):
        commit(write(repository, {"which": str(number)}))
        git(repository, "branch", f"b{number}")
    places = {"cache": own_cache, "python_index": server.index, "disk_reserve": "32MiB"}
    # Each kind of sandbox takes over builds that the other has begun.
    cluster.start({"left": {}, "right": {"sandbox": quickest_sandbox}}, lease_seconds=5, most_attempts=10, **places)
    cluster.add_project(repository.as_uri())
    cluster.add_project(scripted_project(tmp_path / "greedy", GREEDY, name="greedy"), "greedy")

    def queue(number, key):
        what = {"project": "greedy"} if is_greedy(number) else {"project": "demo", "ref": f"b{branch_of(number)}"}
        request = {"json": what | {"python": "3.12"}, "headers": {"Idempotency-Key": key}}
        return answered(lambda: cluster.http.post("/api/v1/builds", **request)).json()["builds"][0]["id"]

    def unfinished():
        overview = answered(lambda: cluster.http.get("/api/v1/overview")).json()
        return overview["queued"] + overview["running"]

    accepted, havoc = [queue(0, "0")], Havoc(cluster, data, own_cache, chance)
    # The first kill is aimed, since on a fast machine all the others can fall between builds.
    wait_for(lambda: cluster.build(accepted[0])["status"] == "running")
    havoc.strike(cluster.part_running(accepted[0]))
    rounds = (chance.sample(Havoc.FAULTS, len(Havoc.FAULTS)) for _ in range(count))
    with Reader(cluster.http) as reader:
        for fault in itertools.chain.from_iterable(rounds):
            first = len(accepted)
            accepted += [queue(n, str(n)) for n in range(first, min(first + max(builds_per_fault, 1), count))]
            # Faults keep pace with the builds, so that a slow machine meets as many as a fast one.
            wait_for(lambda: unfinished() <= QUEUE_LENGTH)
            time.sleep(chance.uniform(0.5, 4))
            havoc.strike(fault)
            print(f"{len(accepted)} accepted: {fault}", flush=True)
            if len(accepted) == count and havoc.struck.keys() >= set(Havoc.FAULTS):
                break
        wait_for(lambda: unfinished() == 0)

    builds = [cluster.build(build_id) for build_id in accepted]
    print(havoc.struck, reader.answers, Counter(f"attempt {b['attempt']}" for b in builds), sep="\n")
    print(Counter(build["error"]["code"] if build["error"] else build["status"] for build in builds))
    assert accepted == list(range(1, count + 1))
    assert havoc.struck.keys() >= set(Havoc.FAULTS)
    assert any(build["attempt"] > 1 for build in builds)
    assert reader.answers["right"] > 0
    assert reader.answers.keys() <= {"right", "refused with 404", "refused with 410", "refused with 503"}
    for number, build in enumerate(builds):
        outcome = build["error"] and build["error"]["code"]
        assert outcome == ("disk-limit" if is_greedy(number) else None), cluster.log(build["id"])
    succeeded = {number: build for number, build in enumerate(builds) if build["status"] == "succeeded"}
    with closing(sqlite3.connect(data / "wheelyard.db")) as database:
        published = [row[0] for row in database.execute("SELECT build_id FROM wheel ORDER BY 1")]
    assert published == [build["id"] for build in succeeded.values()]
    for build in succeeded.values():
        assert_log_is_whole(cluster, build)

    # A wheel that is still damaged is made again, under the same URL, when someone asks for it.
    lost = [number for number, build in succeeded.items() if not is_whole(cluster, build)]
    print(f"{len(lost)} builds are asked for again")
    for build_id in [queue(number, f"again-{number}") for number in lost]:
        cluster.ended(build_id)
    for number, build in succeeded.items():
        [wheel] = build["wheels"]
        content = cluster.http.get(wheel["url"]).content
        assert hashlib.sha256(content).hexdigest() == wheel["sha256"]
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            assert (int(archive.read("which")), archive.read("table").decode()) == (branch_of(number), TABLE)
        assert wheel["sha256"] in cluster.http.get(f"{build['index_url']}demo/").text
    wait_for(lambda: cluster.containers() == [] and list(data.glob("work/*")) == [])
    wait_for(lambda: bubblewraps_of(data) == [])


def is_whole(cluster, build):
    return all(cluster.http.get(build["wheels"][0][url]).is_success for url in ("url", "lock_url"))


def assert_log_is_whole(cluster, build):
    """Each run of the script is logged from its start, with no line dropped or doubled."""
    runs = [list(map(int, re.findall(r"(?m)^count (\d+)$", text))) for text in cluster.log(build["id"]).split("==> ")]
    assert all(numbers == list(range(len(numbers))) for numbers in runs)
    assert build["reused"] or [numbers for numbers in runs if numbers][-1] == list(range(LINES))
