"""Makes each binary of a wheel find its libraries once it is installed, and records what that changed."""

import filecmp
import re
import subprocess
import sys
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import filterfalse
from pathlib import Path
from typing import Any

from wheelyard.workers.inside import obstacles, retag, survey, wheelzip
from wheelyard.workers.inside.auditing import Auditwheel, system_libraries
from wheelyard.workers.inside.bundling import bundle
from wheelyard.workers.inside.changes import Change, ChangeKind
from wheelyard.workers.inside.dependencies import InstalledLibraries, InstalledLibrary
from wheelyard.workers.inside.fixed_addresses import disguised_as_movable
from wheelyard.workers.inside.layout import ORIGIN, Layout
from wheelyard.workers.inside.lookup import IMAGE_FOLDERS, Links, OutsideLibraries, OwnLibraries

_ENVIRONMENT = Path("/env")
_LIBPYTHON = re.compile(r"libpython[0-9]")


def relink(
    wheel: Path,
    folder: Path,
    name: str,
    auditwheel: Auditwheel,
    is_ignored: Callable[[Path], bool],
    scratch: Path,
    frameworks: Collection[str],
) -> tuple[str, dict[str, Any]]:
    """Repair `folder`, which is `wheel` unpacked. Return its name with the manylinux tag, and facts for the survey."""
    moved = [str(path.relative_to(folder)) for path in retag.library_folders(folder)]
    retag.make_platform_specific(folder, name)
    linker = _Linker(
        Layout(folder, next(_ENVIRONMENT.glob("lib/python*/site-packages"))), auditwheel, is_ignored, frameworks
    )
    name = linker.link(name, scratch)
    changes = [*(Change(kind=ChangeKind.FILES_MOVED, path=path, detail="") for path in moved), *linker.changes]
    owners = {library: found.distribution for library, found in linker.from_dependencies.items()}
    return name, {"changes": changes, "from_dependencies": owners, "framework_copies": linker.framework_copies}


