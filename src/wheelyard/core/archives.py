"""Opens tar and zip files that anyone may have written."""

import bz2
import errno
import lzma
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from typing import IO, Any, Literal, cast

from wheelyard.core.limits import LARGEST_TAR_HEADER

_DAMAGE = (
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, struct.error),
    *(EOFError, LookupError, OverflowError, RuntimeError),
)
# gzip and bzip2 raise OSError with no number. The others come from an archive's offsets and names.
_DAMAGE_NUMBERS = (None, errno.EINVAL, errno.EOVERFLOW, errno.ENAMETOOLONG, errno.ELOOP)
_LZMA_HEADER = struct.Struct("<4xBI")
_HEADER_TYPES = (
    *(tarfile.XHDTYPE, tarfile.XGLTYPE, tarfile.SOLARIS_XHDTYPE),
    *(tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK),
)


@contextmanager
def damage_as_value_error() -> Iterator[None]:
    """The standard library reports a damaged archive with a dozen kinds of exception. A full disk stays an OSError."""
    try:
        yield
    except _DAMAGE as error:
        is_unknown = "could not be opened" in str(error)
        reason = "it is neither a tar nor a zip file" if is_unknown else str(error)[:200]
        raise ValueError(reason or "it is cut short") from error
    except OSError as error:
        if error.errno not in _DAMAGE_NUMBERS:
            raise
        raise ValueError(error.strerror or str(error)) from error


class _CheckedInfo(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        """tarfile reads an extended header whole, and before Python 3.13.6 it loops for ever on a negative size."""
        if self.type in _HEADER_TYPES and not 0 <= self.size <= LARGEST_TAR_HEADER:
            raise ValueError(f"a member's header is larger than {LARGEST_TAR_HEADER >> 20} MiB")
        member: tarfile.TarInfo = super()._proc_member(archive)  # type: ignore[misc]
        if member.size < 0:
            raise ValueError("a member has a negative size")
        return member


class CheckedZip(zipfile.ZipFile):
    """For reading. zipfile decompresses bzip2 and LZMA with no bound, so a few bytes could fill the memory."""

    def open(self, name: str | zipfile.ZipInfo, *arguments: Any, **options: Any) -> IO[bytes]:
        member = name if isinstance(name, zipfile.ZipInfo) else self.getinfo(name)
        if member.compress_type not in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
            return super().open(member, *arguments, **options)
        packed = super().open(_as_stored(member, member.compress_size), *arguments, **options)
        unpacked = bz2.BZ2File(packed) if member.compress_type == zipfile.ZIP_BZIP2 else _lzma_of(packed, member)
        return _next_part(unpacked, _as_stored(member, member.file_size, member.CRC))


def _as_stored(member: zipfile.ZipInfo, size: int, crc: int | None = None) -> zipfile.ZipInfo:
    stored: Any = copy(member)
    stored.compress_type, stored.compress_size, stored.file_size, stored.CRC = zipfile.ZIP_STORED, size, size, crc
    return cast(zipfile.ZipInfo, stored)


def _next_part(file: Any, stored: zipfile.ZipInfo) -> IO[bytes]:
    """Return a file that starts at this position, ends at the declared size, and checks any CRC there."""
    return cast(IO[bytes], zipfile.ZipExtFile(file, "r", stored, None, True))


def _lzma_of(packed: IO[bytes], member: zipfile.ZipInfo) -> lzma.LZMAFile:
    """In a zip, an LZMA stream follows a header with its options, three of which share one byte."""
    shared, window = _LZMA_HEADER.unpack(packed.read(_LZMA_HEADER.size))
    options = {"lc": shared % 9, "lp": shared // 9 % 5, "pb": shared // 45, "dict_size": min(window, member.file_size)}
    stream = _next_part(packed, _as_stored(member, member.compress_size - _LZMA_HEADER.size))
    return lzma.LZMAFile(stream, format=lzma.FORMAT_RAW, filters=[{"id": lzma.FILTER_LZMA1, **options}])


def open_tar(path: Path, mode: Literal["r", "r:", "r|*"] = "r") -> tarfile.TarFile:
    return tarfile.open(path, mode, tarinfo=_CheckedInfo)


def open_archive(path: Path) -> tarfile.TarFile | zipfile.ZipFile:
    with path.open("rb") as file:
        is_zip = file.read(4) == b"PK\x03\x04"
    return CheckedZip(path) if is_zip else open_tar(path)
