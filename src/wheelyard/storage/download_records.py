"""The records of what each project has downloaded, with only what backups and retention need to know of them."""

import re
import time
from collections.abc import Collection, Iterator

from pydantic import AliasChoices, BaseModel, Field, TypeAdapter

from wheelyard.core.seals import unseal
from wheelyard.storage.interface import Entry, Storage
from wheelyard.storage.kept_records import read_record

FOLDER = "downloads"

_USED_FOLDER = "downloads-used"
_KEY = re.compile(rf"{FOLDER}/[0-9a-f]{{32}}/[0-9a-f]{{32}}\.[a-z]+\.json")
_REMEMBERED_SECONDS = 365 * 86400


class _Content(BaseModel):
    sha256: str = Field(validation_alias=AliasChoices("sha256", "pack"))


_RECORD = TypeAdapter[_Content | list[_Content]](_Content | list[_Content])


def is_record_key(key: str) -> bool:
    return _KEY.fullmatch(key) is not None


def download_records(storage: Storage) -> Iterator[Entry]:
    return (entry for entry in storage.entries(FOLDER) if is_record_key(entry.key))


def mark_used(storage: Storage, sha256: str) -> None:
    """Have retention spare a recording that a running build uses. Perhaps no wheel needs it yet."""
    storage.write(used_mark(sha256), b"")


def used_mark(sha256: str) -> str:
    return f"{_USED_FOLDER}/{sha256}"


def forgotten_entries(storage: Storage, stored: Collection[str]) -> Iterator[Entry]:
    """Yield the records whose content is no longer `stored` and has not been asked for in a year, and old marks."""
    before, wanted = time.time() - _REMEMBERED_SECONDS, set(stored)
    for mark in list(storage.entries(_USED_FOLDER)):
        if mark.written_at < before:
            yield mark
        else:
            wanted.add(mark.name)
    for entry in list(download_records(storage)):
        if entry.written_at < before:
            record = unseal(_RECORD, read_record(storage, entry.key) or b"") or []
            if wanted.isdisjoint(each.sha256 for each in (record if isinstance(record, list) else [record])):
                yield entry
