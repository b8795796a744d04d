"""Reads a log as people have it: in any usual encoding, with colours, time stamps and the margins of other tools."""

import codecs
import io
import re
from collections.abc import Iterator
from typing import BinaryIO

_LONGEST_READ = 1 << 16
# Each line costs at most a fixed time, whatever the patterns do, so a log's time is linear in its size.
_HEAD, _TAIL = 600, 400

_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]{0,300}(?:\x07|\x1b\\)|\([0-B])?|[\x00-\x08\x0b-\x1f]")
_MARGIN = re.compile(
    r"""(?x) (?: [\s\ufeff]*+ (?:
        \[? (?:[0-9]{4}[-/][0-9]{2}[-/][0-9]{2}[T\ ])? [0-9]{2}:[0-9]{2}:[0-9]{2} (?:[.,][0-9]+)?
            (?:Z|[+-][0-9]{2}:?[0-9]{2})? \]? :? (?:\ [0-9a-f]{2}[OE]\+?)?
      | \#[0-9]+\ (?:[0-9]+\.[0-9]+\ )? | [0-9]+\.[0-9]{1,3}\  | [0-9]+> | [\w.-]+[-_][0-9]+\ +\|
      | \#\#\[error\] | ::error[^:]*:: | \[(?:INFO|stdout|stderr|build|cmake)\] | (?:DEBUG|INFO)\  | [│╰├─▶×]+>?
    )){0,6} \s*"""  # noqa: RUF001
)
_PLAIN = str.maketrans({**dict.fromkeys("‘’“”`", "'"), "：": ": "})  # noqa: RUF001


def read_log(file: BinaryIO) -> Iterator[str]:
    """A line that is not UTF-8 is taken for GBK, since one log can hold the output of tools that differ."""
    buffered = io.BufferedReader(file)  # type: ignore[type-var]
    start = buffered.peek(4096)[:4096]
    if encoding := _utf16_of(start):
        wide = io.TextIOWrapper(buffered, encoding, errors="replace", newline="\n")
        while text := wide.readline(_LONGEST_READ):
            yield text
            while text and not text.endswith("\n"):
                text = wide.readline(_LONGEST_READ)
        return
    while line := buffered.readline(_LONGEST_READ):
        try:
            yield codecs.getincrementaldecoder("utf-8")().decode(line) if len(line) == _LONGEST_READ else line.decode()
        except UnicodeDecodeError:
            yield line.decode("gb18030", errors="replace")
        while line and not line.endswith(b"\n"):
            line = buffered.readline(_LONGEST_READ)


def _utf16_of(start: bytes) -> str | None:
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 4 and min(even, odd) < len(start) / 20:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def clean(line: str) -> str:
    line = line.rstrip("\r\n").rpartition("\r")[2]
    if not line.isprintable():
        line = _ESCAPES.sub("", line)
    if len(line) > _HEAD + _TAIL:
        line = f"{line[:_HEAD]} … {line[-_TAIL:]}"
    margin = _MARGIN.match(line)
    return line[margin.end() if margin else 0 :].rstrip()


def with_plain_quotes(line: str) -> str:
    """Tools quote, and write their colons, by the locale."""
    return line.translate(_PLAIN) if "`" in line or not line.isascii() else line
