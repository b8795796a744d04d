"""Turns the log of `tracer.c` into the facts that a compile depended on, and the files that it made."""

# A `Path` would tidy the paths that a compiler asked for, and make each hit slower.
# ruff: noqa: PTH113, PTH114, PTH118, PTH120

import os
import re
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from wheelyard.workers.inside.tracing.commands import Command, counts_if_read
from wheelyard.workers.inside.tracing.facts import ABSENT, Facts, FileSystem, Question

# The records that are not a `Question`.
_NOT_FOUND, _WRITTEN, _MODIFIED, _UNTRACEABLE = "a", "w", "m", "?"
_STARTING, _START_FAILED, _STARTED = "s", "f", "x"

# Read-only, and covered by the toolchain's digest. That leaves out the Pythons.
_TOOLCHAIN = re.compile(r"/(opt/wheelyard/(?![^/]*python)|(usr|bin|lib|lib64|etc)(/|$))")
# Devices, and the wrappers' own records.
_IRRELEVANT = re.compile(r"/(dev(?!/shm/)|proc|sys)(/|$)|/out/timings$|/tmp/wheelyard/(notes$|ccache|tracing/)")
# A locked crate is read-only, and this file in it has the hash of its archive.
_LOCKED_CRATE, _CHECKSUM_FILE = re.compile(r"/crates/[^/]+/"), ".cargo-checksum.json"


class UncacheableError(Exception):
    pass


class _Access(NamedTuple):
    kind: str
    path: str
    # The same path, with the links in its folder resolved.
    place: str


@dataclass(frozen=True)
class Trace:
    facts: Facts
    outputs: list[str]


def read_trace(log: bytes, command: Command, diagnostics: bytes, started_ns: int, files: FileSystem) -> Trace:
    """Call this as soon as the command has succeeded. `started_ns` is a file time from just before it began."""
    records = [(record[0], record[1:]) for record in os.fsdecode(log).split("\0") if record]
    _require_complete(records)
    records = list(dict.fromkeys(records))
    real_folder = cache(os.path.realpath)

    def place_of(path: str) -> str:
        folder, name = os.path.split(os.path.join(command.folder, path).rstrip("/"))
        return os.path.normpath(os.path.join(real_folder(folder or "/"), name))

    accesses = [_Access(kind, path, place_of(path)) for kind, path in records if _is_relevant(kind, path)]
    outputs = sorted({each.place for each in accesses if each.kind == _WRITTEN and os.path.lexists(each.place)})
    if any(os.path.islink(place) or not os.path.isfile(place) for place in outputs):
        raise UncacheableError("it made a folder or a link")
    if not set(map(place_of, command.promised_outputs(diagnostics))) <= set(outputs):
        raise UncacheableError("an output was not traced")

    variables = {name for kind, name in records if kind == Question.VARIABLE and counts_if_read(name)}
    facts: Facts = {Question.VARIABLE + name: command.env.get(name) for name in sorted(variables)}
    facts |= _facts_about_files(accesses, command.shared_folders, started_ns, files)
    if command.reads_the_clock(asked[1:] for asked in facts if asked[0] == Question.CONTENT):
        raise UncacheableError("it reads the clock")
    return Trace(facts, outputs)


def _facts_about_files(accesses: list[_Access], shared: set[str], started_ns: int, files: FileSystem) -> Facts:
    own = {each.place for each in accesses if each.kind in (_WRITTEN, _MODIFIED)}
    facts: Facts = {}
    written = {place for place in own if not os.path.lexists(place)}  # its temporary files
    for kind, path, place in accesses:
        if kind == _WRITTEN or place in written:
            written.add(place)
        elif kind not in (Question.CONTENT, _MODIFIED) and shared & {place, os.path.dirname(place)}:
            continue
        elif place in own:
            if kind != _NOT_FOUND:
                raise UncacheableError(f"it changed {path}")
            facts[Question.PRESENCE + path] = ABSENT
        elif _LOCKED_CRATE.match(path) and (crate := _LOCKED_CRATE.match(os.path.realpath(path))):
            checksum = crate[0] + _CHECKSUM_FILE
            facts[Question.CONTENT + checksum] = files.answer(Question.CONTENT, checksum, {})
        else:
            question = Question.PRESENCE if kind == _NOT_FOUND else Question(kind)
            facts[question + path] = files.answer(question, path, {})
            _require_unchanged(kind, path, started_ns)
    return facts


def _require_complete(records: list[tuple[str, str]]) -> None:
    for kind, subject in records:
        if kind == _UNTRACEABLE:
            raise UncacheableError(subject)
        if kind == _STARTED and not _TOOLCHAIN.match(subject):
            raise UncacheableError(f"it ran {subject}")
    counts = Counter(kind for kind, _ in records)
    if counts[_STARTED] != 1 + counts[_STARTING] - counts[_START_FAILED]:
        raise UncacheableError("it ran a program that cannot be traced")


def _is_relevant(kind: str, path: str) -> bool:
    if kind in (Question.VARIABLE, _STARTING, _START_FAILED, _STARTED):
        return False
    return not (_TOOLCHAIN.match(path := os.path.normpath(path)) or _IRRELEVANT.match(path))


def _require_unchanged(kind: str, path: str, started_ns: int) -> None:
    """The facts are gathered afterwards, so they may not be what the compiler saw."""
    if kind == _NOT_FOUND:
        has_changed = Path(path).exists()
    elif kind == Question.LISTING or Path(path).is_file():
        has_changed = Path(path).stat().st_ctime_ns > started_ns
    else:
        has_changed = not os.path.lexists(path)
    if has_changed:
        raise UncacheableError(f"{path} changed meanwhile")
