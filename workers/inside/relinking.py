"""Makes each binary of a wheel find its libraries once it is installed, and records what that changed."""

import re
import subprocess
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from wheelyard.workers.inside import retag, survey, wheelzip
from wheelyard.workers.inside.auditing import Auditwheel, system_libraries
from wheelyard.workers.inside.bundling import bundle
from wheelyard.workers.inside.changes import Change, ChangeKind
from wheelyard.workers.inside.dependencies import InstalledLibraries, InstalledLibrary
from wheelyard.workers.inside.layout import ORIGIN, Layout
from wheelyard.workers.inside.lookup import Links, OwnLibraries, RequirementLibraries

_ENVIRONMENT = Path("/env")
# No user has these, so removing a run path to one is not worth a finding.
_BUILD_FOLDERS = re.compile(r"/(?:opt/wheelyard|opt/python|project|env|tmp)(?:/|$)")
_LIBPYTHON = re.compile(r"libpython[0-9]")


def relink(wheel: Path, folder: Path, name: str, auditwheel: Auditwheel, scratch: Path) -> tuple[str, dict[str, Any]]:
    """Repair `folder`, which is `wheel` unpacked. Return its name with the manylinux tag, and facts for the survey."""
    moved = [str(path.relative_to(folder)) for path in retag.library_folders(folder)]
    retag.make_platform_specific(folder, name)
    linker = _Linker(Layout(folder, next(_ENVIRONMENT.glob("lib/python*/site-packages"))), auditwheel)
    name = linker.link(name, scratch)
    changes = [*(Change(kind=ChangeKind.FILES_MOVED, path=path, detail="") for path in moved), *linker.changes]
    owners = {library: found.distribution for library, found in linker.from_dependencies.items()}
    return name, {"changes": changes, "from_dependencies": owners}


class _Linker:
    def __init__(self, layout: Layout, auditwheel: Auditwheel) -> None:
        self.changes: list[Change] = []
        self.from_dependencies: dict[str, InstalledLibrary] = {}
        self._layout, self._auditwheel, self._system = layout, auditwheel, system_libraries()
        self._built = _links_in(layout.folder)
        self._meant: dict[tuple[Path, str], Path] = {}
        # Libraries that only a build requirement has.
        self._undeclared: dict[str, str] = {}

    def link(self, name: str, scratch: Path) -> str:
        supplied = sorted(set(self._supplied_libraries()))
        try:
            name = bundle(self._layout, list(self._built), name, supplied, self._auditwheel, scratch)
        except SystemExit:
            for library, owner in self._undeclared.items():
                print(f'"{library}" belongs to the build requirement {owner}, which the wheel does not depend on')
            raise
        found = _links_in(self._layout.folder)
        # auditwheel drops the run paths that leave its view of the wheel, and turns each RUNPATH into an RPATH.
        wanted = {
            binary: Links(now.needed, now.soname, built.relative_paths, built.is_runpath)
            for binary, now in found.items()
            for built in [self._built.get(binary, now)]
        }
        own = OwnLibraries(self._layout, wanted, self._system)
        for binary, links in wanted.items():
            self._connect(binary, links, found[binary], own)
        for binary, built in self._built.items():
            self._note_losses(binary, built, found[binary])
        return name

    def _supplied_libraries(self) -> Iterator[str]:
        """Yield the needed libraries that the wheel or one of its dependencies has."""
        layout = self._layout
        own = OwnLibraries(layout, self._built, self._system)
        installed = InstalledLibraries(layout.site_packages, wheelzip.dist_info(layout.folder))
        requirements = RequirementLibraries(layout, installed, self._auditwheel.searched_folders())
        for binary, links in self._built.items():
            for library in links.needed:
                if namesake := own.namesake_outside(binary, library):
                    # Libraries are kept from auditwheel by name, so this one gets a name of its own: its path.
                    _replace_needed(binary, library, str(namesake))
                elif file := own.meant(binary, library):
                    self._meant[binary, library] = file
                    yield library
                elif library not in self._system and (found := requirements.meant(binary, links, library)):
                    if found.is_dependency:
                        self.from_dependencies[library] = found
                        yield library
                    else:
                        self._undeclared[library] = found.distribution

    def _connect(self, binary: Path, wanted: Links, found: Links, own: OwnLibraries) -> None:
        layout, paths = self._layout, list(wanted.run_paths)
        reached = {layout.destination(binary, path) for path in paths}
        for library in wanted.needed:
            if own.reached(binary, library):
                continue
            if (target := self._target(binary, library, own)) is None:
                places = (place for glob, place in self._auditwheel.excluded.items() if fnmatchcase(library, glob))
                paths += [layout.run_path(binary, layout.site_packages / place) for place in places if place]
                continue
            if ORIGIN.match(library) and layout.destination(binary, library) == target:
                continue
            if target.name != library:
                _replace_needed(binary, library, target.name)
                self._note(ChangeKind.LIBRARY_RENAMED, binary, f"{target.name} for {library}")
            if target.parent not in reached:
                reached.add(target.parent)
                paths.append(layout.run_path(binary, target.parent))
                if binary in self._built and library in self._built[binary].needed:
                    self._note(ChangeKind.RUN_PATH_ADDED, binary, paths[-1])
        if paths != found.run_paths or (paths and wanted.is_runpath != found.is_runpath):
            _set_run_paths(binary, paths, as_runpath=wanted.is_runpath)

    def _target(self, binary: Path, library: str, own: OwnLibraries) -> Path | None:
        """Return where the library will be installed, if the wheel or a dependency has it."""
        if file := self._meant.get((binary, library)) or own.meant(binary, library):
            return self._layout.installed(file)
        return self.from_dependencies[library].path if library in self.from_dependencies else None

    def _note_losses(self, binary: Path, built: Links, found: Links) -> None:
        for path in dict.fromkeys(built.run_paths):
            if not ORIGIN.match(path) and not _BUILD_FOLDERS.match(path):
                self._note(ChangeKind.RUN_PATH_REMOVED, binary, path)
        for library in built.needed:
            if _LIBPYTHON.match(library) and not any(map(_LIBPYTHON.match, found.needed)):
                is_program = survey.is_program(binary)
                kind = ChangeKind.PROGRAM_LOST_LIBPYTHON if is_program else ChangeKind.LIBPYTHON_UNLINKED
                self._note(kind, binary, library)

    def _note(self, kind: ChangeKind, binary: Path, detail: str) -> None:
        self.changes.append(Change(kind=kind, path=self._layout.member(binary), detail=detail))


def _links_in(folder: Path) -> dict[Path, Links]:
    binaries = survey.binaries_in(folder)
    return {binary: Links.of(binary) for binary in binaries if not survey.has_only_debug_information(binary)}


def _replace_needed(binary: Path, library: str, replacement: str) -> None:
    subprocess.run(["patchelf", "--replace-needed", library, replacement, binary], check=True)


def _set_run_paths(binary: Path, paths: list[str], *, as_runpath: bool) -> None:
    tag = [] if as_runpath else ["--force-rpath"]
    # Set the path first: --remove-rpath alone would leave the old text in the file.
    subprocess.run(["patchelf", *tag, "--set-rpath", ":".join(dict.fromkeys(paths)), binary], check=True)
    if not paths:
        subprocess.run(["patchelf", "--remove-rpath", binary], check=True)
