"""Checks of the files in a wheel."""

import re
from collections import defaultdict
from collections.abc import Iterator

from wheelyard.core.errors import list_choices
from wheelyard.core.records import Finding
from wheelyard.workers.inspection.facts import BuildFacts
from wheelyard.workers.inspection.survey import Binary

_PYTHON_FOLDER = re.compile(r"python[23]\.[0-9]+t?(?=/site-packages)")


def lfs_pointers(facts: BuildFacts) -> Iterator[Finding]:
    for wheel in facts.wheels:
        if wheel.lfs_pointers:
            yield Finding.error(
                "lfs-pointer",
                f"{list_choices(wheel.lfs_pointers)}: a Git LFS pointer, and not the file that it stands for. For "
                "a git source, the fetch step's log says why it was not fetched. Or name the real file under "
                "[[downloads]], with its path in the source; the pointer's oid is its SHA-256.",
            )


def executable_stacks(facts: BuildFacts) -> Iterator[Finding]:
    for wheel in facts.wheels:
        if paths := [binary.path for binary in wheel.binaries if binary.executable_stack]:
            yield Finding.error(
                "executable-stack",
                f"{list_choices(paths)} asks for an executable stack, so glibc 2.41 and later refuse to load it. "
                'Link it with -Wl,-z,noexecstack, as in ldflags = ["-Wl,-z,noexecstack"].',
            )


def run_paths(facts: BuildFacts) -> Iterator[Finding]:
    for binary in (binary for wheel in facts.wheels for binary in wheel.binaries):
        if outside := [path for path in binary.run_paths if not path.startswith(("$ORIGIN", "${ORIGIN}"))]:
            yield Finding.error(
                "run-path",
                f"{binary.path} looks for libraries in {list_choices(outside)}, and the repair could not remove that. "
                "Link it with no run path, or with one that starts with $ORIGIN.",
            )


def run_paths_for_one_python(facts: BuildFacts) -> Iterator[Finding]:
    for wheel in (wheel for wheel in facts.wheels if wheel.filename.split("-")[-2] in ("none", "abi3")):
        for binary in wheel.binaries:
            pythons = {found[0] for path in binary.run_paths if (found := _PYTHON_FOLDER.search(path))}
            if len(pythons) == 1:
                yield Finding.warning(
                    "run-path-for-one-python",
                    f"{binary.path} finds its libraries under lib/{pythons.pop()}, but the wheel's tags allow other "
                    "Pythons too. Install those libraries in the environment's lib folder, or the program in the "
                    "package with an entry point that runs it.",
                )


def fast_math(facts: BuildFacts) -> Iterator[Finding]:
    for wheel in facts.wheels:
        if paths := [binary.path for binary in wheel.binaries if binary.fast_math]:
            yield Finding.warning(
                "fast-math",
                f"{list_choices(paths)} was linked with -ffast-math, so loading it changes the arithmetic of the "
                "whole process. Leave that flag out of the link, or build with GCC 13 or newer.",
            )


def duplicate_libraries(facts: BuildFacts) -> Iterator[Finding]:
    for wheel in facts.wheels:
        copies: defaultdict[str, list[str]] = defaultdict(list)
        for binary in wheel.binaries:
            if binary.soname and binary.path not in wheel.bundled:
                copies[binary.sha256].append(binary.path)
        for paths in copies.values():
            if len(paths) > 1:
                yield Finding.warning(
                    "duplicate-libraries",
                    f"{list_choices(paths)} are copies of one library, since a wheel cannot hold symbolic links. They "
                    "waste space, and can be loaded twice with separate state. Install only the file that has the "
                    "soname.",
                )


def framework_copies(facts: BuildFacts) -> Iterator[Finding]:
    for wheel in facts.wheels:
        if copies := wheel.framework_copies:
            yield Finding.error(
                "framework-library-copied",
                f"The build copied {list_choices(copies)} from {list_choices(sorted(set(copies.values())))} into the "
                "wheel. A second copy has its own tables of operators and its own memory. Link to the library, and "
                "leave it out of the package.",
            )


def bundled_libraries(facts: BuildFacts) -> Iterator[Finding]:
    for wheel in facts.wheels:
        if bundled := [_describe_copy(each) for each in wheel.binaries if each.path in wheel.bundled]:
            yield Finding.info("libraries-bundled", f"Copied into the wheel: {', '.join(bundled)}.")
        if left_out := sorted({*facts.left_out(wheel), *wheel.from_dependencies}):
            sources = {name: f"from {owner}" for name, owner in wheel.from_dependencies.items()}
            sources |= facts.library_sources
            listed = ", ".join(f"{name} ({sources[name]})" if name in sources else name for name in left_out)
            yield Finding.info("libraries-left-out", f"Left out, for the user or a dependency to supply: {listed}.")


def _describe_copy(library: Binary) -> str:
    outside = ", for the files outside site-packages" if ".data/data/" in library.path else ""
    return f"{library.name} ({library.size / 1e6:.1f} MB{outside})"
