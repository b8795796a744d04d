"""What a compile can learn about a path. A stored result is used only while each of its facts still holds."""

# A `Path` would tidy the paths that a compiler asked for, and make each hit slower.
# ruff: noqa: PTH110, PTH115, PTH116

import hashlib
import os
import stat
import time
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path

ABSENT = "absent"
# File times are coarser than the clock, so a file that is newer than this could change again and keep its times.
_SETTLING_NANOSECONDS = 20_000_000


class Question(StrEnum):
    CONTENT = "r"
    PRESENCE = "p"
    PRESENCE_AND_TIME = "t"
    LISTING = "d"
    DESTINATION = "l"
    VARIABLE = "v"


# A question's letter followed by its subject, and the answer.
Facts = dict[str, str | None]


class FileSystem:
    """Answers the questions. It hashes each file once, though every dependent crate asks about it."""

    def __init__(self) -> None:
        self._digests: dict[tuple[int, ...], str] = {}

    def agrees_with(self, facts: Facts, env: Mapping[str, str]) -> bool:
        return all(self.answer(Question(asked[0]), asked[1:], env) == answer for asked, answer in facts.items())

    def answer(self, question: Question, subject: str, env: Mapping[str, str]) -> str | None:
        try:
            match question:
                case Question.VARIABLE:
                    return env.get(subject)
                case Question.CONTENT:
                    return self._digest(subject)
                case Question.PRESENCE:
                    return _presence(subject)
                case Question.PRESENCE_AND_TIME:
                    return f"{_presence(subject)} {os.stat(subject).st_mtime_ns}"
                case Question.LISTING:
                    entries = sorted((each.name, each.is_dir(), each.is_symlink()) for each in os.scandir(subject))
                    return hashlib.sha256(ascii(entries).encode()).hexdigest()
                case Question.DESTINATION:
                    return f"{_presence(subject)} {os.path.realpath(subject, strict=True)}"
        except (FileNotFoundError, NotADirectoryError):
            return ABSENT

    def remember(self, path: str, digest: str) -> None:
        """Note the digest of a file that has just been restored, and that nothing else has touched."""
        status = os.stat(path)
        # A write in the same tick of the clock would otherwise leave the times as they are.
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns + 1))
        self._digests[_identity(os.stat(path))] = digest

    def _digest(self, path: str) -> str:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            return _presence(path)
        if digest := self._digests.get(_identity(status)):
            return digest
        is_settled = time.time_ns() - status.st_ctime_ns > _SETTLING_NANOSECONDS
        with Path(path).open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        if is_settled:
            self._digests[_identity(status)] = digest
        return digest


def _identity(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _presence(path: str) -> str:
    status, link = os.lstat(path), ""
    if stat.S_ISLNK(status.st_mode):
        link = f" at {os.readlink(path)}"
        status = os.stat(path) if os.path.exists(path) else status
    size = status.st_size if stat.S_ISREG(status.st_mode) else ""
    return f"{stat.filemode(status.st_mode)[:4]}{size}{link}"
