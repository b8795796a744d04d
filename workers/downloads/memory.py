"""Remembers what a project's builds have downloaded, so that later ones get the same content."""

from collections.abc import Sequence

from pydantic import TypeAdapter

from wheelyard.core.files import digest_of
from wheelyard.core.seals import seal
from wheelyard.storage.download_records import mark_used
from wheelyard.storage.interface import Storage
from wheelyard.storage.kept_records import read_value
from wheelyard.storage.project_folders import downloads_folder
from wheelyard.workers.lock.model import Recorded, RecordedFile, RecordedRepository

_FILE = TypeAdapter(RecordedFile)
_REPOSITORIES = TypeAdapter(list[RecordedRepository])
_MOST_USES_OF_A_REPOSITORY = 20


class DownloadMemory:
    """Each address has a record of its own, so builds that run together do not overwrite each other's."""

    def __init__(self, storage: Storage, project: str) -> None:
        self._storage = storage
        self._folder = downloads_folder(project)

    def file(self, url: str) -> RecordedFile | None:
        if recorded := read_value(self._storage, self._key(url, "file"), _FILE):
            mark_used(self._storage, recorded.sha256)
        return recorded

    def remember_file(self, recorded: RecordedFile) -> None:
        self._storage.write(self._key(recorded.url, "file"), seal(_FILE, recorded))

    def repository(self, url: str) -> list[RecordedRepository]:
        """Return the parts of a repository that builds have used, oldest first. Two branches may use two tags."""
        uses = read_value(self._storage, self._key(url, "git"), _REPOSITORIES) or []
        for each in uses:
            mark_used(self._storage, each.pack)
        return uses

    def remember_repository(self, recorded: RecordedRepository) -> None:
        earlier = self.repository(recorded.url)
        if recorded not in earlier:
            kept = [each for each in earlier if each.objects != recorded.objects and _agree(each, recorded)]
            self._write_repository(recorded.url, [*kept, recorded][-_MOST_USES_OF_A_REPOSITORY:])

    def has(self, recorded: Recorded) -> bool:
        """Return whether a build that asked for this address now would get this content."""
        if isinstance(recorded, RecordedFile):
            return (known := self.file(recorded.url)) is not None and known.sha256 == recorded.sha256
        return any(each.objects == recorded.objects for each in self.repository(recorded.url))

    def _write_repository(self, url: str, uses: Sequence[RecordedRepository]) -> None:
        self._storage.write(self._key(url, "git"), seal(_REPOSITORIES, list(uses)))

    def _key(self, url: str, kind: str) -> str:
        return f"{self._folder}/{digest_of(url)[:32]}.{kind}.json"


def _agree(one: RecordedRepository, other: RecordedRepository) -> bool:
    return all(other.refs.get(name, target) == target for name, target in one.refs.items())
