"""Explains how two wheels differ. It reads only members whose checksums differ, in bounded memory."""

import re
import shutil
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from wheelyard.core.archives import CheckedZip, damage_as_value_error
from wheelyard.core.files import CHUNK
from wheelyard.core.records import Difference
from wheelyard.wheels.causes import ADVICE, Cause, Circumstances, cause_of_numbers, cause_of_texts

MOST_FILES = 30

_LARGEST_TEXT = 4 << 20
_LARGEST_SYMBOL_TABLE = 1 << 20
_MAX_SECTIONS = 1000
_WINDOW = 4096
_EXCERPT_LENGTH = 160
# Sections that hold the differing value itself, and not offsets or hashes derived from it.
_PRIMARY_SECTIONS = (
    ".rodata",
    ".rdata",
    ".data",
    ".data.rel.ro",
    ".comment",
    ".dynstr",
    ".debug_line_str",
    ".debug_str",
    ".strtab",
    ".text",
)
_VERSION = re.compile(r"-[0-9][\w.+!]{0,200}(?=\.(?:dist-info|data)/)")
_PRINTABLE = re.compile(rb"[\t -~]{3,}")


@dataclass(frozen=True)
class _Span:
    file: BinaryIO
    start: int
    size: int

    def read(self, offset: int, count: int) -> bytes:
        self.file.seek(self.start + offset)
        return self.file.read(max(min(count, self.size - offset), 0))


@dataclass(frozen=True)
class _Mismatch:
    cause: Cause
    place: str
    first: str = ""
    second: str = ""


def compare_wheels(first: Path, second: Path, scratch: Path, known: Circumstances) -> list[Difference]:
    """Describe the first MOST_FILES files that differ."""
    with CheckedZip(first) as one, CheckedZip(second) as other:
        members = _members(one, other)
        fingerprints = [
            {name: (each.CRC, each.file_size, each.external_attr) for name, each in found.items()} for found in members
        ]
        names = sorted(
            name for name in members[0] | members[1] if fingerprints[0].get(name) != fingerprints[1].get(name)
        )
        differences = []
        # RECORD differs whenever another file does, so report it only if it is the only one.
        for name in ([name for name in names if not name.endswith(".dist-info/RECORD")] or names)[:MOST_FILES]:
            if name not in members[0] or name not in members[1]:
                found = _Mismatch(Cause.UNKNOWN, f"only in the {'first' if name in members[0] else 'second'} wheel")
            elif fingerprints[0][name][:2] == fingerprints[1][name][:2]:
                found = _Mismatch(Cause.UNKNOWN, "its mode")
            else:
                with (scratch / "first").open("w+b") as a, (scratch / "second").open("w+b") as b:
                    try:
                        spans = _unpacked(one, members[0][name], a), _unpacked(other, members[1][name], b)
                    except ValueError:
                        found = _Mismatch(Cause.UNKNOWN, "which is damaged in one of the wheels")
                    else:
                        found = _compare_files(*spans, known)
            differences.append(_difference(name, found))
    return differences or [_difference("the zip itself", _Mismatch(Cause.UNKNOWN, "and no file in it"))]


def _members(*archives: zipfile.ZipFile) -> list[dict[str, zipfile.ZipInfo]]:
    """Map each archive's members by name. If the wheels' versions differ, `*` replaces the version in the names."""
    versions = {found[0] for archive in archives for name in archive.namelist() if (found := _VERSION.search(name))}
    return [
        {_VERSION.sub("-*", each.filename) if len(versions) > 1 else each.filename: each for each in archive.infolist()}
        for archive in archives
    ]


