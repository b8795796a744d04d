"""Decodes a log, and strips its colours, timestamps and the line prefixes that CI tools add."""

import io
import re
from collections.abc import Iterable, Iterator
from functools import partial
from typing import BinaryIO

import charset_normalizer

from wheelyard.core.errors import InputError
from wheelyard.core.limits import LONGEST_LINE

NumberedLine = tuple[int, str]

# Windows-1252 is left out, or one stray byte would make a UTF-8 log match it. Its ASCII text is read correctly anyway.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "gb18030"]
_COMPRESSED = (b"\x1f\x8b\x08", b"PK\x03\x04", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh91AY")
_SAMPLE_BYTES = 8 << 20
# Only this much of a line is matched against the rules, so scanning time is linear in the log's size.
_HEAD, _TAIL = 600, 400

_COLOURS = re.compile(r"\x1b\[[0-9;]*[mK]")
_ESCAPES = re.compile(
    r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]_][^\x07\x1b]{0,300}(?:\x07|\x1b\\)|\([0-B])?|[\x00-\x08\x0b-\x1f]"
)
# Pasted from a browser or a pager, the escape character of a colour code has become text.
_PASTED_ESCAPE = re.compile(r"(?:\^\[|[\u241b\ufffd]|\\033|\\x1b|\\u001b|ESC)(?=\[[0-9;]*[mK])")
_LINE_PREFIX = re.compile(
    r"""(?x) (?: [\s\ufeff]*+ (?:
        # `gh run view --log` and Bamboo put names before the time, and syslog puts them after it.
        (?:[^\t]{1,200}+\t){1,2} (?=\ufeff?[0-9]{4}-[0-9]{2}-[0-9]{2}T | [0-9]{2}-[A-Z][a-z]{2}-[0-9]{4}\ )
      | [A-Z][a-z]{2}\ [\ 0-9][0-9]\ [0-9:]{8} (?:\ \S++\ [\w.-]++\[[0-9]+\]:)? | [0-9]{2}-[A-Z][a-z]{2}-[0-9]{4}[ ]
      | \[Container\] | std(?:out|err)\ F\  | (?<=\])[WEi\ ]?:\t
      | \[? (?:[0-9]{4}[-/][0-9]{2}[-/][0-9]{2}[T\ ])? [0-9]{1,2}:[0-9]{2}:[0-9]{2} (?:[.,][0-9]+ | \ [AP]M)?
            (?:Z|[+-][0-9]{2}:?[0-9]{2})? \]? :? (?:\ [0-9a-f]{2}[OE]\+?)?
      | \#[0-9]+\ (?:[0-9]+\.[0-9]+\ )? | [0-9]+\.[0-9]{1,3}\  | [0-9]+> | [a-z][\w.-]*+>\  | [A-Za-z][\w.-]*+\ ++\|
      | \#\#\[error\] | ::error[^:]*:: | \[(?:INFO|DEBUG|stdout|stderr|build|cmake)\ *+\]:? | (?:DEBUG|INFO):?[ ]
      | >(?=\ |$) | [|`]-> | \[\ *[0-9.]+s\] | \[Step\ [0-9/]+\] | Step\ \#[0-9]+(?:\ -\ "[^"]*")?: | remote:\ (?=\ )
      | \[pipenv\.exceptions\.\w+\]:
      | [│╰├─▶×]+>? | cargo::?warning= | :\ (?=\ ) | <job_[0-9]+> | warning:\ [\w-]+@[\w.+-]+:
    )){0,6} \s*"""  # noqa: RUF001
)


def read_log(file: BinaryIO) -> Iterator[str]:
    """Yield the log's lines in bounded memory, with only the ends of very long ones. Bad bytes become U+FFFD."""
    buffered = io.BufferedReader(file, _SAMPLE_BYTES)  # type: ignore[type-var]
    sample = buffered.peek().replace(b"\x1b", b" ")  # the library would take colour codes for binary data
    if sample.startswith(_COMPRESSED):
        hint = "Unpack it, or pipe it in, as in `zcat build.log.gz | wheelyard explain -`."
        raise InputError("unreadable-file", "This is a compressed file or an archive, not a log.", hint)
    has_line_feeds = b"\n" in sample.rstrip(b"\r\n\0")  # an editor or `echo` adds a last one to any file
    # It rejects an encoding whose last character is cut off. Letters complete one in GBK, and even out UTF-16.
    sample += b"A" * (2 - len(sample) % 2)
    match = charset_normalizer.from_bytes(sample, cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()
    # In a log with line feeds, a lone carriage return redraws a progress bar and does not end the line.
    newline = "" if has_line_feeds else None
    text = io.TextIOWrapper(buffered, match.encoding if match else "utf_8", errors="replace", newline=newline)
    for line in iter(partial(text.readline, LONGEST_LINE), ""):
        start = end = line
        while len(end) == LONGEST_LINE and not end.endswith(("\n", "\r")):
            end = text.readline(LONGEST_LINE)
            line = start + (line[LONGEST_LINE:] + end)[-LONGEST_LINE:]
        yield line


def numbered(lines: Iterable[str], number: int) -> Iterator[NumberedLine]:
    """Yield cleaned lines. What a carriage return overwrote may be an error, so it is kept, under the same number."""
    for line in lines:
        yield number, _clean(line.rstrip("\r\n"))
        number += not line.endswith("\r")


def without_colours(text: str) -> str:
    return _COLOURS.sub("", text) if "\x1b" in text else text


def _clean(line: str) -> str:
    line = line.removeprefix("\ufeff")
    line = _PASTED_ESCAPE.sub("\x1b", line) if "[" in line else line
    if not line.isprintable():
        line = _ESCAPES.sub("", line)
    if len(line) > _HEAD + _TAIL:
        line = f"{line[:_HEAD]} … {line[-_TAIL:]}"
    prefix = _LINE_PREFIX.match(line)
    return line[prefix.end() if prefix else 0 :].rstrip()
