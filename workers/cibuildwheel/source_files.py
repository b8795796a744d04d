"""Answers questions about the files that a script names, without leaving the source tree."""

import posixpath
import re
from pathlib import Path

from wheelyard.core.files import is_inside

PROJECT = "/project"
_LARGEST_SCRIPT = 256 << 10
_THE_PROJECT = re.compile(r"(?<!\$)\{(?:project|package)\}")
_WORKING_FOLDER = re.compile(r"^(?:\$PWD|\$\{PWD\}|\$\(pwd\)|`pwd`)(?=/|$)")


def located(word: str, folder: str | None = PROJECT) -> str | None:
    """Return the sandbox's absolute path for a word, or None if only a shell could tell."""
    path = _WORKING_FOLDER.sub(".", _THE_PROJECT.sub(PROJECT, word))
    if not path or re.search(r"[$`*?{~]", path) or (folder is None and not path.startswith("/")):
        return None
    return posixpath.normpath(posixpath.join(folder or "/", path))


def in_project(path: str | None) -> str | None:
    """Return an absolute path of the sandbox as one within the source, if it is there."""
    return posixpath.relpath(path, PROJECT) if path and f"{path}/".startswith(f"{PROJECT}/") else None


class SourceFiles:
    def __init__(self, tree: Path) -> None:
        self.tree = tree
        self.texts_read: dict[str, str] = {}

    def has(self, name: str) -> bool:
        try:
            return is_inside(self.tree, self.tree / name) and (self.tree / name).exists()
        except (OSError, ValueError):
            return False

    def named_by(self, word: str) -> str | None:
        """Return the file of the source that a word names, in a command that runs at the top of the source."""
        name = in_project(located(word))
        return name if name and self.has(name) else None

    def text(self, name: str) -> str:
        """Return the start of a file, or "" if there is none."""
        try:
            if not (self.has(name) and (self.tree / name).is_file()):
                return ""
            with (self.tree / name).open(encoding="utf-8", errors="replace") as file:
                return self.texts_read.setdefault(name, file.read(_LARGEST_SCRIPT))
        except OSError:
            return ""