def _difference(path: str, found: _Mismatch) -> Difference:
    common = next((n for n, (a, b) in enumerate(zip(found.first, found.second, strict=False)) if a != b), 0)
    first, second = (
        text[max(common - _EXCERPT_LENGTH // 2, 0) :][:_EXCERPT_LENGTH] for text in (found.first, found.second)
    )
    return Difference(
        path=path, cause=found.cause, place=found.place, first=first, second=second, fix=ADVICE[found.cause]
    )


def _unpacked(archive: zipfile.ZipFile, member: zipfile.ZipInfo, file: BinaryIO) -> _Span:
    with damage_as_value_error(), archive.open(member) as content:
        shutil.copyfileobj(content, file, CHUNK)
    return _Span(file, 0, file.tell())


def _compare_files(first: _Span, second: _Span, known: Circumstances) -> _Mismatch:
    if first.read(0, 4) == second.read(0, 4) == b"\x7fELF":
        try:
            if found := _compare_elf(first, second, known):
                return found
        except Exception:  # pyelftools can raise anything on a malformed file; compare bytes instead
            pass
    elif first.read(0, 2) == second.read(0, 2) == b"MZ":
        # Compare by section, or the header's checksum would always be the first difference.
        if found := _compare_sections([dict(_windows_sections(span)) for span in (first, second)], known):
            return found
    elif max(first.size, second.size) <= _LARGEST_TEXT and b"\0" not in first.read(0, _WINDOW):
        one, other = (span.read(0, span.size).decode(errors="replace").split("\n") for span in (first, second))
        return _compare_lines(one, other, known)
    return _compare_bytes(first, second, "", known) or _Mismatch(Cause.UNKNOWN, "its length")


def _compare_lines(first: list[str], second: list[str], known: Circumstances) -> _Mismatch:
    pairs = enumerate(zip([*first, ""], [*second, ""], strict=False), start=1)
    number, (one, other) = next((entry for entry in pairs if entry[1][0] != entry[1][1]), (len(first), ("", "")))
    reordered = sorted(first) == sorted(second) and one != other
    cause = Cause.ORDER if reordered else cause_of_texts(one[: 16 * _WINDOW], other[: 16 * _WINDOW], known)
    return _Mismatch(cause, f"line {number}", one, other)


def _compare_elf(first: _Span, second: _Span, known: Circumstances) -> _Mismatch | None:
    files = [ELFFile(span.file) for span in (first, second)]
    if max(elf.num_sections() for elf in files) > _MAX_SECTIONS:
        return None
    symbols = [_functions_in_order(elf) for elf in files]
    if symbols[0] != symbols[1] and sorted(symbols[0]) == sorted(symbols[1]):
        one, other = next(pair for pair in zip(*symbols, strict=True) if pair[0] != pair[1])
        return _Mismatch(Cause.ORDER, "the order of its functions", one, other)
    sections = [dict(_sections(elf, span)) for elf, span in zip(files, (first, second), strict=True)]
    return _compare_sections(sections, known)


def _windows_sections(whole: _Span) -> Iterator[tuple[str, _Span]]:
    def number(offset: int, width: int) -> int:
        return int.from_bytes(whole.read(offset, width), "little")

    header, budget = number(60, 4), whole.size
    table = header + 24 + number(header + 20, 2)
    for entry in range(table, table + 40 * min(number(header + 6, 2), _MAX_SECTIONS), 40):
        size, start = number(entry + 16, 4), number(entry + 20, 4)
        if 0 < size <= min(budget, whole.size - start):
            budget -= size
            yield whole.read(entry, 8).rstrip(b"\0").decode(errors="replace"), _Span(whole.file, start, size)


def _compare_sections(sections: list[dict[str, _Span]], known: Circumstances) -> _Mismatch | None:
    shared = [
        name
        for name in dict.fromkeys([*_PRIMARY_SECTIONS, *sections[0]])
        if name in sections[0] and name in sections[1]
    ]
    found = []
    for name in shared:
        if each := _compare_bytes(sections[0][name], sections[1][name], f"section {name}, ", known):
            # Other sections mostly hold offsets and hashes, which differ only as a consequence.
            if each.cause is not Cause.UNKNOWN and name in _PRIMARY_SECTIONS:
                return each
            found.append(replace(each, cause=Cause.UNKNOWN) if each.cause in (Cause.RANDOM, Cause.JOBS) else each)
    return found[0] if found else None


def _sections(elf: ELFFile, whole: _Span) -> Iterator[tuple[str, _Span]]:
    budget = whole.size  # sections that overlap must not multiply the reading
    for section in elf.iter_sections():
        if section["sh_type"] != "SHT_NOBITS" and 0 < section["sh_size"] <= budget:
            budget -= section["sh_size"]
            yield section.name, _Span(whole.file, section["sh_offset"], section["sh_size"])


def _functions_in_order(elf: ELFFile) -> list[str]:
    for table in (*elf.iter_sections("SHT_SYMTAB"), *elf.iter_sections("SHT_DYNSYM")):
        if isinstance(table, SymbolTableSection) and table["sh_size"] <= _LARGEST_SYMBOL_TABLE:
            functions = [
                each for each in table.iter_symbols() if each["st_info"]["type"] == "STT_FUNC" and each["st_value"]
            ]
            return [name for _, name in sorted((each["st_value"], each.name) for each in functions)]
    return []


def _compare_bytes(first: _Span, second: _Span, prefix: str, known: Circumstances) -> _Mismatch | None:
    if (offset := _first_difference(first, second)) is None:
        return None
    start, place = max(offset - _WINDOW, 0), f"{prefix}byte {offset}"
    windows, at = [span.read(start, 2 * _WINDOW) for span in (first, second)], offset - start
    texts = [
        next((run[0].decode() for run in _PRINTABLE.finditer(window) if run.start() <= at <= run.end()), "")
        for window in windows
    ]
    cause = cause_of_texts(texts[0], texts[1], known) if all(texts) else Cause.UNKNOWN
    if cause not in (Cause.UNKNOWN, Cause.RANDOM):
        return _Mismatch(cause, place, *texts)
    # A number's low bytes can be equal by chance, so it may start before the first differing byte.
    for begin, width in ((at - back, width) for width in (4, 8) for back in range(min(at, 2) + 1)):
        one, other = (int.from_bytes(window[begin : begin + width], "little") for window in windows)
        if cause is Cause.UNKNOWN and (numeric := cause_of_numbers(one, other, known)):
            return _Mismatch(numeric, place, str(one), str(other))
    if cause is Cause.UNKNOWN and first.size == second.size:
        cause = _cause_of_run(windows[0][at : at + 16], windows[1][at : at + 16], known, in_code=".text" in prefix)
    return _Mismatch(cause, place, *(texts if all(texts) else [window[at : at + 16].hex(" ") for window in windows]))


def _cause_of_run(first: bytes, second: bytes, known: Circumstances, *, in_code: bool) -> Cause:
    changed = [one != other for one, other in zip(first, second, strict=True)]
    if sum(changed[:4]) == 1:
        counts = {(first[0], second[0]), (first[0] - ord("0"), second[0] - ord("0"))}
        return Cause.JOBS if counts & known.counts else Cause.UNKNOWN
    # Code that has moved differs in every byte too.
    return Cause.RANDOM if sum(changed[:4]) >= 3 and not (in_code and all(changed[8:])) else Cause.UNKNOWN


def _first_difference(first: _Span, second: _Span) -> int | None:
    for start in range(0, max(first.size, second.size), CHUNK):
        one, other = first.read(start, CHUNK), second.read(start, CHUNK)
        if one != other:
            pairs = enumerate(zip(one, other, strict=False))
            return start + next((position for position, (a, b) in pairs if a != b), min(len(one), len(other)))
    return None
