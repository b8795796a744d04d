"""Prints the tables of docs/speed.md, and draws its chart. A stopped run goes on with the case that it was in."""

import argparse
import tempfile
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from benchmarks import arm, building, downloading, flooding, frameworks, matrix, rust, serving, starting, throughput
from benchmarks.chart import draw_chart
from benchmarks.measuring import Row, say
from benchmarks.ours import ROOT
from benchmarks.saved_rows import SavedRows, current_commit
from wheelyard.core.files import write_atomically

CASES = (
    building.small,
    building.lightgbm,
    building.lightgbm_pythons,
    matrix.matrix,
    rust.maturin,
    building.identical,
    serving.index,
    starting.first_start,
    starting.make_up,
    throughput.throughput,
    flooding.log,
    flooding.memory,
    downloading.download,
    downloading.no_download,
    frameworks.framework,
    arm.arm,
)


def _parse_options(cases: Collection[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"Some of: {', '.join(cases)}.")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--results", type=Path, default=ROOT / "dist/speed.jsonl", help="Where each row is saved.")
    parser.add_argument("--chart", type=Path, default=ROOT / "dist/speed.svg", help="Where the chart is written.")
    reuse = parser.add_mutually_exclusive_group()
    reuse.add_argument("--afresh", action="store_true", help="Measure again the cases that have saved rows.")
    reuse.add_argument("--any-commit", action="store_true", help="Also use the saved rows of other commits.")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(cases):
        parser.error(f"there is no case {unknown.pop()}")
    return options


def _measure(case: Callable[[Path, int], Iterator[Row]], rounds: int, saved: SavedRows) -> Iterator[Row]:
    saved.begin(case.__name__)
    with tempfile.TemporaryDirectory(prefix="wheelyard-speed-") as folder:
        for row in case(Path(folder), rounds):
            saved.add(case.__name__, row)
            yield row
    saved.end(case.__name__)


def main() -> None:
    cases = {case.__name__: case for case in CASES}
    options = _parse_options(cases)
    saved, rows = SavedRows(options.results, current_commit()), []
    finished = {} if options.afresh else saved.finished(of_any_commit=options.any_commit)
    print("| Case | Wheelyard | Beside | Ratio | Target |\n|---|--:|--:|--:|---|", flush=True)
    for name in options.cases or cases:
        if name in finished:
            say(f"{name}: from {options.results}. Use --afresh to measure it again")
        for row in finished.get(name) or _measure(cases[name], options.rounds, saved):
            print(row, flush=True)
            rows.append(row)
    write_atomically(options.chart, draw_chart(rows))
    say(f"The chart is in {options.chart}")


if __name__ == "__main__":
    main()
