"""What the proxy asks of a build's downloads, whether they are being recorded or replayed."""

import socket
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from wheelyard.core.errors import WheelyardError
from wheelyard.workers.downloads.git_activity import GitCommand
from wheelyard.workers.lock.model import RecordedFile, RecordedRepository


@dataclass(frozen=True)
class Answer:
    headers: Mapping[str, str]
    # None if the file is still arriving, and its server has not said.
    size: int | None
    send: Callable[[socket.socket], None]


class File(Protocol):
    def answer(self) -> Answer:
        """Wait until there is something to send."""

    def recorded(self) -> RecordedFile:
        """Wait until the whole file is stored."""


@dataclass(frozen=True)
class StoredFile:
    record: RecordedFile
    path: Path

    def answer(self) -> Answer:
        return Answer(self.record.headers, self.record.size, self._send)

    def _send(self, connection: socket.socket) -> None:
        with self.path.open("rb") as file:
            connection.sendfile(file)

    def recorded(self) -> RecordedFile:
        return self.record


class Repository(Protocol):
    @property
    def folder(self) -> Path:
        """A bare repository, whose refs do not move during the build."""

    def provide(self, objects: Collection[str]) -> None:
        """Fetch those of these objects that no ref leads to, if that is possible."""

    def recorded(
        self, asked: set[str], checked_out: Sequence[str], commands: Sequence[GitCommand]
    ) -> RecordedRepository:
        """`asked` has the objects that were fetched, and `checked_out` the job's checkouts of any repository."""


class Downloads(Protocol):
    """Any thread may call these. They raise DownloadError for a request that cannot be answered."""

    def check(self, url: str) -> None:
        """Raise if the URL may not be asked for. Nothing is contacted."""

    def file(self, url: str, accept: str | None) -> File: ...

    def repository(self, url: str) -> Repository: ...

    def note_failure(self, url: str, error: WheelyardError) -> None: ...
