"""Checks a pinned source out into a fresh tree."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from wheelyard.core.epochs import EARLIEST_EPOCH
from wheelyard.core.errors import InputError
from wheelyard.core.files import normalise_tree
from wheelyard.core.progress import Progress
from wheelyard.workers.lock.model import ArchiveSource, GitSource, Source
from wheelyard.workers.sources import archives, checkout
from wheelyard.workers.sources.lfs.placing import place_files
from wheelyard.workers.sources.mirror import GitMirror


@dataclass(frozen=True)
class TreeWriter:
    mirror: Callable[[str], GitMirror]
    stored_file: Callable[[str], Path]
    progress: Progress

    def lay_out(self, source: Source, folder: Path) -> None:
        repositories = []
        if isinstance(source, ArchiveSource):
            archive = self.stored_file(source.sha256)
            archives.unpack(archive, source.url, folder, self.progress, strip_top=source.kind == "sdist")
        else:
            repositories = self._check_out(source, folder)
        normalise_tree(folder, file_time(source))
        for repository in repositories:
            checkout.refresh_index(repository, self.progress)
        if repositories:
            checkout.freeze_status(folder, self.progress)

    def _check_out(self, source: GitSource, folder: Path) -> list[Path]:
        checkout.check_out(
            self.mirror(source.url).folder,
            folder,
            commit=source.commit,
            branch=source.branch,
            tags=source.tags,
            progress=self.progress,
            with_files=source.snapshot is None,
        )
        if source.snapshot:
            archives.unpack(self.stored_file(source.snapshot), source.url, folder, self.progress, strip_top=False)
        if source.added:
            checkout.mark_as_added(folder, source.added, self.progress)
        place_files(folder, source.lfs, self.stored_file, self.progress)
        for submodule in source.submodules:
            _require_vacant(folder, submodule.path)
            checkout.check_out(
                self.mirror(submodule.url).folder,
                folder / submodule.path,
                commit=submodule.commit,
                branch=None,
                tags=submodule.tags,
                progress=self.progress,
            )
            place_files(folder / submodule.path, submodule.lfs, self.stored_file, self.progress)
        return [folder, *(folder / submodule.path for submodule in source.submodules)]


def file_time(source: Source) -> int:
    """Return the mtime for source files. Never one in the future, with which make and ninja would loop forever."""
    return source.epoch if source.epoch <= time.time() else EARLIEST_EPOCH


def _require_vacant(tree: Path, path: str) -> None:
    """Raise unless `path` is free for a submodule.

    Through a symlink, its files could land outside the tree or replace git's configuration.
    """
    target = tree / path
    plain = target.resolve().parts == (*tree.resolve().parts, *path.split("/")) and ".git" not in path.lower().split(
        "/"
    )
    if not plain or (target.exists() and (not target.is_dir() or any(target.iterdir()))):
        raise InputError(
            "bad-submodule",
            f"The submodule {path} cannot be checked out: a link or another file is in its place.",
            "Remove what is there, or run `git submodule update --init`.",
        )
