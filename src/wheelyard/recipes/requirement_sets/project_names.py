"""Finds the name of the package at a path or a URL, without running any of its code."""

import ast
import configparser
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from packaging.metadata import parse_email
from packaging.utils import canonicalize_name

from wheelyard.core.errors import InputError
from wheelyard.core.limits import LARGEST_TEXT_FILE
from wheelyard.recipes.reading import parse_toml
from wheelyard.recipes.requirement_files import decoded

_NOT_THERE = (OSError, ValueError, SyntaxError, LookupError, TypeError, configparser.Error, InputError)
_FILE_NAME = re.compile(r"(.+?)-v?[0-9].*\.(?:whl|zip|tgz|tar(?:\.\w+)?)")


def name_of(path: Path) -> str | None:
    if not path.is_dir():
        return found[1] if (found := _FILE_NAME.fullmatch(path.name)) else None
    for filename, read in _READERS.items():
        with suppress(*_NOT_THERE), (path / filename).open("rb") as file:
            return canonicalize_name(read(decoded(file.read(LARGEST_TEXT_FILE))), validate=True)
    return None


def likely_name_at(url: str) -> str | None:
    """Guess from the URL of a repository, or of a forge's archive of one. The build checks the name."""
    with suppress(ValueError):
        parts = urlsplit(url)
        repository, is_archive, _ = unquote(parts.path).replace("/-/", "/").partition("/archive/")
        if is_archive or url.startswith("git+"):
            folder = parse_qs(parts.fragment).get("subdirectory", [repository.partition("@")[0]])[0]
            return canonicalize_name(folder.rstrip("/").rpartition("/")[2].removesuffix(".git"), validate=True)
    return None


def _in_pyproject(text: str) -> str:
    table = parse_toml(text, "pyproject.toml")
    return str((table["project"] if "project" in table else table["tool"]["poetry"])["name"])


def _in_setup_cfg(text: str) -> str:
    parser = configparser.ConfigParser(interpolation=None)
    parser.read_string(text)
    return parser["metadata"]["name"]


def _in_setup_py(text: str) -> str:
    nodes = list(ast.walk(ast.parse(text)))
    constants = {ast.unparse(node.targets[0]): node.value for node in nodes if isinstance(node, ast.Assign)}
    calls = (node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("setup"))
    [name] = [word.value for call in calls for word in call.keywords if word.arg == "name"]
    return str(ast.literal_eval(constants.get(ast.unparse(name), name)))


_READERS: dict[str, Callable[[str], str]] = {
    "pyproject.toml": _in_pyproject,
    "setup.cfg": _in_setup_cfg,
    "setup.py": _in_setup_py,
    "PKG-INFO": lambda text: parse_email(text)[0]["name"],
}
