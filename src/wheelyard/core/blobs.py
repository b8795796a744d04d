"""A folder of files, each named by its SHA-256.

`checked/` has each file's fingerprint from when it was last known to be right, so only a changed file is hashed again.
"""

import errno
import hashlib
import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from wheelyard.core.damage import fingerprint, rely_on, report_damage, wait_until_settled
from wheelyard.core.files import CHUNK, sha256_of, staged_file, write_atomically
from wheelyard.core.usage import last_use, use


def is_sha256(text: str) -> bool:
    return re.fullmatch(r"[0-9a-f]{64}", text) is not None


@dataclass(frozen=True)
class Blob:
    sha256: str
    size: int


class BlobStore:
    def __init__(self, root: Path) -> None:
        self.root = root

    def path(self, sha256: str) -> Path:
        if not is_sha256(sha256):
            raise ValueError(f"{sha256[:80]!r} is not a SHA-256")
        return self.root / sha256[:2] / sha256

    def __contains__(self, sha256: str) -> bool:
        """Return whether the file is here and intact, and mark it as used so that retention does not remove it."""
        path = self.path(sha256)
        try:
            if (checked := self._check(sha256)) is None or not use(path):
                return False
            # Marking the file as used has changed its ctime.
            used = path.stat()
        except FileNotFoundError:
            return False
        if (used.st_ino, used.st_size, used.st_mtime_ns) == (checked.st_ino, checked.st_size, checked.st_mtime_ns):
            self._note_intact(sha256, used)
        self._rely_on(sha256)
        return True

    def _check(self, sha256: str) -> os.stat_result | None:
        """Return the file's status if it is intact. A damaged file is reported and set aside."""
        path = self.path(sha256)
        status = path.stat()
        with suppress(OSError):
            if (self.root / "checked" / sha256).read_bytes() == fingerprint(status).encode():
                return status
        wait_until_settled(status.st_ctime_ns)
        try:
            if sha256_of(path) == sha256:
                return status
        except OSError as error:
            if error.errno != errno.EIO:  # how a bad sector or a file system's own checksum tells of damage
                raise
        if path.stat().st_ino != status.st_ino:  # another build has already replaced it
            return self._check(sha256)
        (aside := self.root / "damaged" / sha256).parent.mkdir(exist_ok=True)
        path.replace(aside)
        report_damage(f"The cached download {sha256} was damaged, and has been moved to {aside}.")
        return None

    def _note_intact(self, sha256: str, status: os.stat_result) -> None:
        with suppress(OSError):  # without the note, the file is only hashed again
            (note := self.root / "checked" / sha256).unlink(missing_ok=True)  # ext4 flushes what replaces a file
            write_atomically(note, fingerprint(status))

    def _rely_on(self, sha256: str) -> None:
        used_at, aside = time.time(), self.root / "damaged" / sha256

        def has_stayed_intact() -> bool:
            with suppress(FileNotFoundError):
                return self._check(sha256) is not None and not (aside.exists() and last_use(aside) >= used_at)
            report_damage(f"The cached download {sha256} is gone.")
            return False

        rely_on(self.path(sha256), has_stayed_intact)

    def add(self, chunks: Iterable[bytes]) -> Blob:
        """Store the bytes. They are synced before the rename, so a stored file is never partial."""
        digest = hashlib.sha256()
        with staged_file(self.root) as (file, staged):
            for chunk in chunks:
                digest.update(chunk)
                file.write(chunk)
            file.flush()
            os.fsync(file.fileno())
            blob = Blob(digest.hexdigest(), file.tell())
            self.path(blob.sha256).parent.mkdir(exist_ok=True)
            staged.replace(self.path(blob.sha256))
            self._note_intact(blob.sha256, os.fstat(file.fileno()))
        self._rely_on(blob.sha256)
        return blob

    def add_stream(self, stream: IO[bytes]) -> Blob:
        return self.add(iter(lambda: stream.read(CHUNK), b""))

    def add_file(self, path: Path) -> Blob:
        with path.open("rb") as stream:
            return self.add_stream(stream)
