"""What a wheelhouse offers: its stored files, and an archive of them."""

import tarfile
from collections.abc import Iterator
from dataclasses import dataclass

from wheelyard.core.damage import DamagedError
from wheelyard.core.errors import ConflictError
from wheelyard.core.records import Status
from wheelyard.core.wheelhouses import Wheelhouse
from wheelyard.service.database.tables import PackageRow, WheelhouseRow
from wheelyard.storage.store import ArtifactStore
from wheelyard.wheels.wheelhouse_files import files_beside_wheels
from wheelyard.wheels.written_wheelhouses import LOCK_SUFFIX

_END_OF_TAR = bytes(2 * tarfile.BLOCKSIZE)


def require_succeeded(row: WheelhouseRow) -> None:
    if row.status != Status.SUCCEEDED:
        hint = "See its error, and ask again." if Status(row.status).ended else "Wait for it to end."
        raise ConflictError(
            "not-succeeded", f"Wheelhouse {row.id} has not succeeded: its status is {row.status}.", hint
        )


def companions_of(package: PackageRow) -> dict[str, str | None]:
    """Return the hashes of an offered wheel and of its companion files, by URL suffix."""
    return {"": package.sha256, ".metadata": package.metadata_sha256, LOCK_SUFFIX: package.facts["lock_sha256"]}


def lost_file(store: ArtifactStore, sha256: str, name: str) -> DamagedError:
    store.note_missing(sha256, name)
    hint = "Ask for the wheelhouse again, which downloads or builds what is missing, or restore a backup."
    return DamagedError(f"The stored file {name} is damaged or missing, so it is not served.", hint)


@dataclass(frozen=True)
class _Member:
    header: bytes
    size: int
    # The bytes, or the hash of a stored file.
    content: bytes | str


class Archive:
    """A tar file that is made as it is sent. Wheels are compressed already, so it is not."""

    def __init__(self, store: ArtifactStore, wheelhouse: Wheelhouse) -> None:
        self.name = f"wheelhouse-{wheelhouse.id}"
        self._store = store
        self._written_at = int((wheelhouse.finished_at or wheelhouse.created_at).timestamp())
        self._members: list[_Member] = []
        for name, text in files_beside_wheels(wheelhouse).items():
            self._add(name, len(content := text.encode()), content)
        for package in wheelhouse.installed:
            assert package.wheel
            for suffix, sha256 in (("", package.wheel.sha256), (LOCK_SUFFIX, package.lock_sha256)):
                if sha256:
                    self._add_stored(package.wheel.filename + suffix, sha256)

    @property
    def size(self) -> int:
        return sum(len(each.header) + each.size + _padding(each.size) for each in self._members) + len(_END_OF_TAR)

    def chunks(self) -> Iterator[bytes]:
        """Each stored file is checked before its first byte, so the archive breaks off at a damaged one."""
        for member in self._members:
            yield member.header
            yield from [member.content] if isinstance(member.content, bytes) else self._store.read(member.content)
            yield bytes(_padding(member.size))
        yield _END_OF_TAR

    def _add_stored(self, name: str, sha256: str) -> None:
        if (size := self._store.size(sha256)) is None:
            raise lost_file(self._store, sha256, name)
        self._add(name, size, sha256)

    def _add(self, name: str, size: int, content: bytes | str) -> None:
        entry = tarfile.TarInfo(f"{self.name}/{name}")
        entry.size, entry.mtime = size, self._written_at
        self._members.append(_Member(entry.tobuf(), size, content))


def _padding(size: int) -> int:
    return -size % tarfile.BLOCKSIZE
