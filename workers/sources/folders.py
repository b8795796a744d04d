"""Which files of a local folder are its source, and whether they differ from a commit."""

import hashlib
import io
import os
import stat
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from wheelyard.core.addresses import host_of
from wheelyard.core.errors import InputError
from wheelyard.core.git import GitError, git, object_format_of, split_records
from wheelyard.core.limits import DEEPEST_PATH
from wheelyard.core.progress import Progress
from wheelyard.wheels.written_wheelhouses import LOCK_SUFFIX, RECORD, written_files
from wheelyard.workers.sources.mirror import TreeEntry

_TOOL_FOLDERS = {".git", ".hg", ".svn", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".tox", ".nox"}
_BUILD_OUTPUT_MARKERS = ("pyvenv.cfg", "CMakeCache.txt", "meson-private")


class Folder:
    """A local source folder. Only git commands that run no filter, hook or monitor are used on it."""

    def __init__(self, root: Path, ours: Collection[Path], progress: Progress) -> None:
        self.root = root
        self._ours = ours
        self._progress = progress

    def has_commits(self) -> bool:
        return (self.root / ".git").exists() and bool(
            self._git_or_empty(self.root, "rev-parse", "--quiet", "--verify", "HEAD")
        )

    def origin(self) -> str | None:
        """Return the URL of the remote `origin`, unless it is missing or local."""
        url = self._git_or_empty(self.root, "config", "--local", "--get", "remote.origin.url").strip()
        return url if host_of(url) else None

    def lfs_objects(self) -> Path:
        """Return the folder in which git-lfs keeps this repository's objects."""
        git_folder = self._git_or_empty(self.root, "rev-parse", "--git-common-dir").removesuffix("\n")
        storage = self._git_or_empty(self.root, "config", "--get", "lfs.storage").removesuffix("\n")
        return self.root / git_folder / (storage or "lfs") / "objects"

    def tracked(self) -> set[str]:
        return set(split_records(self._git_or_empty(self.root, "ls-files", "-z", "--cached")))

    def files(self) -> list[str]:
        """List the source files: in git, those tracked or not ignored; otherwise, all but caches and build output."""
        found = {path for path in self._list_with_git(self.root) if not self._is_ours(path)}
        # A wheelhouse of `-e .` is usually written inside the project.
        written = {each for path in found if path.name == RECORD for each in written_files(path.parent)}
        found -= written and written - {self.root / name for name in self.tracked()}
        return sorted(str(path.relative_to(self.root)) for path in found)

    def matches(self, files: list[str], tree: Mapping[str, TreeEntry], substitutes: Mapping[str, bytes]) -> bool:
        """`substitutes` gives the content that git would record for some files, in place of their own."""
        committed = {path: entry for path, entry in tree.items() if not entry.is_submodule}
        return committed.keys() == set(files) and all(
            _entry_of(self.root / name, substitutes.get(name), object_format_of(entry.object_id)) == entry
            for name, entry in committed.items()
        )

    def _list_with_git(self, folder: Path) -> Iterator[Path]:
        names = split_records(
            self._git_or_empty(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
        )
        if not names or names == ["./"]:
            yield from self._list_without_git(folder)
            return
        for path in (folder / name for name in names if not {".git", ".."} & set(name.lower().split("/"))):
            if path.is_symlink() or path.is_file():
                yield path
            elif (path / ".git").exists():
                yield from self._list_with_git(path)

    def _list_without_git(self, folder: Path) -> Iterator[Path]:
        if len(below := folder.relative_to(self.root).parts) > DEEPEST_PATH:
            message = f"The folders in {self.root / below[0]} are nested more than {DEEPEST_PATH} levels deep."
            raise InputError("bad-archive", message, "Remove them, or move them out of the source.")
        for path in folder.iterdir():
            if path.name in _TOOL_FOLDERS or path in self._ours:
                continue
            if path.is_symlink() or path.is_file():
                yield path
            elif path.is_dir() and not _is_build_output(path):
                yield from self._list_without_git(path)

    def _is_ours(self, path: Path) -> bool:
        """Return whether `path` is in Wheelyard's own folders or from an earlier `--out`.

        Including such files would change the source's hash with every build.
        """
        name = path.name.removesuffix(LOCK_SUFFIX)
        earlier_output = name.endswith((".whl", ".tar.gz")) and path.with_name(name + LOCK_SUFFIX).exists()
        return earlier_output or any(path.is_relative_to(folder) for folder in self._ours)

    def _git_or_empty(self, folder: Path, *arguments: str) -> str:
        try:
            return git(folder, *arguments, progress=self._progress, user_config=True, config={"safe.directory": "*"})
        except GitError:
            return ""


def _is_build_output(folder: Path) -> bool:
    if folder.name == "build" and any(next(folder.glob(sign), None) for sign in ("lib.*", "temp.*", "bdist.*")):
        return True
    return any((folder / sign).exists() for sign in _BUILD_OUTPUT_MARKERS)


def _entry_of(path: Path, substitute: bytes | None, object_format: str) -> TreeEntry:
    """Return the mode and object id that git would record for this file."""
    status = path.lstat()
    header = b"blob %d\0" % (len(substitute) if substitute else status.st_size)
    digest = hashlib.new(object_format, header, usedforsecurity=False)
    if stat.S_ISLNK(status.st_mode):
        digest.update(os.fsencode(path.readlink()))
        return TreeEntry("120000", digest.hexdigest())
    with io.BytesIO(substitute) if substitute else path.open("rb") as file:
        hashlib.file_digest(file, lambda: digest)
    return TreeEntry("100755" if status.st_mode & 0o100 else "100644", digest.hexdigest())
