"""Finds the file that an sdist forgot, in the log of a build from that sdist."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from wheelyard.core.files import walk_folders
from wheelyard.core.records import Diagnosis
from wheelyard.workers.runtime.failure import Omissions
from wheelyard.workers.runtime.paths import PROJECT

CAUSE = "missing-from-sdist"

_SAYS_MISSING = re.compile(
    r"no such file|not found|does(?: not|n't) (?:exist|match|appear to contain)|(?:can ?not|could(?: not|n't)|"
    r"unable to|failed to) (?:find|open|read|load)|not an existing|no module named|no rule to make|missing",
    re.IGNORECASE,
)
_NOT_AN_ERROR = re.compile(r"\s*(?:warning|checking|-- )", re.IGNORECASE)
_MODULE = re.compile(r"No module named '?([\w.]+)|not found for module `(\w+)`")
_PATH = re.compile(r"[\w@+./-]+")
# CMake and cargo name the file on a line after their complaint.
_LINES_AFTER = 2
_LONGEST_LINE = 1000
_HOW_TO_ADD = {
    "setuptools": "Add the line `{manifest}` to MANIFEST.in.",
    "scikit_build_core": 'Add "{pattern}" to `sdist.include` under [tool.scikit-build] in pyproject.toml.',
    "mesonpy": "Commit it, and remove any `export-ignore` that .gitattributes has for it.",
    "maturin": 'Add {{ path = "{pattern}", format = "sdist" }} to `include` under [tool.maturin] in pyproject.toml.',
    "hatchling": 'Add "{pattern}" to `include` under [tool.hatch.build.targets.sdist] in pyproject.toml.',
    "flit_core": 'Add "{path}" to `include` under [tool.flit.sdist] in pyproject.toml.',
    "poetry": 'Add {{ path = "{pattern}", format = "sdist" }} to `include` under [tool.poetry] in pyproject.toml.',
    "pdm": 'Add "{path}" to `source-includes` under [tool.pdm.build] in pyproject.toml.',
}


def paths_in(tree: Path) -> frozenset[str]:
    """Return the paths of a tree's files, and those of its folders, which end with a slash."""
    paths = (
        os.path.relpath(Path(folder, name), tree) + ending
        for folder, folders, files in walk_folders(tree)
        for names, ending in ((folders, "/"), (files, ""))
        for name in names
    )
    return frozenset(path for path in paths if ".git" not in path.split("/"))


def find_forgotten_file(omissions: Omissions, lines: Iterable[str], first_number: int) -> Diagnosis | None:
    """Return the first complaint about a path that the sdist lacks."""
    by_name: dict[str, list[str]] = {}
    for path in sorted(omissions.paths, key=lambda path: (len(path), path)):
        by_name.setdefault(posixpath.basename(path.rstrip("/")), []).append(path)
    complaint, complaint_number = "", 0
    for number, line in enumerate((line[:_LONGEST_LINE] for line in lines), first_number):
        if _SAYS_MISSING.search(line) and not _NOT_AN_ERROR.match(line):
            complaint, complaint_number = line.strip(), number
        if complaint and number <= complaint_number + _LINES_AFTER:
            for name in _names_in(line):
                candidates = by_name.get(posixpath.basename(name), ())
                if path := next((each for each in candidates if _can_mean(name, each)), ""):
                    fix = _how_to_add(omissions, path)
                    return Diagnosis(cause=CAUSE, subject=path, line=complaint_number, fix=fix, error=complaint)
    return None


def _how_to_add(omissions: Omissions, subject: str) -> str:
    path = posixpath.relpath(subject, omissions.package_dir)
    said = f"The source has {subject}, and the sdist that the wheels are built from does not."
    if path.startswith("../"):
        return f"{said} An sdist holds only what is in {omissions.package_dir}, so move it there."
    is_folder = subject.endswith("/")
    words = {"path": path, "pattern": f"{path}/**/*" if is_folder else path}
    advice = _HOW_TO_ADD.get(re.split(r"[.:]", omissions.backend)[0], "Have the project's backend include it.")
    return f"{said} {advice.format(**words, manifest=f'graft {path}' if is_folder else f'include {path}')}"


def _names_in(line: str) -> Iterator[str]:
    modules = ((found[1] or found[2]).replace(".", "/") for found in _MODULE.finditer(line))
    as_files = (f"{module}{ending}" for module in modules for ending in ("", ".py", ".rs"))
    # A plain word is a name only in quotes: "test" or "docs" in a sentence is no path.
    paths = (
        found[0].rstrip(".")
        for found in _PATH.finditer(line)
        if re.search(r"[./]\w", found[0]) or line[max(found.start() - 1, 0)] in "'\"`"
    )
    return (re.sub(r"^(?:\.\./)+", "", posixpath.normpath(name)) for name in chain(as_files, paths))


def _can_mean(name: str, path: str) -> bool:
    """A relative name is from some folder of the source. An absolute one must be in the source."""
    path = path.rstrip("/")
    return name == f"{PROJECT}/{path}" or f"/{path}".endswith(f"/{name}")
