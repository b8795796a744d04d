"""The names under which the store keeps what belongs to one project alone."""

from collections.abc import Iterator

from wheelyard.core.files import digest_of
from wheelyard.storage import download_records
from wheelyard.storage.interface import Entry, Storage

COMPILER_CACHES = "compiler-caches"


def downloads_folder(project: str) -> str:
    return f"{download_records.FOLDER}/{digest_of(project)[:32]}"


def compiler_cache_name(project: str, *, is_release: bool) -> str:
    return f"{digest_of(project)[:16]}-{'release' if is_release else 'branch'}"


def project_entries(storage: Storage, project: str) -> Iterator[Entry]:
    yield from storage.entries(downloads_folder(project))
    for is_release in (False, True):
        yield from storage.entries(f"{COMPILER_CACHES}/{compiler_cache_name(project, is_release=is_release)}")
