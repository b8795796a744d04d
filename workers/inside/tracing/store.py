"""Keeps the results of compiles among ccache's files, so that its size limit and its sharing cover them too."""

import hashlib
import json
import os
import secrets
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypedDict

from wheelyard.workers.inside.tracing.facts import Facts

_RESULTS_FOR_A_COMMAND = 16
_CHUNK = 1 << 20


class Result(TypedDict):
    facts: Facts
    # The digest and the mode of each file, by its path.
    outputs: dict[str, tuple[str, int]]
    stdout: str
    stderr: str


class Store:
    """Each file appears whole, and is checked against a SHA-256 whenever it is read."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def results(self, key: str) -> list[Result]:
        """Return the results of one command, newest first."""
        with suppress(OSError):
            seal, _, text = self._path(key).read_bytes().partition(b"\n")
            if seal == _seal(key, text):
                self._path(key).touch()  # ccache deletes the oldest files first
                return list(json.loads(text))
        return []

    def add(self, key: str, facts: Facts, outputs: Iterable[str], stdout: bytes = b"", stderr: bytes = b"") -> None:
        kept = {path: (self._keep(Path(path)), stat.S_IMODE(Path(path).stat().st_mode)) for path in outputs}
        result = Result(facts=facts, outputs=kept, stdout=os.fsdecode(stdout), stderr=os.fsdecode(stderr))
        others = [each for each in self.results(key) if each["facts"] != facts]
        text = json.dumps([result, *others][:_RESULTS_FOR_A_COMMAND]).encode()
        with self._staged(self._path(key)) as staged:
            staged.write_bytes(_seal(key, text) + b"\n" + text)

    def restore(self, result: Result) -> bool:
        """Write all of a result's files, or none."""
        staged = {Path(path): Path(f"{path}.{secrets.token_hex(8)}.tmp") for path in result["outputs"]}
        try:
            for (digest, mode), copy in zip(result["outputs"].values(), staged.values(), strict=True):
                with self._path(digest).open("rb") as source:
                    if _copy(source, copy) != digest:
                        return False
                copy.chmod(mode)
                self._path(digest).touch()
            for path, copy in staged.items():
                copy.replace(path)
            return True
        except OSError:
            return False
        finally:
            for copy in staged.values():
                copy.unlink(missing_ok=True)

    def _keep(self, path: Path) -> str:
        with path.open("rb") as source:
            digest = hashlib.file_digest(source, "sha256").hexdigest()
            source.seek(0)
            with self._staged(self._path(digest)) as staged:
                _copy(source, staged)
        return digest

    def _path(self, digest: str) -> Path:
        return self._folder / digest[0] / digest[1] / f"{digest[2:]}T"

    @contextmanager
    def _staged(self, path: Path) -> Iterator[Path]:
        path.parent.mkdir(parents=True, exist_ok=True)
        # ccache deletes such a file if a killed build leaves it. The name is too short for a pack.
        staged = path.with_name(f"t.tmp.{secrets.token_hex(7)}")
        try:
            yield staged
            staged.replace(path)
        finally:
            staged.unlink(missing_ok=True)


def _seal(key: str, text: bytes) -> bytes:
    return hashlib.sha256(key.encode() + text).hexdigest().encode()


def _copy(source: BinaryIO, target: Path) -> str:
    digest = hashlib.sha256()
    with target.open("wb") as file:
        while chunk := source.read(_CHUNK):
            digest.update(chunk)
            file.write(chunk)
    return digest.hexdigest()
