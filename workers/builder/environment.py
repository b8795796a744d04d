"""A virtual environment on the worker, and how a job mounts it."""

import shutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from wheelyard.workers.runtime.folders import BuildFolders
from wheelyard.workers.runtime.paths import ENVIRONMENT, REQUIREMENTS
from wheelyard.workers.sandbox.interface import Mount


@dataclass(frozen=True)
class Environment:
    folder: Path
    # What it was made from, by file name.
    wheels: Mapping[str, Path]
    # The folders of its site-packages that are kept elsewhere, for other environments too, and the wheels of those.
    shared_packages: Mapping[str, Path] = field(default_factory=dict)
    shared_wheels: Collection[str] = ()
    # The shared packages that a writable copy includes, so that pip can replace them.
    replaceable: Collection[str] = ()

    def mounts(self) -> list[Mount]:
        return [Mount(self.folder, ENVIRONMENT), *map(self._mount_of, sorted(self.shared_packages))]

    def mounts_of_copy(self, copy: Path) -> list[Mount]:
        """Fill the empty folder `copy`, and mount it writable."""
        shutil.copytree(self.folder, copy, symlinks=True, dirs_exist_ok=True)
        for name in self.replaceable:
            shutil.copytree(self.shared_packages[name], copy / self._place_of(name), symlinks=True, dirs_exist_ok=True)
        kept = sorted(self.shared_packages.keys() - self.replaceable)
        return [Mount(copy, ENVIRONMENT, writable=True), *map(self._mount_of, kept)]

    def _mount_of(self, package: str) -> Mount:
        return Mount(self.shared_packages[package], f"{ENVIRONMENT}/{self._place_of(package)}")

    def _place_of(self, package: str) -> Path:
        return site_packages_in(self.folder).relative_to(self.folder) / package


def site_packages_in(environment: Path) -> Path:
    return next(environment.glob("lib/python*/site-packages"))


def wheel_mounts(folders: BuildFolders, wheels: Mapping[str, Path], mounted: Collection[str]) -> list[Mount]:
    """Those in `mounted` are not linked: a new link changes a file's ctime, and the cache would then hash it again."""
    folder = folders.with_files({name: path for name, path in wheels.items() if name not in mounted})
    for name in mounted:
        (folder / name).touch()
    return [Mount(folder, REQUIREMENTS), *(Mount(wheels[name], f"{REQUIREMENTS}/{name}") for name in sorted(mounted))]
