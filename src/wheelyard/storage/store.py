"""The artifact store: wheels, their companion files and copies of local sources, each named by its SHA-256.

A process hashes a file before it first uses it, and again whenever the storage shows another version of it.
"""

import errno
import hashlib
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from wheelyard.core.blobs import Blob, BlobStore, is_sha256
from wheelyard.core.damage import DamagedError, rely_on, report_damage, seconds_until_settled
from wheelyard.core.errors import ServiceError
from wheelyard.core.files import sha256_of
from wheelyard.core.settings import Settings
from wheelyard.storage.folder import FolderStorage
from wheelyard.storage.interface import ChangedError, Entry, Storage

FOLDER = "artifacts"
DAMAGED_FOLDER = "damaged"

_MOST_REMEMBERED = 100_000
# Up to this size, hashing a file again is quicker than waiting for its ctime to settle.
_QUICKLY_HASHED_BYTES = 2_000_000


def key_of(sha256: str) -> str:
    if not is_sha256(sha256):
        raise ValueError(f"{sha256[:80]!r} is not a SHA-256")
    return f"{FOLDER}/{sha256[:2]}/{sha256}"


class ArtifactStore:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._copies = BlobStore(settings.cache / "downloads")
        self._intact_versions: dict[str, str] = {}
        # Requests that arrive together for one file wait for a single hashing of it.
        self._hashing = [threading.Lock() for _ in range(256)]

    @cached_property
    def storage(self) -> Storage:
        if self._settings.storage_url is None:
            return FolderStorage(self._settings.data)
        from wheelyard.storage.s3 import S3Storage  # boto3 is slow to load

        return S3Storage(self._settings.storage_url, self._settings)

    def __contains__(self, sha256: str) -> bool:
        return self.intact(sha256) is not None

    def intact(self, sha256: str, name: str = "") -> Entry | None:
        """Return the file's entry if it has the right bytes. A damaged file is reported as `name`, and set aside."""
        while (entry := self.storage.entry(key_of(sha256))) and self._intact_versions.get(sha256) != entry.version:
            with self._hashing[int(sha256[:2], 16)], suppress(ChangedError, FileNotFoundError):
                if self._intact_versions.get(sha256) != entry.version and not self._check(entry, name):
                    return None
        return entry

    def _check(self, entry: Entry, name: str) -> bool:
        digest = hashlib.sha256()
        try:
            for chunk in self.storage.read(entry.key, version=entry.version):
                digest.update(chunk)
        except OSError as error:
            if error.errno != errno.EIO:
                raise
            # It stays in place, since a network disk gives the same error for a file that is intact.
            report_damage(f"The stored file {name or entry.name} cannot be read: {error.strerror}.")
            return False
        if digest.hexdigest() == entry.name:
            self._remember(entry)
            return True
        try:
            self.storage.move(entry, aside := f"{DAMAGED_FOLDER}/{entry.name}")
            report_damage(f"The stored file {name or entry.name} was damaged, and has been moved to {aside}.")
        except (OSError, ServiceError) as error:
            report_damage(f"The stored file {name or entry.name} is damaged, and could not be set aside: {error}")
        return False

    def _remember(self, entry: Entry) -> None:
        if len(self._intact_versions) >= _MOST_REMEMBERED:
            self._intact_versions.clear()
        self._intact_versions[entry.name] = entry.version

    def distrust(self, sha256: str) -> None:
        """Have the next use hash the file. A failing disk changes its bytes and not its version."""
        self._intact_versions.pop(sha256, None)

    def note_missing(self, sha256: str, name: str) -> None:
        """Report, once, that a file which should be stored is not."""
        if not self.was_lost(sha256):
            report_damage(f"The stored file {name} is missing.")
            with suppress(OSError, ServiceError):
                self.storage.write(f"{DAMAGED_FOLDER}/{sha256}", b"", only_new=True)

    def was_lost(self, sha256: str, since: float = 0) -> bool:
        aside = self.storage.entry(f"{DAMAGED_FOLDER}/{sha256}")
        return aside is not None and aside.written_at >= since

    def size(self, sha256: str) -> int | None:
        """Return the size of what is stored, without checking it."""
        return entry.size if (entry := self.storage.entry(key_of(sha256))) else None

    def trouble(self) -> ServiceError | None:
        try:
            self.storage.entry(FOLDER)
        except ServiceError as error:
            return error
        return None

    def add(self, content: Path | bytes, *, keep_copy: bool = False) -> Blob:
        """Store `content`. This resets an existing copy's age for retention, and repairs its damage."""
        if isinstance(content, bytes):
            blob = Blob(hashlib.sha256(content).hexdigest(), len(content))
        else:
            blob = Blob(sha256_of(content), content.stat().st_size)
        self.storage.write(key_of(blob.sha256), content)
        self._after_adding(blob, content if keep_copy and isinstance(content, Path) else None)
        return blob

    def adopt(self, file: Path, blob: Blob) -> None:
        """Store a file that was hashed as it was written, and that nobody will change."""
        self.storage.link(key_of(blob.sha256), file)
        self._after_adding(blob, file)

    def _after_adding(self, blob: Blob, copy: Path | None) -> None:
        # The bucket checked the upload's checksum, which saves downloading the file to check it.
        if self._settings.storage_url and (entry := self.storage.entry(key_of(blob.sha256))):
            self._remember(entry)
        if copy and self._settings.storage_url:
            self._copies.add_file(copy)

    def read(self, sha256: str, start: int = 0, end: int | None = None) -> Iterator[bytes]:
        return self.read_entry(self._require(sha256), start, end)

    def read_entry(self, intact: Entry, start: int = 0, end: int | None = None) -> Iterator[bytes]:
        """Yield the bytes of a file that was found intact. Raise DamagedError before any byte that is wrong."""
        end = intact.size if end is None else end
        while start < end:
            try:
                for chunk in self.storage.read(intact.key, start, end, intact.version):
                    start += len(chunk)
                    yield chunk
                return
            except (ChangedError, FileNotFoundError):
                intact = self._require(intact.name)  # a build may have stored the same bytes again
            except OSError:
                self.distrust(intact.name)
                raise

    def own_path(self, sha256: str) -> Path | None:
        """Return where the file would be if the storage is a local folder, without checking it."""
        return self.storage.local_path(key_of(sha256))

    def path(self, sha256: str) -> Path:
        """Return a local path to the checked file, downloading it into the cache if the storage is a bucket."""
        if path := self.own_path(sha256):
            used_at = time.time()
            self._require(sha256)
            return self._relied_on(path, sha256, used_at)
        if sha256 not in self._copies and self._copies.add(self.read(sha256)).sha256 != sha256:
            self.distrust(sha256)
            raise DamagedError(f"The stored file {sha256} arrived damaged from the bucket.")
        return self._copies.path(sha256)

    def path_if_just_added(self, sha256: str) -> Path | None:
        """Check a small, new file at once. The result is not remembered, since a write could keep its version."""
        if path := self.own_path(sha256):
            with suppress(OSError):  # `path` says what is wrong
                used_at, status = time.time(), path.stat()
                is_quicker = status.st_size <= _QUICKLY_HASHED_BYTES and seconds_until_settled(status.st_ctime_ns)
                if is_quicker and sha256_of(path) == sha256:
                    return self._relied_on(path, sha256, used_at)
        return None

    def _relied_on(self, path: Path, sha256: str, used_at: float) -> Path:
        rely_on(path, lambda: sha256 in self and not self.was_lost(sha256, used_at))
        return path

    def _require(self, sha256: str) -> Entry:
        if entry := self.intact(sha256):
            return entry
        self.note_missing(sha256, sha256)
        raise DamagedError(f"The stored file {sha256} is damaged or missing.")

    def set_aside(self) -> Iterator[Entry]:
        """Yield the files that were found damaged, and an empty one for each that was found missing."""
        return self.storage.entries(DAMAGED_FOLDER)

    def entries(self) -> Iterator[Entry]:
        return self.storage.entries(FOLDER)
