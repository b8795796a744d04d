"""The wheels that each lock gave, and the tests that they passed, so that neither is paid for twice."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from pydantic import TypeAdapter

from wheelyard.core.blobs import BlobStore
from wheelyard.core.files import digest_of, staged_file, write_atomically
from wheelyard.service.artifacts import Artifact
from wheelyard.service.recipes import WheelTest
from wheelyard.workers.lock import Lock, PassedTest

_ARTIFACTS = TypeAdapter(tuple[Artifact, ...])


class KeptWheels:
    def __init__(self, root: Path, store: BlobStore) -> None:
        self._root = root
        self._store = store

    def wheels_of(self, lock: Lock) -> tuple[Artifact, ...]:
        """Empty when the lock was never built, or one of its files has been removed."""
        path = self._root / f"{lock.digest}.json"
        wheels = _ARTIFACTS.validate_json(path.read_bytes()) if path.exists() else ()
        return wheels if all(wheel.sha256 in self._store for wheel in wheels) else ()

    def keep(self, lock: Lock, files: Sequence[Path]) -> tuple[Artifact, ...]:
        """Store the files. The lock keeps the wheels that it had, if any: those may be published already."""
        blobs = [self._store.add_file(file) for file in files]
        wheels = tuple(
            Artifact(filename=file.name, sha256=blob.sha256, size=blob.size)
            for file, blob in zip(files, blobs, strict=True)
        )
        path = self._root / f"{lock.digest}.json"
        if path.exists() and not self.wheels_of(lock):
            path.unlink(missing_ok=True)
        with staged_file(self._root) as (file, staged), contextlib.suppress(FileExistsError):
            file.write(_ARTIFACTS.dump_json(wheels))
            file.flush()
            os.link(staged, path)
        return wheels

    def passed(self, lock: Lock, wheels: Sequence[Artifact]) -> PassedTest | None:
        path = self._test_record(lock, wheels, lock.recipe.test)
        return PassedTest.model_validate_json(path.read_bytes()) if path.exists() else None

    def record_pass(self, lock: Lock, wheels: Sequence[Artifact], passed: PassedTest) -> None:
        write_atomically(self._test_record(lock, wheels, passed.test), passed.model_dump_json())

    def _test_record(self, lock: Lock, wheels: Sequence[Artifact], test: WheelTest) -> Path:
        key = digest_of([[wheel.sha256 for wheel in wheels], test.model_dump(mode="json", exclude_defaults=True)])
        return self._root / f"{lock.digest}.test-{key[:16]}.json"
