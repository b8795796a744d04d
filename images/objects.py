"""Reads and rewrites 64-bit little-endian ELF object files and their archives.

Assembly may not run a layer's own `ld` or `strip`, and the host's would give other bytes on another machine. pyelftools
only reads.
"""

import struct
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

SYMBOL_TABLE, STRING_TABLE, RELOCATIONS, NO_BITS, INITIALISERS, GROUP = 2, 3, 4, 8, 14, 17
WRITABLE, ALLOCATED = 1, 2

_HEADER = struct.Struct("<40sQ12sHH")
_SECTION = struct.Struct("<IIQQQQIIQQ")
_SEGMENT = struct.Struct("<8xQ16xQ16x")
_SYMBOL = struct.Struct("<IBBHQQ")
_RELOCATION = struct.Struct("<QIIq")
_LOCAL, _GLOBAL = 0, 1
_THREAD_LOCAL = 6
_SYMBOL_VERSIONS, _VERSION_DEFINITIONS = 0x6FFFFFFF, 0x6FFFFFFD
# In a symbol's version number: a linker may not choose it, but it satisfies a library that already did.
_NOT_THE_DEFAULT = 0x8000
_SPECIAL_SECTIONS = 0xFF00
_ARCHIVE_MAGIC = b"!<arch>\n"
_MEMBER_HEADER_SIZE = 60


class Section(NamedTuple):
    name: str
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class Symbol(NamedTuple):
    name: str
    info: int
    visibility: int
    section: int
    value: int
    size: int

    @property
    def is_local(self) -> bool:
        return self.info >> 4 == _LOCAL

    def undefined(self) -> "Symbol":
        """Return a reference to a symbol of this name in another file."""
        return Symbol(self.name, _GLOBAL << 4 | (_THREAD_LOCAL if self.info & 15 == _THREAD_LOCAL else 0), 0, 0, 0, 0)

    @classmethod
    def marker(cls, name: str, section: int) -> "Symbol":
        """Return a symbol whose only use is to make a linker take this section's file."""
        return cls(name, _GLOBAL << 4, 0, section, 0, 0)


class Relocation(NamedTuple):
    offset: int
    kind: int
    symbol: int
    addend: int


class Frame(NamedTuple):
    """A record of `.eh_frame`. It describes a function, or else what several records have in common."""

    start: int
    end: int
    # The start of its common record, or None if it is one.
    common: int | None
    relocations: list[Relocation]


class ElfFile:
    def __init__(self, content: bytes) -> None:
        self.content = content
        _, table, _, count, self._names_section = _HEADER.unpack_from(content)
        headers = list(_SECTION.iter_unpack(content[table : table + count * _SECTION.size]))
        names = headers[self._names_section][4]
        self.sections = [Section(self.text_at(names + name), *rest) for name, *rest in headers]

    def text_at(self, offset: int) -> str:
        return self.content[offset : self.content.index(b"\0", offset)].decode("latin-1")

    def data(self, section: Section) -> bytes:
        return b"" if section.kind == NO_BITS else self.content[section.offset : section.offset + section.size]

    def symbols_in(self, table: Section) -> list[Symbol]:
        names = self.sections[table.link].offset
        return [Symbol(self.text_at(names + name), *rest) for name, *rest in _SYMBOL.iter_unpack(self.data(table))]

    def _finish(self, start: bytearray, sections: Sequence[tuple[Section, bytes | None]]) -> bytes:
        """Append the sections that come with data, their names and their table to the start of a file."""
        names, table = _Strings(), bytearray()
        for section, _ in sections:
            names.add(section.name)
        own_name = names.add(".shstrtab")
        for section, data in sections:
            placed = section
            if data is not None:
                start += bytes(-len(start) % 8)
                placed = section._replace(
                    offset=len(start), size=section.size if section.kind == NO_BITS else len(data)
                )
                start += data
            table += _SECTION.pack(names.add(section.name), *placed[1:])
        table += _SECTION.pack(own_name, STRING_TABLE, 0, 0, len(start), len(names.content), 0, 0, 1, 0)
        start += names.content
        start += bytes(-len(start) % 8)
        before, _, after, _, _ = _HEADER.unpack_from(start)
        _HEADER.pack_into(start, 0, before, len(start), after, len(sections) + 1, len(sections))
        return bytes(start + table)


