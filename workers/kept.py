"""The wheels that each lock gave, and the tests that they passed, so that neither is paid for twice."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from wheelyard.core.blobs import BlobStore
from wheelyard.core.files import digest_of, staged_file, write_atomically
from wheelyard.service.artifacts import Artifact
from wheelyard.workers.inspection.survey import Survey
from wheelyard.workers.lock import Lock, PassedTest


class Kept(BaseModel, frozen=True):
    wheels: tuple[Artifact, ...]
    survey: Survey


class KeptWheels:
    def __init__(self, root: Path, store: BlobStore) -> None:
        self._root = root
        self._store = store

    def of(self, lock: Lock) -> Kept | None:
        """None when the lock was never built, or one of its files has been removed."""
        path = self._root / f"{lock.digest}.json"
        kept = Kept.model_validate_json(path.read_bytes()) if path.exists() else None
        return kept if kept and all(wheel.sha256 in self._store for wheel in kept.wheels) else None

    def keep(self, lock: Lock, files: Sequence[Path], survey: Survey) -> Kept:
        """Store the files. The lock keeps the wheels that it had, if any: those may be published already."""
        blobs = [self._store.add_file(file) for file in files]
        wheels = tuple(
            Artifact(filename=file.name, sha256=blob.sha256, size=blob.size)
            for file, blob in zip(files, blobs, strict=True)
        )
        kept, path = Kept(wheels=wheels, survey=survey), self._root / f"{lock.digest}.json"
        if path.exists() and not self.of(lock):
            path.unlink(missing_ok=True)
        with staged_file(self._root) as (file, staged), contextlib.suppress(FileExistsError):
            file.write(kept.model_dump_json().encode())
            file.flush()
            os.link(staged, path)
        return kept

    def forget(self, lock: Lock) -> None:
        (self._root / f"{lock.digest}.json").unlink(missing_ok=True)

    def passed(self, lock: Lock, kept: Kept, *, on_gpu: bool) -> PassedTest | None:
        path = self._test_record(lock, kept, on_gpu)
        return PassedTest.model_validate_json(path.read_bytes()) if path.exists() else None

    def record_pass(self, lock: Lock, kept: Kept, passed: PassedTest) -> None:
        write_atomically(self._test_record(lock, kept, passed.on_gpu), passed.model_dump_json())

    def _test_record(self, lock: Lock, kept: Kept, on_gpu: bool) -> Path:
        test = lock.recipe.test.model_dump(mode="json", exclude_defaults=True)
        key = digest_of([[wheel.sha256 for wheel in kept.wheels], test, on_gpu])
        return self._root / f"{lock.digest}.test-{key[:16]}.json"
