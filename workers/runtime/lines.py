"""Turns a sandbox's bytes into log lines."""

import codecs
import re
from collections.abc import Callable
from typing import Self

from wheelyard.core.limits import LONGEST_LINE

# `[ 42%]` from make, and `[12/345]` from ninja.
_PROGRESS = re.compile(r"\s*\[ {0,2}(?:([0-9]{1,3})%|([0-9]{1,7})/([0-9]{1,7}))\] ")
# The last escape sequence may be cut off by the end of a chunk.
_NO_TEXT = re.compile(r"(?:\x1b(?:\[[0-?]*+[@-~]?)?)*+")


def progress_in(line: str) -> float | None:
    found = _PROGRESS.match(line)
    if found is None:
        return None
    done, total = (int(found[1]), 100) if found[1] else (int(found[2]), int(found[3]))
    return round(done / total, 3) if 0 <= done <= total and total else None


def as_lines(text: str) -> list[str]:
    """Split text into lines that are safe to store: valid Unicode, with no NUL, carriage return or line feed."""
    if text.isascii() and "\r" not in text and "\0" not in text:
        lines = text.split("\n")
        if len(text) <= LONGEST_LINE or max(map(len, lines)) <= LONGEST_LINE:
            return lines
    lines = []
    for line in text.encode(errors="replace").decode().replace("\0", "\ufffd").split("\n"):
        shown = _last_state(line)
        lines += [shown[start : start + LONGEST_LINE] for start in range(0, len(shown) or 1, LONGEST_LINE)]
    return lines


def _last_state(line: str) -> str:
    """As in a terminal, what stays of a line that was redrawn is the last state that has any text."""
    if "\r" not in line:
        return line
    states = line.split("\r")
    return next((state for state in reversed(states) if not _NO_TEXT.fullmatch(state)), "")


class LineSplitter:
    """Passes on all the complete lines of each chunk as one text, with no line feed after the last."""

    def __init__(self, emit: Callable[[str], None]) -> None:
        self._emit = emit
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._pending = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if rest := self._pending + self._decoder.decode(b"", final=True):
            self._emit(rest)

    def feed(self, chunk: bytes) -> None:
        complete, feed, self._pending = (self._pending + self._decoder.decode(chunk)).rpartition("\n")
        if feed:
            self._emit(complete)
        if len(self._pending) > LONGEST_LINE and "\r" in self._pending:
            drawn, _, drawing = self._pending.rpartition("\r")
            self._pending = f"{_last_state(drawn)}\r{drawing}" if _NO_TEXT.fullmatch(drawing) else drawing
        while len(self._pending) > LONGEST_LINE:
            self._emit(self._pending[:LONGEST_LINE])
            self._pending = self._pending[LONGEST_LINE:]