class SharedLibrary(ElfFile):
    def exports(self) -> dict[str, str]:
        """Return the version that a linker would choose for each symbol."""
        definitions, names = self._only(_VERSION_DEFINITIONS), {}
        position = definitions.offset
        for _ in range(min(definitions.info, definitions.size)):
            number, name_at, following = struct.unpack_from("<4xH6xII", self.content, position)
            [name] = struct.unpack_from("<I", self.content, position + name_at)
            names[number] = self.text_at(self.sections[definitions.link].offset + name)
            position += following
        return {
            symbol.name: names[number] for symbol, number in self._versioned() if symbol.section and number in names
        }

    def withholding(self, symbols: Collection[str]) -> bytes:
        """Return the library with these symbols closed to new links."""
        numbers = [number | _NOT_THE_DEFAULT * (symbol.name in symbols) for symbol, number in self._versioned()]
        content = bytearray(self.content)
        struct.pack_into(f"<{len(numbers)}H", content, self._only(_SYMBOL_VERSIONS).offset, *numbers)
        return bytes(content)

    def _versioned(self) -> Iterator[tuple[Symbol, int]]:
        table = self._only(_SYMBOL_VERSIONS)
        numbers = (number for (number,) in struct.iter_unpack("<H", self.data(table)))
        return zip(self.symbols_in(self.sections[table.link]), numbers, strict=True)

    def _only(self, kind: int) -> Section:
        [section] = (section for section in self.sections if section.kind == kind)
        return section

    def stripped(self) -> bytes:
        """Return the library without what is never loaded, where all of that is at the end of the file."""
        loaded = [section for section in self.sections if section.flags & ALLOCATED]
        if self.sections[1 : len(loaded) + 1] != loaded:
            return self.content
        table, count = struct.unpack_from("<32xQ16xH", self.content)
        segments = _SEGMENT.iter_unpack(self.content[table : table + count * _SEGMENT.size])
        end = max(offset + size for offset, size in segments)
        return self._finish(bytearray(self.content[:end]), [(section, None) for section in (self.sections[0], *loaded)])


class ObjectFile(ElfFile):
    @cached_property
    def symbols(self) -> list[Symbol]:
        return [each for table in self.sections if table.kind == SYMBOL_TABLE for each in self.symbols_in(table)]

    @cached_property
    def definitions(self) -> dict[str, int]:
        """The section of each symbol that other files can use."""
        return {symbol.name: symbol.section for symbol in self.symbols if symbol.section and not symbol.is_local}

    @cached_property
    def groups(self) -> dict[int, list[int]]:
        """The sections that a linker keeps or drops together, by the section that lists them."""
        return {
            number: [member for (member,) in struct.iter_unpack("<I", self.data(section)[4:])]
            for number, section in enumerate(self.sections)
            if section.kind == GROUP
        }

    @cached_property
    def _relocation_tables(self) -> dict[int, Section]:
        return {section.info: section for section in self.sections if section.kind == RELOCATIONS}

    def relocations(self, section: int) -> list[Relocation]:
        table = self._relocation_tables.get(section)
        return list(map(Relocation._make, _RELOCATION.iter_unpack(self.data(table)))) if table else []

    def frames(self, section: int) -> Iterator[Frame]:
        data, pending, start = self.data(self.sections[section]), sorted(self.relocations(section), reverse=True), 0
        while start + 8 <= len(data):
            length, distance = struct.unpack_from("<II", data, start)
            end, own = start + 4 + length, []
            while pending and pending[-1].offset < end:
                own.append(pending.pop())
            yield Frame(start, end, start + 4 - distance if distance else None, own)
            start = end

    def section_described_by(self, frame: Frame) -> int | None:
        is_function = frame.common is not None and frame.relocations
        return self.symbols[frame.relocations[0].symbol].section if is_function else None

    def stripped(self) -> bytes:
        """Return the file without its debug information."""
        kept = {number for number, section in enumerate(self.sections) if not section.name.startswith(".debug")}
        wanted = [number for number, symbol in enumerate(self.symbols) if not symbol.section]
        return self.rewritten(kept, self.symbols, {}, wanted) if len(kept) < len(self.sections) else self.content

    def rewritten(
        self,
        kept: Collection[int],
        symbols: Sequence[Symbol],
        replaced: Mapping[str, bytes],
        wanted: Iterable[int] = (),
    ) -> bytes:
        """Return the file with only the sections `kept`, and the tables that go with them.

        `symbols` has the file's own in their places, changed at will, and then any new ones. Those that no kept section
        defines or uses are left out, unless `wanted` has their number. `replaced` gives new contents by section name.
        """
        tables = (0, SYMBOL_TABLE, STRING_TABLE, RELOCATIONS, GROUP)
        contents = {n: self._kept_part(n, kept) for n in sorted(kept) if self.sections[n].kind not in tables}
        groups = {n: members for n, members in self.groups.items() if any(each in contents for each in members)}
        relocating = {n: table for n, table in enumerate(self.sections) if table.kind == RELOCATIONS}
        relocating = {n: table for n, table in relocating.items() if table.info in contents}
        places = {old: new for new, old in enumerate(sorted({0, *contents, *groups, *relocating}))}

        used = {relocation.symbol for _, relocations in contents.values() for relocation in relocations}
        used |= {0, *wanted, *(self.sections[group].info for group in groups)}
        chosen = [
            number
            for number, symbol in enumerate(symbols)
            if number in used or symbol.section in contents or symbol.section >= _SPECIAL_SECTIONS
        ]
        chosen.sort(key=lambda number: not symbols[number].is_local)
        numbers, names, table = {old: new for new, old in enumerate(chosen)}, _Strings(), bytearray()
        for symbol in (symbols[number] for number in chosen):
            place = symbol.section if symbol.section >= _SPECIAL_SECTIONS else places[symbol.section]
            table += _SYMBOL.pack(names.add(symbol.name), symbol.info, symbol.visibility, place, *symbol[4:])

        sections: list[tuple[Section, bytes | None]] = [(self.sections[0], None)]
        for number in list(places)[1:]:
            section = self.sections[number]
            if number in groups:
                members = [places[each] for each in groups[number] if each in places]
                data = self.data(section)[:4] + struct.pack(f"<{len(members)}I", *members)
                section = section._replace(link=len(places), info=numbers[section.info])
            elif number in relocating:
                relocations = contents[section.info][1]
                data = b"".join(_RELOCATION.pack(at, kind, numbers[to], add) for at, kind, to, add in relocations)
                section = section._replace(link=len(places), info=places[section.info])
            else:
                data = replaced.get(section.name, contents[number][0])
                section = section._replace(link=places[section.link])
            sections.append((section, data))
        local = sum(symbols[number].is_local for number in chosen)
        sections += [
            (Section(".symtab", SYMBOL_TABLE, 0, 0, 0, 0, len(places) + 1, local, 8, _SYMBOL.size), bytes(table)),
            (Section(".strtab", STRING_TABLE, 0, 0, 0, 0, 0, 0, 1, 0), bytes(names.content)),
        ]
        return self._finish(bytearray(self.content[: _HEADER.size]), sections)

    def _kept_part(self, number: int, kept: Collection[int]) -> tuple[bytes, list[Relocation]]:
        """Return a section's data and relocations. `.eh_frame` loses the records of the functions that go."""
        whole = self.data(self.sections[number])
        if self.sections[number].name != ".eh_frame":
            return whole, self.relocations(number)
        frames = list(self.frames(number))
        wanted = {at for each in frames if self.section_described_by(each) in kept for at in (each.start, each.common)}
        data, relocations, starts = bytearray(), list[Relocation](), {}
        for frame in (frame for frame in frames if frame.start in wanted):
            starts[frame.start] = start = len(data)
            data += whole[frame.start : frame.end]
            if frame.common is not None:
                struct.pack_into("<I", data, start + 4, start + 4 - starts[frame.common])
            relocations += [each._replace(offset=each.offset - frame.start + start) for each in frame.relocations]
        return bytes(data), relocations


