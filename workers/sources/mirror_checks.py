"""Finds damage in a git mirror. Its objects are read only if its files differ from what the last fetch left."""

import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from wheelyard.core.damage import fingerprint as file_fingerprint
from wheelyard.core.damage import is_relied_on, rely_on, report_damage, statuses_below, tree_fingerprint
from wheelyard.core.files import remove_tree, write_atomically
from wheelyard.core.git import GitError, git
from wheelyard.core.kept_folders import RECORD_SUFFIX
from wheelyard.core.progress import Progress

# `git fsck` gives these for mere flaws, such as a bad time zone in an old commit.
# It gives 4 and 5 for a damaged pack too.
_STATUSES_OF_FLAWS = (1, 4, 5)


def distrust(mirror: Path) -> None:
    """Have the next check read every object. Call this when git fails to read the mirror."""
    mirror.with_suffix(RECORD_SUFFIX).unlink(missing_ok=True)


class MirrorCheck:
    def __init__(self, folder: Path, url: str, progress: Progress) -> None:
        self._folder = folder
        self._url = url
        self._progress = progress
        self._record = folder.with_suffix(RECORD_SUFFIX)

    def discard_if_damaged(self) -> None:
        """Call this before the mirror is used, without its lock."""
        if not is_relied_on(self._folder) and self._folder.is_dir():
            self._check()
            self._rely_on()

    @contextmanager
    def fetching(self) -> Iterator[None]:
        """Record what a fetch leaves, unless a file of git's objects was changed, which git itself never does."""
        self._rely_on()
        was_trusted, before = self._looks_unchanged(), self._objects()
        distrust(self._folder)
        yield
        if (was_trusted or not before) and before.items() <= self._objects().items():
            self._trust()

    def _rely_on(self) -> None:
        with suppress(FileNotFoundError):
            inode = self._folder.stat().st_ino
            rely_on(self._folder, lambda: self._check() and self._folder.stat().st_ino == inode)

    def _check(self) -> bool:
        if self._looks_unchanged():
            return True
        with self._progress.exclusive(self._folder.with_suffix(".lock"), self._url):
            if not self._folder.is_dir() or self._looks_unchanged():
                return self._folder.is_dir()
            if not self._is_whole():
                self._set_aside()
                return False
            self._trust()
        return True

    def _is_whole(self) -> bool:
        run = partial(git, self._folder, "--git-dir=.", progress=self._progress)
        try:
            run("fsck", "--full", "--no-dangling")
        except GitError as error:
            if error.status not in _STATUSES_OF_FLAWS:
                return False
            try:
                for index in self._folder.glob("objects/pack/*.idx"):
                    run("verify-pack", str(index))
            except GitError:
                return False
        return True

    def _set_aside(self) -> None:
        remove_tree(aside := self._folder.with_name(f".staged-damaged-{self._folder.name}"))
        self._folder.rename(aside)
        report_damage(f"The mirror of {self._url} was damaged, and has been moved to {aside}.")

    def _looks_unchanged(self) -> bool:
        with suppress(FileNotFoundError):
            return self._record.read_bytes() == tree_fingerprint(self._folder).encode()
        return False

    def _trust(self) -> None:
        write_atomically(self._record, tree_fingerprint(self._folder))

    def _objects(self) -> dict[str, str]:
        found = statuses_below(self._folder / "objects")
        return {name: file_fingerprint(status) for name, status in found if not stat.S_ISDIR(status.st_mode)}
