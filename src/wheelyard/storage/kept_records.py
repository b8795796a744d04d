"""The build cache's records of which wheels each lock produced, with only the fields that retention needs."""

from collections.abc import Iterator
from typing import TypeVar

from pydantic import BaseModel, TypeAdapter

from wheelyard.core.damage import report_damage
from wheelyard.core.seals import unseal
from wheelyard.storage.interface import Entry, Storage
from wheelyard.wheels.artifacts import Artifact

T = TypeVar("T")

FOLDER = "kept"


class KeptFiles(BaseModel, frozen=True):
    wheels: tuple[Artifact, ...]
    # Hashes of the copies of local sources, which a rebuild of the lock needs.
    inputs: tuple[str, ...] = ()

    @property
    def hashes(self) -> set[str]:
        return {*(wheel.sha256 for wheel in self.wheels), *self.inputs}


_FILES = TypeAdapter(KeptFiles)


def record_key(digest: str) -> str:
    return f"{FOLDER}/{digest}.json"


def read_record(storage: Storage, key: str) -> bytes | None:
    try:
        return b"".join(storage.read(key))
    except FileNotFoundError:
        return None


def read_value(storage: Storage, key: str, kind: TypeAdapter[T], *, renew: bool = False) -> T | None:
    """Return None if the record is missing or damaged. With `renew` it gets a new time, and retention spares it."""
    if (record := read_record(storage, key)) is None:
        return None
    if (value := unseal(kind, record)) is None:
        storage.delete(key)
        report_damage(f"The record {key} was damaged, and has been removed.")
    elif renew:
        storage.write(key, record)
    return value


def kept_records(storage: Storage) -> Iterator[tuple[list[Entry], KeptFiles | None]]:
    """For each lock, yield its record and test entries, and the files that it lists."""
    groups: dict[str, list[Entry]] = {}
    for entry in storage.entries(FOLDER):
        groups.setdefault(entry.key.removeprefix(f"{FOLDER}/").partition(".")[0], []).append(entry)
    for digest, entries in groups.items():
        yield entries, unseal(_FILES, read_record(storage, record_key(digest)) or b"")
