"""The store's records of which wheels a lock gave, as far as retention needs to understand them."""

from collections.abc import Iterator
from contextlib import suppress

from pydantic import BaseModel, ValidationError

from wheelyard.service.artifacts import Artifact
from wheelyard.service.storage.interface import Entry, Storage

FOLDER = "kept"


class KeptFiles(BaseModel, frozen=True):
    wheels: tuple[Artifact, ...]
    # Copies of local sources, without which the lock could not be built again.
    inputs: tuple[str, ...] = ()


def record_key(digest: str) -> str:
    return f"{FOLDER}/{digest}.json"


def read_record(storage: Storage, key: str) -> bytes | None:
    try:
        return b"".join(storage.read(key))
    except FileNotFoundError:
        return None


def kept_records(storage: Storage) -> Iterator[tuple[list[Entry], KeptFiles | None]]:
    """For each lock, its record with those of its tests."""
    groups: dict[str, list[Entry]] = {}
    for entry in storage.entries(FOLDER):
        groups.setdefault(entry.key.removeprefix(f"{FOLDER}/").partition(".")[0], []).append(entry)
    for digest, entries in groups.items():
        files = None
        with suppress(ValidationError):
            files = KeptFiles.model_validate_json(read_record(storage, record_key(digest)) or b"")
        yield entries, files