class _Linker:
    def __init__(
        self, layout: Layout, auditwheel: Auditwheel, is_ignored: Callable[[Path], bool], frameworks: Collection[str]
    ) -> None:
        self.changes: list[Change] = []
        self.from_dependencies: dict[str, InstalledLibrary] = {}
        self._layout, self._auditwheel, self._system = layout, auditwheel, system_libraries()
        binaries = survey.binaries_in(layout.folder)
        built = filterfalse(survey.has_only_debug_information, filterfalse(is_ignored, binaries))
        self._built = {binary: Links.of(binary) for binary in built}
        # These may be unreadable, but others may need them.
        self._ignored = {binary: Links([], None, [], False) for binary in filter(is_ignored, binaries)}
        self._meant: dict[tuple[Path, str], Path] = {}
        self._missing: list[str] = []
        self._installed = InstalledLibraries(layout.site_packages, wheelzip.dist_info(layout.folder))
        self._of_frameworks = self._installed.of(frameworks)
        self.framework_copies = {
            layout.member(binary): original.distribution
            for binary in self._built
            if (original := self._of_frameworks.get(binary.name)) and filecmp.cmp(binary, original.path, shallow=False)
        }

    def link(self, name: str, scratch: Path) -> str:
        with disguised_as_movable(self._built):
            return self._link(name, scratch)

    def _link(self, name: str, scratch: Path) -> str:
        outside = OutsideLibraries(self._layout, self._installed, self._auditwheel.searched_folders())
        supplied = sorted(set(self._supplied_libraries(outside)))
        for binary, links in self._built.items():
            others = set(links.needed).difference(self._system, supplied)
            if others and (paths := outside.run_paths_to_bundle_from(links, others)) != links.run_paths:
                self._set_run_paths(binary, paths, links.is_runpath)
        try:
            name, bundled = bundle(self._layout, list(self._built), name, supplied, self._auditwheel, scratch)
        except SystemExit:
            print(*self._obstacles(), sep="\n", flush=True)
            raise
        # auditwheel drops the run paths that leave its view of the wheel, and turns each RUNPATH into an RPATH.
        found = {binary: Links.of(binary) for binary in (*self._built, *bundled)}
        wanted = {binary: replace(found[binary], run_paths=found[binary].relative_paths) for binary in bundled}
        for binary, built in self._built.items():
            kept = list(self._kept_run_paths(binary, built))
            wanted[binary] = replace(found[binary], run_paths=kept, is_runpath=built.is_runpath)
            self._note_lost_libpython(binary, built, found[binary])
        own = OwnLibraries(self._layout, wanted | self._ignored, self._system)
        for binary, links in wanted.items():
            self._connect(binary, links, found[binary], own)
        return name

    def _supplied_libraries(self, outside: OutsideLibraries) -> Iterator[str]:
        """Yield the needed libraries that the wheel or one of its dependencies has, and all those of its frameworks."""
        layout = self._layout
        own = OwnLibraries(layout, self._built | self._ignored, self._system)
        for binary, links in self._built.items():
            for library in links.needed:
                file = own.meant(binary, library)
                if file in self._ignored and not own.reached(binary, library) and outside.is_in_image(links, library):
                    continue  # a sample that only has its name
                if namesake := own.namesake_outside(binary, library):
                    # Libraries are kept from auditwheel by name, so this one gets a name of its own: its path.
                    self._patch(binary, "--replace-needed", library, str(namesake))
                elif file:
                    self._meant[binary, library] = file
                    yield library
                elif (
                    library in self._system
                    or _LIBPYTHON.match(library)
                    or (library in self._of_frameworks and not outside.is_made_by_the_build(links, library))
                ):
                    continue
                elif (found := outside.of_a_requirement(binary, links, library)) and found.is_dependency:
                    self.from_dependencies[library] = found
                    yield library
                elif not (self._auditwheel.excludes(library) or outside.can_be_bundled(links, library)):
                    owner = found.distribution if found else None
                    self._missing.append(obstacles.missing_library(layout.member(binary), library, owner))
                else:
                    self._of_frameworks.pop(library, None)  # the project has a library of the same name
        # A library that gets bundled may need them too.
        yield from self._of_frameworks

    def _obstacles(self) -> Iterator[str]:
        yield from self._missing
        for binary in self._built:
            yield from obstacles.newer_glibc(self._layout.member(binary), binary, self._auditwheel.policy)

    def _kept_run_paths(self, binary: Path, built: Links) -> Iterator[str]:
        for path in dict.fromkeys(built.run_paths):
            if ORIGIN.match(path):
                yield path
            elif Path(path).is_relative_to(self._layout.prefix):
                yield (relative := self._layout.run_path(binary, self._layout.destination(binary, path)))
                self._note(ChangeKind.RUN_PATH_MADE_RELATIVE, binary, f"{relative} for {path}")
            elif not path.startswith(IMAGE_FOLDERS):
                self._note(ChangeKind.RUN_PATH_REMOVED, binary, path)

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
                self._patch(binary, "--replace-needed", library, target.name)
                self._note(ChangeKind.LIBRARY_RENAMED, binary, f"{target.name} for {library}")
            if target.parent not in reached:
                reached.add(target.parent)
                paths.append(layout.run_path(binary, target.parent))
                if binary in self._built and library in self._built[binary].needed:
                    self._note(ChangeKind.RUN_PATH_ADDED, binary, paths[-1])
        if paths != found.run_paths or (paths and wanted.is_runpath != found.is_runpath):
            self._set_run_paths(binary, paths, wanted.is_runpath)

    def _set_run_paths(self, binary: Path, paths: list[str], is_runpath: bool) -> None:
        # Set the path first: --remove-rpath alone would leave the old text in the file.
        self._patch(binary, *([] if is_runpath else ["--force-rpath"]), "--set-rpath", ":".join(dict.fromkeys(paths)))
        if not paths:
            self._patch(binary, "--remove-rpath")

    def _target(self, binary: Path, library: str, own: OwnLibraries) -> Path | None:
        """Return where the library will be installed, if the wheel or a dependency has it."""
        if file := self._meant.get((binary, library)) or own.meant(binary, library):
            return self._layout.installed(file)
        if library in self._of_frameworks and library not in self._system:
            self.from_dependencies.setdefault(library, self._of_frameworks[library])
        return self.from_dependencies[library].path if library in self.from_dependencies else None

    def _note_lost_libpython(self, binary: Path, built: Links, found: Links) -> None:
        for library in built.needed:
            if _LIBPYTHON.match(library) and not any(map(_LIBPYTHON.match, found.needed)):
                is_program = survey.is_program(binary)
                kind = ChangeKind.PROGRAM_LOST_LIBPYTHON if is_program else ChangeKind.LIBPYTHON_UNLINKED
                self._note(kind, binary, library)

    def _note(self, kind: ChangeKind, binary: Path, detail: str) -> None:
        self.changes.append(Change(kind=kind, path=self._layout.member(binary), detail=detail))

    def _patch(self, binary: Path, *options: str) -> None:
        if subprocess.run(["patchelf", *options, binary]).returncode:
            sys.exit(obstacles.not_editable(self._layout.member(binary)))
