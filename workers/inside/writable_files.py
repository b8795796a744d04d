"""Lists and reads the files that a build can change."""

import hashlib
import os
import re
import stat
from pathlib import Path

_WRITABLE = ("/project", "/tmp", "/dev/shm")
# The caches' own files, and the sandbox's half of the download proxy.
_NOT_THE_PROJECT_S = re.compile(r"/tmp/wheelyard/(configure|ccache|notes\.)|/tmp/wheelyard-")

Listing = dict[str, os.stat_result]


def list_files() -> Listing:
    found: Listing = {}

    def add(path: str, status: os.stat_result) -> None:
        found[path] = status
        if stat.S_ISDIR(status.st_mode):
            for entry in list(os.scandir(path)):
                if not _NOT_THE_PROJECT_S.match(entry.path):
                    add(entry.path, entry.stat(follow_symlinks=False))

    for folder in _WRITABLE:
        add(folder, os.lstat(folder))
    return found


def content_of(path: str, mode: int) -> bytes:
    if stat.S_ISREG(mode):
        return Path(path).read_bytes()
    # For a pipe or a socket this raises OSError, and so nothing is kept.
    return b"" if stat.S_ISDIR(mode) else os.readlink(os.fsencode(path))  # noqa: PTH115


def digest(path: str) -> bytes:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
