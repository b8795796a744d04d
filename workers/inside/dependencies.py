"""Finds the shared libraries of the build's Python requirements, and tells which of them a wheel's users will have."""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import Distribution, distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name


@dataclass(frozen=True)
class InstalledLibrary:
    path: Path
    distribution: str
    # Whether installing the wheel installs this distribution too.
    is_dependency: bool


class InstalledLibraries:
    def __init__(self, site_packages: Path, dist_info: Path) -> None:
        self._site_packages = site_packages
        self._wheel = Distribution.at(dist_info)

    def named(self, name: str) -> list[InstalledLibrary]:
        """Return the files of that name, those of dependencies first."""
        found = [
            InstalledLibrary(path, owner, owner in self._dependencies) for owner, path in self._files.get(name, ())
        ]
        return sorted(found, key=lambda each: (not each.is_dependency, each.path))

    def of(self, distributions: Collection[str]) -> dict[str, InstalledLibrary]:
        """Return these distributions' libraries, by file name."""
        names = sorted(name for name in (self._files if distributions else ()) if name.startswith("lib"))
        return {name: each for name in names for each in self.named(name)[::-1] if each.distribution in distributions}

    @cached_property
    def _installed(self) -> dict[str, Distribution]:
        found = distributions(path=[str(self._site_packages)])
        return {canonicalize_name(each.name): each for each in found if "Name" in each.metadata}

    @cached_property
    def _files(self) -> dict[str, list[tuple[str, Path]]]:
        files: dict[str, list[tuple[str, Path]]] = {}
        for owner, distribution in self._installed.items():
            for file in distribution.files or ():
                if ".so" in file.name:
                    files.setdefault(file.name, []).append((owner, Path(os.path.realpath(self._site_packages / file))))
        return files

    @cached_property
    def _dependencies(self) -> set[str]:
        seen: set[tuple[str, str]] = set()
        waiting = list(self._required_by(self._wheel, extra=""))
        while waiting:
            name, extra = wanted = waiting.pop()
            if wanted not in seen and name in self._installed:
                seen.add(wanted)
                waiting += self._required_by(self._installed[name], extra)
        return {name for name, _ in seen}

    def _required_by(self, distribution: Distribution, extra: str) -> Iterator[tuple[str, str]]:
        python = self._site_packages.parent.name.removeprefix("python").removesuffix("t")
        environment = {"extra": extra, "python_version": python, "python_full_version": f"{python}.0"}
        for text in distribution.requires or ():
            try:
                requirement = Requirement(text)
                applies = not requirement.marker or requirement.marker.evaluate(environment)
            except ValueError:
                continue  # the test step reports it
            if applies:
                yield from ((canonicalize_name(requirement.name), each) for each in ("", *requirement.extras))
