"""Reads what a tree says about its own build. A link in it is never followed out of it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wheelyard.core.errors import InputError, list_choices
from wheelyard.core.files import is_inside
from wheelyard.service.recipes import Recipe, parse_recipe, parse_toml

_LARGEST_FILE = 1 << 20
_BUILD_FILES = ("pyproject.toml", "setup.py")


@dataclass(frozen=True)
class BuildSystem:
    """The defaults are PEP 517's, for a project that has only a setup.py."""

    requires: tuple[str, ...] = ("setuptools>=40.8.0", "wheel")
    backend: str = "setuptools.build_meta:__legacy__"
    backend_path: tuple[str, ...] = ()


def find_recipe(tree: Path) -> tuple[Recipe, str | None]:
    """The tree's own recipe, and where it was found."""
    if (text := _read(tree, "wheelyard.toml")) is not None:
        return parse_recipe(text, "wheelyard.toml"), "wheelyard.toml"
    tools = _pyproject(tree, ".").get("tool")
    if isinstance(tools, dict) and "wheelyard" in tools:
        origin = "[tool.wheelyard] in pyproject.toml"
        return parse_recipe(_read(tree, "pyproject.toml") or "", "pyproject.toml", ("tool", "wheelyard")), origin
    return Recipe(), None


def read_build_system(tree: Path, package_dir: str) -> BuildSystem:
    folder = tree / package_dir
    if not is_inside(tree, folder) or not any((folder / name).exists() for name in _BUILD_FILES):
        raise _nothing_to_build(tree, package_dir)
    table = _pyproject(tree, package_dir).get("build-system")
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


def _nothing_to_build(tree: Path, package_dir: str) -> InputError:
    found = (path for depth in ("", "*/", "*/*/") for name in _BUILD_FILES for path in tree.glob(depth + name))
    elsewhere = sorted({str(path.parent.relative_to(tree)) for path in found if is_inside(tree, path)})
    where = "The source" if package_dir == "." else f"The folder {package_dir!r} of the source"
    hint = (
        f"Set package-dir in a recipe to one of: {list_choices(elsewhere)}."
        if elsewhere
        else "Give the folder or repository that holds one of those files."
    )
    return InputError("nothing-to-build", f"{where} has no pyproject.toml and no setup.py.", hint)


def _pyproject(tree: Path, package_dir: str) -> dict[str, Any]:
    return parse_toml(_read(tree, f"{package_dir}/pyproject.toml") or "", "pyproject.toml")


def _read(tree: Path, name: str) -> str | None:
    path = tree / name
    if not is_inside(tree, path):
        raise InputError(
            "link-leaves-project", f"{path.name} is a link that leaves the project.", "Commit the file itself."
        )
    if not path.is_file():
        return None
    if path.stat().st_size > _LARGEST_FILE:
        raise InputError("bad-toml", f"{path.name} is larger than 1 MiB.", "Keep data out of it.")
    try:
        return path.read_text("utf-8")
    except UnicodeDecodeError:
        raise InputError("bad-toml", f"{path.name} is not UTF-8 text.", "Save it as UTF-8.") from None


def _is_text_list(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)
