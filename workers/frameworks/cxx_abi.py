"""Tells which of libstdc++'s two ABIs a framework's C++ interface has. Its `std::string` differs between them."""

import re
from collections import Counter
from enum import StrEnum
from pathlib import Path

from pydantic import TypeAdapter

from wheelyard.core.archives import CheckedZip
from wheelyard.core.files import CHUNK
from wheelyard.core.progress import Progress
from wheelyard.core.seals import read_sealed, write_sealed
from wheelyard.core.usage import use

MACRO = "_GLIBCXX_USE_CXX11_ABI"


class CxxAbi(StrEnum):
    OLD = "the C++ ABI of before GCC 5"
    CXX11 = "the C++11 ABI"
    NONE = "no C++ interface"

    @property
    def flags(self) -> tuple[str, ...]:
        """The macro is undefined first, since a project may have set the other value."""
        return () if self is CxxAbi.NONE else (f"-U{MACRO}", f"-D{MACRO}={int(self is CxxAbi.CXX11)}")


# How the mangled names of std::string's methods start, and how a `const std::string &` parameter reads.
_IN_SYMBOLS = {
    CxxAbi.OLD: (b"_ZNSs", b"_ZNKSs", b"ERKSs"),
    CxxAbi.CXX11: (b"_ZNSt7__cxx1112basic_string", b"_ZNKSt7__cxx1112basic_string", b"ERKNSt7__cxx1112basic_string"),
}
_LIBRARY = re.compile(r"\.so(\.[0-9]+)*$")
_HEADERS = (".h", ".hh", ".hpp", ".hxx", ".cuh")
_RECORD = TypeAdapter(str)


def cxx_abi_of(wheel: Path, record: Path, progress: Progress) -> CxxAbi:
    """Reading a large framework's libraries takes seconds, so the answer is kept in `record`."""
    if use(record) and (known := read_sealed(record, _RECORD) or "") in CxxAbi.__members__:
        return CxxAbi[known]
    with CheckedZip(wheel) as archive:
        abi = _commonest_abi(archive, progress) if _has_cxx_headers(archive) else CxxAbi.NONE
    write_sealed(record, _RECORD, abi.name)
    return abi


def _has_cxx_headers(archive: CheckedZip) -> bool:
    """NumPy uses C++ inside and offers only C, so an extension need not share its ABI."""
    for name in (name for name in archive.namelist() if name.endswith(_HEADERS)):
        with archive.open(name) as header:
            if b"std::string" in header.read(CHUNK):
                return True
    return False


def _commonest_abi(archive: CheckedZip, progress: Progress) -> CxxAbi:
    """A framework may carry a vendor's library of the other ABI, so the majority decides."""
    counts = Counter[CxxAbi]()
    for name in filter(_LIBRARY.search, archive.namelist()):
        with archive.open(name) as library:
            while chunk := library.read(CHUNK):
                progress.check()
                counts += Counter({abi: sum(map(chunk.count, marks)) for abi, marks in _IN_SYMBOLS.items()})
    return counts.most_common(1)[0][0] if counts else CxxAbi.NONE
