"""Works out where each library that a binary needs will come from, once the wheel is installed."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from elftools.elf.elffile import ELFFile

from wheelyard.workers.inside import survey
from wheelyard.workers.inside.dependencies import InstalledLibraries, InstalledLibrary
from wheelyard.workers.inside.layout import ORIGIN, Layout

# Our own flags put these in the run path of every binary.
IMAGE_FOLDERS = ("/opt/wheelyard/", "/opt/python/")
# Python keeps its own OpenSSL, SQLite, libffi and others there.
_PYTHON_FOLDER = re.compile(r"/opt/(?:python|wheelyard/\w+_python)/")


@dataclass(frozen=True)
class Links:
    """A binary's dynamic section."""

    needed: list[str]
    soname: str | None
    run_paths: list[str]
    # DT_RUNPATH, and not DT_RPATH, which also serves the libraries that the binary loads.
    is_runpath: bool

    @classmethod
    def of(cls, binary: Path) -> "Links":
        needed, sonames, runpaths = (survey.dynamic_entries(binary, kind) for kind in ("needed", "soname", "runpath"))
        return cls(needed, next(iter(sonames), None), survey.run_paths(binary), bool(runpaths))

    @property
    def relative_paths(self) -> list[str]:
        return list(filter(ORIGIN.match, self.run_paths))


class OwnLibraries:
    """The libraries in the wheel."""

    def __init__(self, layout: Layout, links: dict[Path, Links], system: Collection[str]) -> None:
        self._layout, self._links, self._system = layout, links, system
        self._installed = {layout.installed(binary): binary for binary in links}
        self._by_name: defaultdict[str | None, list[Path]] = defaultdict(list)
        self._by_soname: defaultdict[str | None, list[Path]] = defaultdict(list)
        for binary, each in links.items():
            self._by_name[binary.name].append(binary)
            self._by_soname[each.soname].append(binary)

    def reached(self, binary: Path, library: str) -> Path | None:
        """Return the file that the loader finds with no help from us."""
        if "/" in library:
            return self._installed.get(self._layout.destination(binary, library)) if ORIGIN.match(library) else None
        folders = (self._layout.destination(binary, path) for path in self._links[binary].relative_paths)
        return next(filter(None, (self._installed.get(folder / library) for folder in folders)), None)

    def meant(self, binary: Path, library: str) -> Path | None:
        """Return the file that `binary` needs, even if it has no run path to it or knows it by another name."""
        if found := self.reached(binary, library):
            return found
        candidates = self._candidates(binary, library)
        if len(candidates) > 1 and (linked := self._linked(binary, library)):
            candidates = _copies_of(linked, candidates) or candidates
        if len(candidates) < 2:
            return next(iter(candidates), None)
        layout, inherited = self._layout, self._inherited_folders(binary)

        def distance(candidate: Path) -> tuple[bool, bool, int, int]:
            folder = layout.installed(candidate).parent
            steps = os.path.relpath(folder, layout.installed(binary).parent).split("/")
            crosses = layout.is_in_site_packages(candidate) != layout.is_in_site_packages(binary)
            return folder not in inherited, crosses, steps.count(".."), len(steps) - steps.count(".")

        return min(candidates, key=distance)

    def namesake_outside(self, binary: Path, library: str) -> Path | None:
        """Return the build's file that `binary` needs, if the wheel has only other libraries of that name."""
        if self.reached(binary, library) or not (candidates := self._candidates(binary, library)):
            return None
        linked = self._linked(binary, library)
        return linked if linked and not _copies_of(linked, candidates) else None

    def _candidates(self, binary: Path, library: str) -> list[Path]:
        if library in self._system:
            return []  # a libc.so.6 among a project's test data must not replace the system's
        name = Path(library).name
        return [each for each in self._by_name[name] or self._by_soname[name] if each != binary]

    def _linked(self, binary: Path, library: str) -> Path | None:
        """Return the file in a folder that the project named."""
        named = (path for path in self._links[binary].run_paths if not path.startswith(IMAGE_FOLDERS))
        return _first_file(library, (Path(path) for path in named if path.startswith("/")))

    def _inherited_folders(self, binary: Path) -> set[Path]:
        users = (user for user, links in self._links.items() if binary.name in links.needed and not links.is_runpath)
        return {self._layout.destination(user, path) for user in users for path in self._links[user].relative_paths}


class OutsideLibraries:
    """The libraries that the build has and the wheel lacks. `searched` is where auditwheel looks."""

    def __init__(self, layout: Layout, installed: InstalledLibraries, searched: Sequence[Path]) -> None:
        self._layout, self._installed, self._searched = layout, installed, searched

    def can_be_bundled(self, links: Links, library: str) -> bool:
        absolute = (Path(path) for path in links.run_paths if path.startswith("/"))
        return _first_file(library, [*absolute, *self._searched]) is not None

    def run_paths_to_bundle_from(self, links: Links, libraries: Collection[str]) -> list[str]:
        """setuptools puts Python's folder first, but the linker took `libraries` from elsewhere if they are there."""
        pythons = list(filter(_PYTHON_FOLDER.match, links.run_paths))
        others = [path for path in links.run_paths if path not in pythons]
        hides = any(_first_file(each, map(Path, pythons)) and _first_file(each, self._searched) for each in libraries)
        return others if hides else others + pythons

    def is_in_image(self, links: Links, library: str) -> bool:
        folders = (Path(path) for path in links.run_paths if path.startswith(IMAGE_FOLDERS))
        return _first_file(library, folders) is not None

    def is_made_by_the_build(self, links: Links, library: str) -> bool:
        given = (*IMAGE_FOLDERS, f"{self._layout.prefix}/")
        folders = (Path(path) for path in links.run_paths if path.startswith("/") and not path.startswith(given))
        return _first_file(library, folders) is not None

    def of_a_requirement(self, binary: Path, links: Links, library: str) -> InstalledLibrary | None:
        """Return the Python requirement's file that `binary` needs, unless auditwheel is to find and bundle one."""
        if not (candidates := self._installed.named(name := Path(library).name)):
            return None
        paths = [os.path.dirname(library)] if "/" in library else links.run_paths  # noqa: PTH120
        reached = _first_file(name, (self._layout.destination(binary, path) for path in paths))
        searched = _first_file(name, self._searched)
        if not reached:
            # The package imports its dependency first, which loads the library.
            return None if searched else candidates[0]
        # Naming a dependency's folder in LD_LIBRARY_PATH is how a recipe asks for a copy.
        return next((each for each in candidates if each.path == reached != searched), None)


def _copies_of(library: Path, candidates: Iterable[Path]) -> list[Path]:
    """Compare only code and data, since installing a library often strips it or rewrites its run path."""

    def code(binary: Path) -> list[bytes]:
        with binary.open("rb") as file:
            return [each.data() for each in ELFFile(file).iter_sections() if each.name in (".text", ".rodata", ".data")]

    wanted = code(library)
    return [candidate for candidate in filter(survey.is_readable, candidates) if code(candidate) == wanted]


def _first_file(name: str, folders: Iterable[Path]) -> Path | None:
    return next((file.resolve() for folder in folders if (file := folder / name).is_file()), None)
