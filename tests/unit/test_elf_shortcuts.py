"""pyelftools gives the same answers with the shortcuts, also for a damaged file."""

import io
import struct
from pathlib import Path

import elftools
import pytest
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection
from hypothesis import given, settings
from hypothesis import strategies as st
from markupsafe import _speedups

from wheelyard.images.layers import LayerRole, locked_layer
from wheelyard.workers.inside import elf_shortcuts as shortcuts
from wheelyard.workers.inside.elf_shortcuts import elf_shortcuts

MODULE = Path(_speedups.__file__).read_bytes()
_ELF = ELFFile(io.BytesIO(MODULE))
_TABLES = [_ELF.get_section_by_name(name) for name in (".dynsym", ".dynstr", ".gnu.hash", ".dynamic")]
# The offsets of those tables' bytes, and of their headers' bytes.
CONTENTS = [place for each in _TABLES for place in range(each["sh_offset"], each["sh_offset"] + each["sh_size"])]
HEADERS = [_ELF["e_shoff"] + 64 * _ELF.get_section_index(each.name) + n for each in _TABLES for n in range(64)]


def answers(content):
    """Return all that can be read, and the kind of the error that ended the reading."""
    found = []
    try:
        elf = ELFFile(io.BytesIO(content))
        for section in elf.iter_sections():
            found.append((section.name, section.header, getattr(section, "params", None)))
        for symbol in elf.get_section_by_name(".dynsym").iter_symbols():
            found.append((symbol.name, symbol.entry))
        for segment in elf.iter_segments("PT_DYNAMIC"):
            found += [segment.header, *(vars(tag) for tag in segment.iter_tags())]
    except Exception as error:
        return found, type(error)
    return found, None


def assert_same_answers(content):
    with elf_shortcuts():
        quick = answers(content)
    assert quick == answers(content)
    return quick


def test_the_shortcuts_know_the_image_s_version_and_the_one_tested_here():
    assert {locked_layer(LayerRole.HELPERS).version_of("pyelftools"), elftools.__version__} <= {
        *shortcuts.KNOWN_VERSIONS
    }


def test_a_real_module_is_read_alike_without_the_slow_way(monkeypatch):
    found, error = assert_same_answers(MODULE)
    assert error is None
    assert "PyInit__speedups" in [each[0] for each in found if isinstance(each, tuple)]
    monkeypatch.setattr(SymbolTableSection, "get_symbol", None)
    with elf_shortcuts():
        assert answers(MODULE) == (found, None)


@settings(max_examples=40)
@given(st.dictionaries(st.sampled_from(CONTENTS) | st.sampled_from(HEADERS), st.integers(0, 255), max_size=4))
def test_a_damaged_module_is_read_alike(changes):
    assert_same_answers(bytes(changes.get(place, byte) for place, byte in enumerate(MODULE)))


@pytest.mark.parametrize("name_at", [_TABLES[1]["sh_size"] - 1, _TABLES[1]["sh_size"] + 3, 2**32 - 1])
def test_a_name_outside_its_table_is_read_alike(name_at):
    struct.pack_into("<I", content := bytearray(MODULE), _TABLES[0]["sh_offset"] + 24, name_at)
    assert_same_answers(bytes(content))


def test_a_file_that_is_cut_short_fails_alike():
    assert assert_same_answers(MODULE[: _ELF["e_shoff"] + 64 * _ELF.num_sections() - 30])[1] is not None


def test_an_unknown_version_runs_as_it_is(monkeypatch):
    monkeypatch.setattr(elftools, "__version__", "9.9")
    usual = SymbolTableSection.get_symbol
    with elf_shortcuts():
        assert SymbolTableSection.get_symbol is usual
