"""Remembers the wheels that each lock gave and the tests that they passed, so that neither is repeated."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from wheelyard.core.damage import report_damage, require_no_damage
from wheelyard.core.files import digest_of
from wheelyard.core.seals import seal
from wheelyard.storage.kept_records import FOLDER, KeptFiles, read_value, record_key
from wheelyard.storage.store import ArtifactStore
from wheelyard.wheels.artifacts import Artifact
from wheelyard.workers.inspection.survey import Survey
from wheelyard.workers.lock.model import Lock, PassedTest


class Origin(BaseModel, frozen=True):
    """How the wheels were compiled. A verifying build compares itself with this, to report what it varied."""

    jobs: int
    processors: int
    machine: str


class CachedBuild(KeptFiles, frozen=True):
    survey: Survey
    origin: Origin | None = None


_BUILD = TypeAdapter(CachedBuild)
_TEST = TypeAdapter(PassedTest)


class BuildCache:
    def __init__(self, store: ArtifactStore) -> None:
        self._store = store

    def of(self, lock: Lock) -> CachedBuild | None:
        """Return the lock's wheels, or None if it was never built or one of its files is damaged or gone."""
        cached = read_value(self._store.storage, record_key(lock.digest), _BUILD, renew=True)
        return cached if cached and all(map(self._is_intact, cached.wheels)) else None

    def _is_intact(self, wheel: Artifact) -> bool:
        if self._store.size(wheel.sha256) is None:
            fate = "was found damaged or missing" if self._store.was_lost(wheel.sha256) else "is missing"
            report_damage(f"The stored file {wheel.filename} {fate}.")
            return False
        return self._store.intact(wheel.sha256, wheel.filename) is not None

    def keep(
        self, lock: Lock, files: Sequence[Path], survey: Survey, inputs: Iterable[str], origin: Origin
    ) -> CachedBuild:
        """Store the files. If the lock already has wheels, it keeps those, since they may have been published."""
        require_no_damage()
        blobs = [self._store.add(file, keep_copy=True) for file in files]
        wheels = tuple(
            Artifact(filename=file.name, sha256=blob.sha256, size=blob.size)
            for file, blob in zip(files, blobs, strict=True)
        )
        cached = CachedBuild(wheels=wheels, inputs=tuple(sorted(inputs)), survey=survey, origin=origin)
        key = record_key(lock.digest)
        earlier = read_value(self._store.storage, key, _BUILD, renew=True)
        broken = earlier is not None and not all(wheel.sha256 in self._store for wheel in earlier.wheels)
        self._store.storage.write(key, seal(_BUILD, cached), only_new=not broken)
        return cached

    def forget(self, lock: Lock) -> None:
        self._store.storage.delete(record_key(lock.digest))

    def passed(self, lock: Lock, cached: CachedBuild, python: str, *, on_gpu: bool) -> PassedTest | None:
        """Return the record that these wheels passed the lock's test on `python`, which need not be the lock's."""
        return read_value(self._store.storage, _test_key(lock, cached, python, on_gpu), _TEST)

    def record_pass(self, lock: Lock, cached: CachedBuild, python: str, passed: PassedTest) -> None:
        self._store.storage.write(_test_key(lock, cached, python, passed.on_gpu), seal(_TEST, passed))


def _test_key(lock: Lock, cached: CachedBuild, python: str, on_gpu: bool) -> str:
    test = lock.recipe.test.model_dump(mode="json", exclude_defaults=True)
    key = digest_of([[wheel.sha256 for wheel in cached.wheels], test, python, on_gpu])
    return f"{FOLDER}/{lock.digest}.test-{key[:16]}.json"
