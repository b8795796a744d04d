"""Turns a sandbox's bytes into log lines."""

import codecs
from collections.abc import Callable
from typing import Self

LONGEST_LINE = 16_384


def as_lines(text: str) -> list[str]:
    """Lines that are safe to store and to send: valid Unicode, with no NUL, carriage return or line feed."""
    if text.isascii() and text.isprintable() and len(text) <= LONGEST_LINE:
        return [text]
    lines = []
    for line in text.encode(errors="replace").decode().replace("\0", "\ufffd").split("\n"):
        # As in a terminal, a progress bar's last state is what stays.
        shown = line.rstrip("\r").rpartition("\r")[2]
        lines += [shown[start : start + LONGEST_LINE] for start in range(0, len(shown) or 1, LONGEST_LINE)]
    return lines


class LineSplitter:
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
        *complete, self._pending = (self._pending + self._decoder.decode(chunk)).split("\n")
        for line in complete:
            self._emit(line)
        while len(self._pending) > LONGEST_LINE:
            self._emit(self._pending[:LONGEST_LINE])
            self._pending = self._pending[LONGEST_LINE:]
