"""Reads a source tree's build configuration. Symlinks that point outside the tree are never followed."""

import os
import posixpath
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wheelyard.core.errors import InputError, list_choices
from wheelyard.core.files import is_inside
from wheelyard.core.limits import LARGEST_TEXT_FILE
from wheelyard.recipes.plans import Plan
from wheelyard.recipes.reading import parse_toml

_BUILD_FILES = ("pyproject.toml", "setup.py")


@dataclass(frozen=True)
class BuildSystem:
    """The defaults are PEP 517's, for a project that has only a setup.py."""

    requires: tuple[str, ...] = ("setuptools>=40.8.0", "wheel")
    backend: str = "setuptools.build_meta:__legacy__"
    backend_path: tuple[str, ...] = ()


def read_build_system(tree: Path, plan: Plan) -> BuildSystem:
    """Read [build-system].

    With [cmake] or `command`, only its requirements are used, since those builds often end by running pip or setup.py.
    """
    folder = tree / plan.package_dir
    names = _BUILD_FILES if plan.uses_backend else ("CMakeLists.txt",) if plan.cmake else ()
    may_be_generated = plan.before_build is not None or not names
    if not (
        is_inside(tree, folder)
        and folder.is_dir()
        and (may_be_generated or any((folder / name).exists() for name in names))
    ):
        raise _nothing_to_build(tree, plan.package_dir, names)
    table = read_toml(tree, f"{plan.package_dir}/pyproject.toml").get("build-system")
    if table is None:
        return BuildSystem()
    if isinstance(table, dict):
        requires, paths = table.get("requires"), table.get("backend-path", [])
        backend = table.get("build-backend", BuildSystem.backend)
        if _is_text_list(requires) and _is_text_list(paths) and isinstance(backend, str):
            return BuildSystem(tuple(table["requires"]), backend, tuple(paths))
    raise InputError(
        "bad-pyproject",
        "[build-system] in pyproject.toml is malformed.",
        "It needs `requires`, a list of strings; `build-backend` is a string and `backend-path` a list.",
    )


def _nothing_to_build(tree: Path, package_dir: str, names: tuple[str, ...]) -> InputError:
    found = (path for depth in ("", "*/", "*/*/") for name in names for path in tree.glob(depth + name))
    elsewhere = sorted({str(path.parent.relative_to(tree)) for path in found if is_inside(tree, path)})
    where = "The source" if package_dir == "." else f"The folder {package_dir!r} of the source"
    hint = (
        f"Set package-dir in a recipe to one of: {list_choices(elsewhere)}."
        if elsewhere
        else "Give the folder or repository that holds one of those files."
    )
    folder, wanted = tree / package_dir, {name.lower(): name for name in names}
    for path in folder.iterdir() if is_inside(tree, folder) and folder.is_dir() else ():
        if (name := wanted.get(path.name.lower(), path.name)) != path.name:
            hint = f"Rename {path.name} to {name}: on Linux, the letter case matters."
    if names == _BUILD_FILES and (tree / "CMakeLists.txt").exists():
        hint += " For a project that CMake builds, write [cmake] in a recipe."
    lack = "has no " + " and no ".join(names) if names else "does not exist"
    return InputError("nothing-to-build", f"{where} {lack}.", hint)


def read_toml(tree: Path, name: str) -> dict[str, Any]:
    """Return an empty table if there is no such file."""
    return parse_toml(read_text(tree, name) or "", posixpath.basename(name))


def value_at(table: object, *keys: str) -> object:
    """Follow the keys into nested tables. Return None if one is missing, or leads to something else."""
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table


def read_text(tree: Path, name: str) -> str | None:
    path = tree / name
    if not is_inside(tree, path):
        raise InputError(
            "link-leaves-project", f"{path.name} is a link that leaves the project.", "Commit the file itself."
        )
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises for a name that is too long)
        return None
    if path.stat().st_size > LARGEST_TEXT_FILE:
        raise InputError(
            "bad-toml", f"{path.name} is larger than {LARGEST_TEXT_FILE >> 20} MiB.", "Keep data out of it."
        )
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError("bad-toml", f"{path.name} is not UTF-8 text.", "Save it as UTF-8.") from None


def _is_text_list(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)
