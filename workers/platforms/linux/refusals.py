"""Turns the output of a failed repair into its cause, and what to write."""

import re

from wheelyard.workers.platforms.interface import RepairRefusal

_NOT_FOUND = re.compile(r'required library "(.{1,200}?)" could not be located')
# As `inside/obstacles.py` prints them.
_OBSTACLE = re.compile(
    r'^Obstacle: "(?P<file>.{1,300}?)" (?:needs glibc (?P<glibc>[0-9.]{1,10})|cannot be edited|is (?P<damaged>damaged)'
    r'|needs "(?P<library>.{1,200}?)", which (?:belongs to the build requirement (?P<owner>\S{1,200}))?)',
    re.MULTILINE,
)
_HOW_TO_BUNDLE = "Name that library's folder in env.LD_LIBRARY_PATH, to have it bundled."


def refusal_in(output: str) -> RepairRefusal | None:
    if found := _OBSTACLE.search(output):
        return _of_one_file(**found.groupdict())
    if found := _NOT_FOUND.search(output):
        return RepairRefusal.missing_library(found[1], _HOW_TO_BUNDLE)
    if "too-recent versioned symbols" in output:
        return RepairRefusal(
            "it, or a library to bundle, needs a newer glibc or libstdc++ than the tag allows",
            "The log above lists the symbols. With glibc = 2.17, choose 2.28. For the project's own C++ code, add "
            "-static-libstdc++ to ldflags. Build a prebuilt library from a source named under [[downloads]].",
        )
    if "unsupported ISA extensions" in output:
        return RepairRefusal(
            "one of its binaries is marked as needing more than the first x86-64 processors have",
            "The log above names the file. Link it without -mneeded and -z x86-64-v2, -v3 or -v4. If the project loads "
            "it only on a processor that fits, add its path to repair.ignore in the recipe.",
        )
    return None


def _of_one_file(
    file: str, glibc: str | None, damaged: str | None, library: str | None, owner: str | None
) -> RepairRefusal:
    ignore = f'add repair.ignore = ["{file}"] to the recipe'
    if_data = f"If {file} is only data, such as a test sample, {ignore}."
    if glibc:
        advice = "With glibc = 2.17, choose 2.28. Build a prebuilt library from a source named under [[downloads]]."
        return RepairRefusal(f"{file} needs glibc {glibc}, a newer glibc than the tag allows", f"{advice} {if_data}")
    if damaged:
        return RepairRefusal(f"{file} is a damaged ELF file", f"Check how the build makes or copies it. {if_data}")
    if not library:
        return RepairRefusal(
            f"patchelf cannot edit {file}, as happens when a file has lost its section headers",
            f"Do not pack it or run sstrip on it during the build. If it works as it is, {ignore}.",
        )
    if owner:
        return RepairRefusal(
            f"it needs {library}, which belongs to {owner}, and the wheel does not depend on that package",
            f"Add {owner} to the project's dependencies, or name the library's folder in env.LD_LIBRARY_PATH to have "
            f'it bundled. If users install the package themselves, add repair.exclude = ["{library}"] and '
            f'test.requires = ["{owner}"] to the recipe.',
        )
    missing = RepairRefusal.missing_library(library, _HOW_TO_BUNDLE)
    return RepairRefusal(missing.reason, f"{missing.hint} {if_data}")
