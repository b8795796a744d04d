"""Sums up the lines that `inside/timing.sh` wrote. Project code may have written any of them."""

import heapq
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from wheelyard.core.errors import BuildFailedError
from wheelyard.core.limits import LARGEST_TIMINGS, LONGEST_TIMED_NAME, MOST_TIMED_FILES
from wheelyard.core.timings import FileKind, TimedFile, Timings
from wheelyard.workers.inside.caching import RESULTS_COPY
from wheelyard.workers.inside.wrappers import TIMINGS
from wheelyard.workers.runtime.folders import output_files
from wheelyard.workers.runtime.paths import PROJECT

_CONFIGURE = "configure"
# bash writes the decimal mark of the build's locale.
_TIME = r"([0-9]{1,11}(?:[.,][0-9]{1,9})?)"
_LINE = re.compile(rf"({'|'.join([_CONFIGURE, *FileKind])})\t{_TIME}\t{_TIME}\t(hit|miss|)\t([^\t]*)\t(.+)")
_CHECK = re.compile(r"/(?:CMakeTmp/|CMakeScratch/|CompilerId|meson-private/|conftest(?:\.|$))")
# nvcc hands these to the host compiler, within the time of its own source file.
_OF_NVCC = re.compile(r"\.cudafe1\.|/tmpxft_")


class _Run(NamedTuple):
    kind: str
    start: float
    end: float
    cached: str
    path: str
    as_typed: str


def read_timings(output: Path, job_seconds: float) -> Timings | None:
    """Return None if the job ran no compiler and no configure step."""
    if not (runs := list(_runs(_lines(output, TIMINGS), job_seconds))):
        return None
    files = [run for run in runs if run.kind != _CONFIGURE]
    results = _cache_results(_lines(output, RESULTS_COPY))
    # A moment counts once, for the first of configure, compile and link that was running.
    configure = _covered(run for run in runs if run.kind == _CONFIGURE)
    before_link = _covered(run for run in runs if run.kind != FileKind.LINK)
    whole = _covered(runs)
    scale = job_seconds / whole if whole > job_seconds else 1
    return Timings(
        configure=round(configure * scale, 3),
        compile=round(max(before_link - configure, 0) * scale, 3),
        link=round(max(whole - before_link, 0) * scale, 3),
        files=len(files),
        slowest=[
            _file(run, results) for run in heapq.nlargest(MOST_TIMED_FILES, files, lambda run: run.end - run.start)
        ],
    )


def _lines(output: Path, name: str) -> list[str]:
    """Return a file's whole lines: a killed build, or the limit, can cut the last one short."""
    with suppress(BuildFailedError, OSError):
        for path in output_files(output, name):
            with path.open("rb") as file:
                return file.read(LARGEST_TIMINGS).decode(errors="replace").split("\n")[:-1]
    return []


def _runs(lines: Iterable[str], job_seconds: float) -> Iterator[_Run]:
    for found in filter(None, map(_LINE.fullmatch, lines)):
        kind, cached, folder, name = found.group(1, 4, 5, 6)
        start, end = (float(time.replace(",", ".")) for time in found.group(2, 3))
        path = name if kind == FileKind.CRATE else posixpath.join(folder, name)
        if 0 <= end - start <= job_seconds and not _OF_NVCC.search(path):
            yield _Run(_CONFIGURE if _CHECK.search(f"{folder}/{name}") else kind, start, end, cached, path, name)


def _covered(runs: Iterable[_Run]) -> float:
    """Return the seconds in which at least one of these was running."""
    seconds = reached = 0.0
    for run in sorted(runs, key=lambda run: run.start):
        seconds += max(run.end - max(run.start, reached), 0)
        reached = max(reached, run.end)
    return seconds


def _cache_results(lines: Sequence[str]) -> dict[str, set[str]]:
    """Return, for each source as its command named it, whether ccache had hits, misses or both."""
    results: defaultdict[str, set[str]] = defaultdict(set)
    source = ""
    for line in lines:
        if line.startswith("# "):
            source = line[2:]
        elif line in ("direct_cache_hit", "preprocessed_cache_hit", "cache_miss"):
            results[source].add(line.rpartition("_")[2])
    return results


def _file(run: _Run, results: dict[str, set[str]]) -> TimedFile:
    name = run.path
    if run.kind == FileKind.LINK:
        name = posixpath.basename(name) or name
    elif run.kind == FileKind.COMPILE:
        name = posixpath.normpath(name).removeprefix(f"{PROJECT}/")
    if len(name) > LONGEST_TIMED_NAME:
        name = "…" + name[1 - LONGEST_TIMED_NAME :]
    seen = {run.cached} if run.cached else results.get(run.as_typed, set())
    return TimedFile(
        name="".join(each if each.isprintable() else "\N{REPLACEMENT CHARACTER}" for each in name),
        kind=FileKind(run.kind),
        seconds=round(run.end - run.start, 3),
        cached="hit" in seen if len(seen) == 1 else None,
    )
