"""The interface of a storage backend. A key is a relative path, and writes are atomic."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol


@dataclass(frozen=True)
class Entry:
    key: str
    size: int
    written_at: float
    # Changes whenever the content may have.
    version: str

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]


class ChangedError(Exception):
    """The file is no longer the version that was asked for."""


class Storage(Protocol):
    def entry(self, key: str) -> Entry | None: ...

    def read(self, key: str, start: int = 0, end: int | None = None, version: str | None = None) -> Iterator[bytes]:
        """Return the file's chunks. A missing file raises FileNotFoundError here, not at the first chunk.

        With `version`, raise ChangedError in place of any chunk of another version.
        """

    def write(self, key: str, content: Path | bytes, *, only_new: bool = False) -> None: ...

    def link(self, key: str, file: Path) -> None:
        """Like `write`, for a file that nobody will change. It need not be copied."""

    def delete(self, key: str) -> None: ...

    def move(self, entry: Entry, key: str) -> None:
        """Move the file and make it as if just written. Leave it if it has been replaced since `entry` was read."""

    def entries(self, folder: str) -> Iterator[Entry]: ...

    def local_path(self, key: str) -> Path | None:
        """Return the file's path if the storage is a local folder, or else None."""
