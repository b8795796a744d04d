"""Makes pyelftools give the same answers several times sooner, for the survey and for auditwheel.

It builds its parsers again for each file, and runs them field by field on every header, symbol and hash bucket.
Each shortcut depends only on the bytes that it reads, and leaves anything unusual to pyelftools' own code.
"""

import struct
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import IO, Any

import elftools
from elftools.construct.core import FormatField, MetaArray
from elftools.construct.lib.container import Container, ListContainer
from elftools.elf.sections import StringTableSection, Symbol, SymbolTableSection
from elftools.elf.structs import ELFStructs

# The shortcuts replace private methods, so any other version runs as it is.
KNOWN_VERSIONS = ("0.32", "0.33")

_REMEMBERED = ("Elf_Shdr", "Elf_Phdr", "Elf_Nhdr", "Elf_Dyn", "Elf_Sym")
_SYMBOL = struct.Struct("<I4sQQ")
_MOST_NUMBERS = 1 << 22


@contextmanager
def elf_shortcuts() -> Iterator[None]:
    shortcuts: list[tuple[type, str, Callable[[Any], Any]]] = [
        (ELFStructs, "create_advanced_structs", _sharing_parsers),
        (MetaArray, "_parse", _reading_numbers_at_once),
        (SymbolTableSection, "get_symbol", _reading_tables_at_once),
    ]
    with ExitStack() as undo:
        for owner, name, shortcut in shortcuts if elftools.__version__ in KNOWN_VERSIONS else ():
            undo.callback(setattr, owner, name, original := getattr(owner, name))
            setattr(owner, name, shortcut(original))
        yield


class _RememberingParser:
    """Stands for the parser of an entry of a fixed size."""

    def __init__(self, parser: Any) -> None:
        self._size: int = parser.sizeof()
        self.parse = cache(parser.parse)

    def sizeof(self) -> int:
        return self._size

    def parse_stream(self, stream: IO[bytes]) -> Any:
        return self.parse(stream.read(self._size)).copy()


def _sharing_parsers(original: Callable[..., None]) -> Callable[..., None]:
    made: dict[tuple[Any, ...], dict[str, Any]] = {}

    def create_advanced_structs(structs: Any, *kind: Any) -> None:
        if (key := (structs.little_endian, structs.elfclass, *kind)) not in made:
            original(structs, *kind)
            made[key] = vars(structs) | {name: _RememberingParser(getattr(structs, name)) for name in _REMEMBERED}
        vars(structs).update(made[key])

    return create_advanced_structs


def _reading_numbers_at_once(original: Callable[..., Any]) -> Callable[..., Any]:
    def parse(array: Any, stream: IO[bytes], context: Any) -> Any:
        if type(array.subcon) is FormatField and 0 < (count := array.countfunc(context)) < _MOST_NUMBERS:
            one, size, start = array.subcon.packer.format, count * array.subcon.length, stream.tell()
            if len(content := stream.read(size)) == size:
                return ListContainer(struct.unpack(f"{one[0]}{count}{one[1:]}", content))
            stream.seek(start)
        return original(array, stream, context)

    return parse


def _reading_tables_at_once(original: Callable[..., Any]) -> Callable[..., Any]:
    def get_symbol(table: Any, number: int) -> Any:
        if not hasattr(table, "whole"):
            table.whole = _entries_and_names(table)
        entries, names = table.whole
        if 0 <= number < len(entries) // _SYMBOL.size:
            name_at, kind, value, size = _SYMBOL.unpack_from(entries, number * _SYMBOL.size)
            if (end := names.find(b"\0", name_at)) >= 0:
                # Few symbols differ in their binding, type, visibility or section.
                alike = table.structs.Elf_Sym.parse(bytes(4) + kind + bytes(16))
                entry = Container(**vars(alike) | {"st_name": name_at, "st_value": value, "st_size": size})
                return Symbol(entry, names[name_at:end].decode(errors="replace"))
        return original(table, number)

    return get_symbol


def _entries_and_names(table: Any) -> tuple[bytes, bytes]:
    elf, sections = table.elffile, (table, table.stringtable)
    is_usual = (elf.elfclass, elf.little_endian, table["sh_entsize"]) == (64, True, _SYMBOL.size)
    if not is_usual or not isinstance(table.stringtable, StringTableSection):
        return b"", b""
    if any(each.compressed or each["sh_offset"] + each["sh_size"] > elf.stream_len for each in sections):
        return b"", b""
    return table.data(), table.stringtable.data()
