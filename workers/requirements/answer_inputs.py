"""Finds which source files the backend read to list its requirements. Its answer holds until one of those changes.

A file's access time shows that it was read, whichever program did so. If the file system keeps none, nothing is reused.
"""

import os
import secrets
import stat
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from wheelyard.core.files import digest_of, sha256_of, walk_folders

# Long past, so that Linux's usual `relatime` records the next read.
_LATEST_MARK_NS = 10**17


class AnswerInputs(BaseModel):
    asked: list[str]
    # A digest of every path in the tree, since a backend may list folders, or test whether a file exists or is empty.
    listing: str
    # The SHA-256 of each file that was read, by its path in hexadecimal, since a path need not be UTF-8.
    read: dict[str, str]

    def holds_for(self, tree: Path) -> bool:
        entries = dict(_entries(tree))
        if _listing(tree, entries) != self.listing:
            return False
        return all(self.read[key] == sha256_of(path) for path in entries if (key := _key(tree, path)) in self.read)


class ReadWatch:
    """Made before the backend is asked, in the tree that it will get."""

    def __init__(self, tree: Path) -> None:
        self._tree = tree
        entries = dict(_entries(tree))
        self._listing = _listing(tree, entries)
        files = [path for path, status in entries.items() if stat.S_ISREG(status.st_mode)]
        self._hashes = {path: sha256_of(path) for path in files if not _is_in_git(path)}
        # Each gets a random access time, which a script that resets file times does not put back.
        for path in files:
            os.utime(path, ns=(secrets.randbelow(_LATEST_MARK_NS), entries[path].st_mtime_ns))
        self._files = {path: path.lstat() for path in files}

    def inputs_of(self, asked: list[str]) -> AnswerInputs | None:
        """Return None if the answer may depend on git's history, or if reads left no trace."""
        read, keeps_access_times = {}, False
        for path, before in self._files.items():
            try:
                now = path.lstat()
            except OSError:
                now = None
            is_intact = now is not None and (now.st_ino, now.st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
            if is_intact and now and now.st_atime_ns == before.st_atime_ns:
                continue
            if path not in self._hashes:
                return None
            read[_key(self._tree, path)] = self._hashes[path]
            keeps_access_times |= is_intact and now is not None and now.st_atime_ns != now.st_mtime_ns
        return AnswerInputs(asked=asked, listing=self._listing, read=read) if keeps_access_times else None


def _entries(tree: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """Of a git folder, only HEAD is listed: every git command reads it, and the rest changes with each commit."""
    for folder, subfolders, names in walk_folders(tree):
        if Path(folder).name == ".git":
            subfolders[:], names = [], [name for name in names if name == "HEAD"]
        for name in (*subfolders, *names):
            yield (path := Path(folder, name)), path.lstat()


def _is_in_git(path: Path) -> bool:
    """A submodule's `.git` is a file that points to its git folder."""
    return ".git" in (path.name, path.parent.name)


def _listing(tree: Path, entries: dict[Path, os.stat_result]) -> str:
    return digest_of(sorted((_key(tree, path), *_outline(path, status)) for path, status in entries.items()))


def _outline(path: Path, status: os.stat_result) -> tuple[int, str, bool]:
    """Return an entry's mode, its target if it is a link, and whether it is an empty file."""
    target = str(path.readlink()) if stat.S_ISLNK(status.st_mode) else ""
    return status.st_mode, target, stat.S_ISREG(status.st_mode) and status.st_size == 0


def _key(tree: Path, path: Path) -> str:
    return os.fsencode(str(path).removeprefix(str(tree))).hex()
