"""Makes and keeps the read-only virtual environments of builds and tests."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from wheelyard.core.files import digest_of
from wheelyard.core.kept_folders import kept_folder
from wheelyard.images.layers import FILE_TIME, LayerRole
from wheelyard.workers.builder.building import Builder
from wheelyard.workers.builder.environment import Environment, site_packages_in
from wheelyard.workers.requirements.shared_packages import SharedGroup, copy_without, shared_groups
from wheelyard.workers.runtime.context import BuildContext

FOLDER = "environments"


@dataclass(frozen=True)
class Environments:
    context: BuildContext
    builder: Builder

    def of(self, wheels: Mapping[str, Path], hashes: Mapping[str, str]) -> Environment:
        """Both are by file name. Only builds against a framework share packages, so earlier locks see no change."""
        python = self.builder.setup.image.layer(LayerRole.PYTHON).digest
        groups = shared_groups(wheels) if self.builder.setup.target.against else []
        packages: dict[str, Path] = {}
        for group in groups:
            key = [None if group.is_for_every_python else python, sorted(hashes[name] for name in group.filenames)]
            subject = ", ".join(sorted(group.packages))
            unpacked = self._kept(key, subject, partial(self._unpack, subject, {n: wheels[n] for n in group.filenames}))
            packages |= {name: site_packages_in(unpacked) / name for name in group.packages}
        key = [python, sorted(hashes.values()), *([sorted(packages)] if packages else [])]
        folder = self._kept(key, "the build environment", partial(self._make_around, groups, wheels))
        frameworks = {framework.name for framework in self.builder.setup.target.frameworks}
        replaceable = {name for group in groups if group.is_replaceable(frameworks) for name in group.packages}
        return Environment(folder, wheels, packages, {name for each in groups for name in each.filenames}, replaceable)

    def _kept(self, key: Sequence[object], subject: str, make: Callable[[Path], None]) -> Path:
        folder = self.context.settings.cache / FOLDER / digest_of([self.context.runner.revision, *key])[:32]
        return kept_folder(folder, subject, make, FILE_TIME, self.context.progress)

    def _unpack(self, subject: str, wheels: Mapping[str, Path], folder: Path) -> None:
        self.context.progress.say(f"Unpacking {subject}, once for all builds and tests")
        self.builder.make_environment(wheels, folder, mounted=wheels)

    def _make_around(self, groups: list[SharedGroup], wheels: Mapping[str, Path], folder: Path) -> None:
        """Install everything but the groups' packages, and leave an empty folder to mount each of those on."""
        rest = dict(wheels)
        for group in groups:
            copies = self.context.folders.new("files")
            rest |= {name: copy_without(group.packages, wheels[name], copies / name) for name in group.filenames}
        self.builder.make_environment(rest, folder)
        for name in (name for group in groups for name in group.packages):
            (site_packages_in(folder) / name).mkdir(exist_ok=True)
