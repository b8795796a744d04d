"""A virtual environment on the worker, and how a job mounts it."""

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

    def mounts(self, writable_copy: Path | None = None) -> list[Mount]:
        mounts = [Mount(writable_copy or self.folder, ENVIRONMENT, writable=writable_copy is not None)]
        for name, folder in sorted(self.shared_packages.items()):
            place = (site_packages_in(self.folder) / name).relative_to(self.folder)
            mounts.append(Mount(folder, f"{ENVIRONMENT}/{place}"))
        return mounts


def site_packages_in(environment: Path) -> Path:
    return next(environment.glob("lib/python*/site-packages"))


def wheel_mounts(folders: BuildFolders, wheels: Mapping[str, Path], mounted: Collection[str]) -> list[Mount]:
    """Those in `mounted` are not linked: a new link changes a file's ctime, and the cache would then hash it again."""
    folder = folders.with_files({name: path for name, path in wheels.items() if name not in mounted})
    for name in mounted:
        (folder / name).touch()
    return [Mount(folder, REQUIREMENTS), *(Mount(wheels[name], f"{REQUIREMENTS}/{name}") for name in sorted(mounted))]
