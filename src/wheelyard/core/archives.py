"""Opens tar and zip files that anyone may have written."""

import errno
import lzma
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from wheelyard.core.limits import LARGEST_TAR_HEADER

_DAMAGE = (
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, struct.error),
    *(EOFError, LookupError, OverflowError, RuntimeError),
)
# gzip and bzip2 raise OSError with no number. The others come from an archive's offsets and names.
_DAMAGE_NUMBERS = (None, errno.EINVAL, errno.EOVERFLOW, errno.ENAMETOOLONG, errno.ELOOP)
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


def open_tar(path: Path, mode: Literal["r", "r:", "r|*"] = "r") -> tarfile.TarFile:
    return tarfile.open(path, mode, tarinfo=_CheckedInfo)


def open_archive(path: Path) -> tarfile.TarFile | zipfile.ZipFile:
    with path.open("rb") as file:
        is_zip = file.read(4) == b"PK\x03\x04"
    return zipfile.ZipFile(path) if is_zip else open_tar(path)
