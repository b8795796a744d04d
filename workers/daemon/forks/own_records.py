"""The artifact store as a fork's build sees it: files are shared, and records are its own."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from wheelyard.core.settings import Settings
from wheelyard.storage.download_records import used_mark
from wheelyard.storage.folder import FolderStorage
from wheelyard.storage.interface import Entry, Storage
from wheelyard.storage.store import DAMAGED_FOLDER, FOLDER, ArtifactStore

# A file's key is its hash, so nobody can get a fork's file in place of another. The rest is about those files.
_SHARED = (FOLDER, DAMAGED_FOLDER, used_mark("").rstrip("/"))


class ForkArtifacts(ArtifactStore):
    def __init__(self, settings: Settings, records: Path) -> None:
        super().__init__(settings)
        self._records = records

    @cached_property
    def storage(self) -> Storage:
        return _SplitStorage(ArtifactStore(self._settings).storage, FolderStorage(self._records))


class _SplitStorage:
    def __init__(self, shared: Storage, own: Storage) -> None:
        self._shared = shared
        self._own = own

    def _for(self, key: str) -> Storage:
        return self._shared if key.partition("/")[0] in _SHARED else self._own

    def entry(self, key: str) -> Entry | None:
        return self._for(key).entry(key)

    def read(self, key: str, start: int = 0, end: int | None = None, version: str | None = None) -> Iterator[bytes]:
        return self._for(key).read(key, start, end, version)

    def write(self, key: str, content: Path | bytes, *, only_new: bool = False) -> None:
        self._for(key).write(key, content, only_new=only_new)

    def link(self, key: str, file: Path) -> None:
        self._for(key).link(key, file)

    def delete(self, key: str) -> None:
        self._for(key).delete(key)

    def move(self, entry: Entry, key: str) -> None:
        self._for(key).move(entry, key)

    def entries(self, folder: str) -> Iterator[Entry]:
        return self._for(folder).entries(folder)

    def local_path(self, key: str) -> Path | None:
        return self._for(key).local_path(key)
