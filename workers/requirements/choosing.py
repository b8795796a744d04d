"""Chooses, among a project's files on the indexes, the one to install for each version."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from wheelyard.recipes.requirements import Search
from wheelyard.workers.platforms.interpreter import Interpreter
from wheelyard.workers.sources.index import IndexFile


def installable(files: Iterable[IndexFile], name: str, interpreter: Interpreter, search: Search) -> list[IndexFile]:
    return [
        file
        for file in files
        if search.accepts(name, is_wheel=bool(file.tags))
        and (not file.tags or interpreter.rank(file.tags) is not None)
        and interpreter.satisfies(file.requires_python)
    ]


def matching(files: Sequence[IndexFile], specifier: SpecifierSet, search: Search) -> list[IndexFile]:
    """As PEP 592 says, a yanked file is only for a pinned version, and only if no other file fits."""
    is_pinned = any(clause.operator in ("==", "===") and not clause.version.endswith("*") for clause in specifier)
    for pool in ([file for file in files if not file.yanked], files if is_pinned else ()):
        if versions := set(specifier.filter({file.version for file in pool}, search.prereleases or None)):
            return [file for file in pool if file.version in versions]
    return []


def best_of_each_version(files: Iterable[IndexFile], interpreter: Interpreter, late: set[Version]) -> list[IndexFile]:
    """Return the most preferred first. A version in `late` comes after the others if it has to be built."""
    by_version: defaultdict[Version, list[IndexFile]] = defaultdict(list)
    for file in files:
        by_version[file.version].append(file)
    best = []
    for choices in by_version.values():
        ranked = {file: rank for file in choices if (rank := interpreter.rank(file.tags)) is not None}
        if ranked:
            best.append(max(ranked, key=lambda file: (-ranked[file], file.build, file.filename)))
        else:
            best.append(min(choices, key=lambda file: file.filename))
    return sorted(best, key=lambda file: (bool(file.tags) or file.version not in late, file.version), reverse=True)


def versions_to_build_last(files: Iterable[IndexFile], name: str, search: Search) -> set[Version]:
    """A version that has wheels, but none for the target, is probably native code. So an older wheel is better."""
    if not search.accepts(name, is_wheel=True):
        return set()
    return {file.version for file in files if search.prefers_wheels or (file.tags and not file.yanked)}
