"""Prints the table of docs/speed.md. The single runs go to standard error."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import arm, building, downloading, flooding, frameworks, serving
from benchmarks.measuring import Row, service, timed
from benchmarks.ours import ROOT


def first_start(root: Path, _rounds: int) -> Iterator[Row]:
    """With bubblewrap, since an engine keeps its images whatever our cache holds."""

    def start(data: str) -> None:
        with service(root / data, cache=str(root / "cache"), sandbox="bubblewrap") as ours:
            ours.add_project("hello", ROOT / "examples/hello")
            ours.build("hello")

    yield Row(
        "The first start and wheel with an empty cache, beside a full one",
        timed(lambda: start("a")),
        timed(lambda: start("b")),
        None,
    )


CASES = (
    *(building.small, building.lightgbm, building.identical, serving.index, flooding.log),
    *(flooding.memory, first_start, downloading.download, downloading.no_download, frameworks.framework),
    arm.arm,
)


def main() -> None:
    cases = {case.__name__: case for case in CASES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"Some of: {', '.join(cases)}.")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.cases) - set(cases):
        parser.error(f"there is no case {unknown.pop()}")
    print("| Case | Wheelyard | Beside | Ratio | Target |\n|---|--:|--:|--:|---|", flush=True)
    for name in options.cases or cases:
        with tempfile.TemporaryDirectory(prefix="wheelyard-speed-") as folder:
            for row in cases[name](Path(folder), options.rounds):
                print(row, flush=True)


if __name__ == "__main__":
    main()
