"""Remembers the wheels that wheelhouses have built, so that a later one builds only what is missing."""

from collections.abc import Iterator

from packaging.utils import parse_wheel_filename
from pydantic import BaseModel, TypeAdapter

from wheelyard.core.files import digest_of
from wheelyard.core.seals import seal
from wheelyard.core.tags import is_for_several_pythons
from wheelyard.core.targets import Target
from wheelyard.core.wheelhouses import Package, PackageWheel
from wheelyard.storage.kept_records import KeptFiles, read_value, record_key
from wheelyard.storage.store import ArtifactStore
from wheelyard.wheels.artifacts import Artifact
from wheelyard.workers.platforms.interpreter import Interpreter

_MOST_OF_ONE_SOURCE = 4


class EarlierBuild(BaseModel, frozen=True):
    job_key: str
    package: Package
    wheel: PackageWheel
    # What it was built with, and what those were built with.
    tools: tuple[Package, ...]
    # From the wheel's own metadata.
    requires: tuple[str, ...]
    requires_python: str | None
    # It was built for a request to build everything from source.
    is_from_source_throughout: bool
    # The published wheels that its backend asked for once it ran, as `name==version`.
    asked: tuple[str, ...]
    # What an earlier build's backend had asked for, and this one was given from the start.
    also_given: tuple[str, ...]
    # The stored files that its lock needs, and the lock.
    inputs: tuple[str, ...]

    @property
    def environment(self) -> list[Package]:
        return [tool for tool in self.tools if tool.id in self.package.built_with]


class _Record(KeptFiles, frozen=True):
    """Retention treats it like the record of a lock's wheels."""

    builds: tuple[EarlierBuild, ...]


_RECORD = TypeAdapter(_Record)


def earlier_builds(store: ArtifactStore, source_key: str, interpreter: Interpreter) -> Iterator[EarlierBuild]:
    """Yield the builds of a source whose wheels fit and are still stored, the newest first."""
    for key in (_key(source_key, interpreter.target, for_any_python=each) for each in (False, True)):
        for build in record.builds if (record := read_value(store.storage, key, _RECORD, renew=True)) else ():
            fits = interpreter.rank(parse_wheel_filename(build.wheel.filename)[3]) is not None
            if fits and interpreter.satisfies(build.requires_python) and build.wheel.sha256 in store:
                yield build


def remember(store: ArtifactStore, source_key: str, target: Target, build: EarlierBuild) -> None:
    key = _key(source_key, target, for_any_python=is_for_several_pythons(build.wheel.filename))
    earlier = record.builds if (record := read_value(store.storage, key, _RECORD)) else ()
    builds = (build, *(each for each in earlier if each.job_key != build.job_key))[:_MOST_OF_ONE_SOURCE]
    wheels = tuple(Artifact(**each.wheel.model_dump(exclude={"url"})) for each in builds)
    inputs = tuple(sorted({sha256 for each in builds for sha256 in each.inputs}))
    store.storage.write(key, seal(_RECORD, _Record(wheels=wheels, inputs=inputs, builds=builds)))


def _key(source_key: str, target: Target, *, for_any_python: bool) -> str:
    return record_key(digest_of(["wheelhouse", source_key, target.platform, None if for_any_python else target.python]))
