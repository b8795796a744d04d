"""Compares two builds of a project: their wheels, and their locks."""

import json
import threading
from collections.abc import Iterator
from functools import lru_cache
from itertools import zip_longest
from pathlib import Path

from pydantic import BaseModel, Field

from wheelyard.core.errors import InputError, ServiceError
from wheelyard.core.files import scratch_folder
from wheelyard.core.records import Difference
from wheelyard.service.access.principals import Principal
from wheelyard.service.builds.follow_ups import stored_wheels_of
from wheelyard.service.builds.views import find_build
from wheelyard.service.context import Service
from wheelyard.service.database.tables import ProjectRow
from wheelyard.storage.store import ArtifactStore
from wheelyard.wheels.causes import ADVICE, Cause, Circumstances
from wheelyard.wheels.differences import compare_wheels

_MOST_INPUTS = 200
_LONGEST_VALUE = 300
_LOCK_TIMEOUT_SECONDS = 30
# A comparison unpacks whole wheels, so only one runs at a time.
_one_at_a_time = threading.Lock()


class InputChange(BaseModel, frozen=True):
    name: str
    first: str | None
    second: str | None


class Comparison(BaseModel, frozen=True):
    project: str
    first: int
    second: int
    identical: bool = Field(description="Whether the wheels have the same bytes.")
    inputs: list[InputChange] = Field(description="Where their locks differ.")
    differences: list[Difference]


def compare_builds(service: Service, who: Principal, first_id: int, second_id: int) -> Comparison:
    with service.db.reading() as session:
        builds = [find_build(session, who, build_id) for build_id in (first_id, second_id)]
        if builds[0].project_id != builds[1].project_id:
            raise InputError(
                "other-project",
                f"Builds {first_id} and {second_id} belong to different projects.",
                "Choose two builds of the same project.",
            )
        first, second = ([row for row in stored_wheels_of(session, each) if not row.is_sdist] for each in builds)
        project = session.get_one(ProjectRow, builds[0].project_id).name
    store = service.artifacts
    inputs = compare_locks(*(b"".join(store.read(wheels[0].lock_sha256)) for wheels in (first, second)))
    differences: list[Difference] = []
    for one, other in zip_longest(first, second):
        if one is None or other is None:
            place = f"only in the {'first' if one else 'second'} build"
            differences.append(Difference(path=(one or other).filename, cause=Cause.UNKNOWN, place=place))
        elif one.sha256 != other.sha256:
            differences += _compare_stored(store, service.settings.data / "work", one.sha256, other.sha256)
    if inputs:
        guessed = {"cause": Cause.INPUTS, "fix": ADVICE[Cause.INPUTS]}
        vague = (Cause.UNKNOWN, Cause.RANDOM)
        differences = [each.model_copy(update=guessed) if each.cause in vague else each for each in differences]
    return Comparison(
        project=project,
        first=first_id,
        second=second_id,
        identical=not differences,
        inputs=inputs,
        differences=differences,
    )


@lru_cache(maxsize=64)
def _compare_stored(store: ArtifactStore, work: Path, first: str, second: str) -> tuple[Difference, ...]:
    if not _one_at_a_time.acquire(timeout=_LOCK_TIMEOUT_SECONDS):
        raise ServiceError("busy", "The server is comparing other wheels.", "Try again in a minute.")
    try:
        with scratch_folder(work, "compare.") as scratch:
            return tuple(compare_wheels(store.path(first), store.path(second), scratch, Circumstances()))
    finally:
        _one_at_a_time.release()


def compare_locks(first: bytes, second: bytes) -> list[InputChange]:
    one, other = (dict(_flatten("", json.loads(lock).get("inputs", {}))) for lock in (first, second))
    changed = [name for name in one | other if one.get(name) != other.get(name)]
    return [
        InputChange(name=name, first=_shortened(one.get(name)), second=_shortened(other.get(name)))
        for name in changed[:_MOST_INPUTS]
    ]


def _flatten(name: str, value: object) -> Iterator[tuple[str, str]]:
    """Yield a dotted name and a text for each value. Packages are keyed by name, so adding one shifts no others."""
    if isinstance(value, dict) and {"version", "filename", "sha256"} <= value.keys():
        yield name, f"{value['version']} ({value['sha256'][:8]})"
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _flatten(name if key == "packages" and "role" in value else f"{name}.{key}".lstrip("."), item)
    elif isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        for position, item in enumerate(value):
            yield from _flatten(f"{name}.{item.get('role') or item.get('name') or item.get('path') or position}", item)
    elif value not in (None, []):
        yield name, value if isinstance(value, str) else json.dumps(value)


def _shortened(text: str | None) -> str | None:
    return text[:_LONGEST_VALUE] + "…" if text and len(text) > _LONGEST_VALUE else text
