"""The mounts that every sandbox job gets, and the user that owns the writable ones."""

import os
import shutil
import threading
from collections.abc import Sequence
from pathlib import Path

from wheelyard.core.files import normalise_tree, walk
from wheelyard.images.layers import FILE_TIME
from wheelyard.images.skeleton import account_files
from wheelyard.workers.lock.revisions import REVISIONS
from wheelyard.workers.runtime.folders import BuildFolders
from wheelyard.workers.runtime.paths import SCRIPT_PACKAGE, SCRIPTS
from wheelyard.workers.sandbox.interface import Mount, User


class StandardMounts:
    """Our scripts and the account files, which every job gets. They are written once for each task."""

    def __init__(self, folders: BuildFolders) -> None:
        self.user = User.for_sandboxes()
        self._folders = folders
        self._by_revision: dict[int, list[Mount]] = {}
        self._writing = threading.Lock()

    def added_to(self, given: Sequence[Mount], revision: int, temporary: Path) -> list[Mount]:
        """Return all of a job's mounts, with the writable ones handed to the sandbox's user."""
        if not os.path.lexists(temporary / "home"):
            (temporary / "home").mkdir()
        mounts = [*self.of(revision), Mount(temporary, "/tmp", writable=True), *given]
        for folder in (mount.source for mount in mounts if mount.writable):
            if folder.stat().st_uid != self.user.uid:
                for path in (folder, *walk(folder)):
                    os.chown(path, self.user.uid, self.user.gid, follow_symlinks=False)
        return mounts

    def of(self, revision: int) -> list[Mount]:
        with self._writing:
            if revision not in self._by_revision:
                self._by_revision[revision] = self._write(revision)
            return self._by_revision[revision]

    def _write(self, revision: int) -> list[Mount]:
        accounts, scripts = self._folders.new("etc"), self._folders.new("scripts")
        for name, text in account_files(self.user.uid, self.user.gid).items():
            (accounts / name).write_text(text)
        package = scripts.joinpath(*SCRIPT_PACKAGE.split("."))
        for folder in REVISIONS[revision].script_folders:
            shutil.copytree(folder, package, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True)
        normalise_tree(accounts, FILE_TIME)
        normalise_tree(scripts, FILE_TIME)
        return [Mount(scripts, SCRIPTS), *(Mount(file, f"/etc/{file.name}") for file in accounts.iterdir())]