class _Strings:
    def __init__(self) -> None:
        self.content = bytearray(1)
        self._offsets = {"": 0}

    def add(self, text: str) -> int:
        if text not in self._offsets:
            self._offsets[text] = len(self.content)
            self.content += text.encode("latin-1") + b"\0"
        return self._offsets[text]


def read_archive(content: bytes) -> Iterator[tuple[str, ObjectFile]]:
    if not content.startswith(_ARCHIVE_MAGIC):
        raise ValueError("it is not an archive of object files")
    position, long_names = len(_ARCHIVE_MAGIC), b""
    while position < len(content):
        header, start = content[position : position + _MEMBER_HEADER_SIZE], position + _MEMBER_HEADER_SIZE
        name, size = header[:16].rstrip(), abs(int(header[48:58]))
        position = start + size + size % 2
        if name == b"//":
            long_names = content[start : start + size]
        elif name != b"/":
            name = long_names[int(name[1:]) :] if name.startswith(b"/") else name
            yield name.partition(b"/")[0].decode("latin-1"), ObjectFile(content[start : start + size])


def write_archive(members: Sequence[tuple[str, bytes]]) -> bytes:
    """Return an archive with an index of its symbols, and no times or owners."""

    def entry(name: str, data: bytes) -> bytes:
        return f"{name:<16}{0:<12}{0:<6}{0:<6}{644:<8}{len(data):<10}`\n".encode() + data + b"\n" * (len(data) % 2)

    long_names, entries, index = bytearray(), [], list[tuple[str, int]]()
    offset = 0
    for name, content in members:
        entries.append(entry(f"/{len(long_names)}", content))
        long_names += f"{name}/\n".encode("latin-1")
        index += [(symbol, offset) for symbol in ObjectFile(content).definitions]
        offset += len(entries[-1])
    symbols, names = b"".join(f"{symbol}\0".encode("latin-1") for symbol, _ in index), entry("//", bytes(long_names))
    first = len(_ARCHIVE_MAGIC) + len(entry("/", bytes(4 + 4 * len(index)) + symbols)) + len(names)
    offsets = struct.pack(f">{len(index) + 1}I", len(index), *(first + at for _, at in index))
    return b"".join([_ARCHIVE_MAGIC, entry("/", offsets + symbols), names, *entries])
