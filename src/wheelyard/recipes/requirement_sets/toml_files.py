"""What the readers of pylock.toml and pyproject.toml share."""

import posixpath
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any, TypeVar

from packaging.utils import canonicalize_name

from wheelyard.core.errors import InputError, list_choices
from wheelyard.recipes.reading import parse_toml, plain_text
from wheelyard.recipes.requirement_files import bad_requirement
from wheelyard.recipes.requirement_sets.files import Files
from wheelyard.recipes.toml_lines import KeyLines, KeyPath

_T = TypeVar("_T")
_LONGEST_GAP = 4000
_KINDS: dict[type, str] = {dict: "a table", list: "a list", str: "text in quotes"}


class TomlFile:
    def __init__(self, files: Files, name: str) -> None:
        self.name, self.folder = name, posixpath.dirname(name)
        self._text = plain_text(files.text(name))
        self.table = parse_toml(self._text, name)
        self._keys = KeyLines(self._text)

    def get(self, kind: type[_T], *path: str | int) -> _T:
        """Return an empty value for a key that is absent."""
        value: Any = self.table
        for depth, key in enumerate(path):
            if isinstance(key, str):
                self._require(dict, value, path[:depth])
                if key not in value:
                    return kind()
            value = value[key]
        return self._require(kind, value, path)

    def texts(self, *path: str | int) -> list[tuple[str, str]]:
        """Return each text of a list, with its place."""
        texts = [self.get(str, *path, number) for number in range(len(self.get(list, *path)))]
        return list(zip(texts, self.places(path, texts), strict=True))

    def keys(self, *path: str) -> dict[str, str]:
        """Return a table's keys by their normal spelling."""
        keys: dict[str, str] = {}
        for key in self.get(dict, *path):
            if (other := keys.setdefault(canonicalize_name(key), key)) != key:
                message = f"In {self.place(*path)}, {other[:80]!r} and {key[:80]!r} are one name."
                raise bad_requirement(message, "Merge them, or rename one.")
        return keys

    def place(self, *path: str | int) -> str:
        return f"line {line} of {self.name}" if (line := self._keys.line_of(path)) else self.name

    def places(self, path: KeyPath, texts: Iterable[str]) -> list[str]:
        """Return the place of each text of the list at `path`."""
        line, places = self._keys.line_of(path) or 1, []
        position = self._line_starts[line - 1]
        for text in texts:
            # A text with escapes may not be found, and then gets the line of the one before it.
            if (found := self._text.find(text.partition('"')[0], position, position + _LONGEST_GAP)) >= 0:
                line, position = line + self._text.count("\n", position, found), found + 1
            places.append(f"line {line} of {self.name}")
        return places

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(index + 1 for index, character in enumerate(self._text) if character == "\n")]

    def _require(self, kind: type[_T], value: object, path: KeyPath) -> _T:
        if not isinstance(value, kind):
            key = ".".join(part for part in path if isinstance(part, str))[:200]
            subject = f"each entry of {key}" if isinstance(path[-1], int) else key
            raise bad_requirement(f"In {self.place(*path)}, {subject} must be {_KINDS[kind]}.", "Correct it.")
        return value


def chosen(kind: str, asked: Iterable[str], known: Collection[str], place: str) -> list[str]:
    """Return the extras or groups that were asked for, in the normal spelling that `known` has."""
    names = [canonicalize_name(name) for text in asked for name in text.replace(",", " ").split()]
    if (unknown := next((name for name in names if name not in known), None)) is not None:
        hint = f"Choose from {list_choices(known, unknown)}." if known else f"Ask for no {kind}: the file has none."
        raise InputError(f"unknown-{kind}", f"{place} has no {kind} {unknown[:80]!r}.", hint)
    return list(dict.fromkeys(names))
