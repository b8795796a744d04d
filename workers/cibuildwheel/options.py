"""Resolves cibuildwheel's options for one build, in cibuildwheel's order of precedence."""

import re
import shlex
from collections.abc import Container, Iterable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import islice
from typing import Any

from wheelyard.core.errors import InputError
from wheelyard.core.limits import MOST_OVERRIDES, MOST_SELECTORS
from wheelyard.core.targets import Target
from wheelyard.workers.cibuildwheel.shell import words_of

# cibuildwheel reads these before it knows the builds, so an override cannot change them.
ONLY_OUTSIDE_OVERRIDES = ("archs", "build", "enable", "skip", "test-skip")
_DEFAULTS = {"repair-wheel-command": "auditwheel repair -w {dest_dir} {wheel}"}


def malformed(key: str, reason: str) -> InputError:
    return InputError(
        "bad-cibuildwheel",
        f"{key[:80]} in [tool.cibuildwheel] cannot be read: {reason}.",
        "Correct it, or give the project a recipe, which is read in its place.",
    )


def identifier_of(target: Target) -> str:
    return f"{target.python_tag}{'t' * target.free_threaded}-{target.spec.cibuildwheel_identifier}"


def selects(patterns: list[str], *identifiers: str) -> bool:
    """Whether one of the patterns matches one of the identifiers."""
    expanded = (glob for pattern in patterns for word in pattern.split() for glob in _expand_braces(word))
    if len(globs := list(islice(expanded, MOST_SELECTORS + 1))) > MOST_SELECTORS:
        raise malformed(" ".join(patterns), f"it stands for more than {MOST_SELECTORS:,} patterns")
    return any(fnmatchcase(identifier, glob) for glob in globs for identifier in identifiers)


def _expand_braces(pattern: str, depth: int = 0) -> Iterator[str]:
    found = re.search(r"\{([^{}]*)\}", pattern)
    if found is None or depth > 20:
        yield pattern
        return
    span = re.fullmatch(r"([0-9]{1,3})\.\.([0-9]{1,3})", found[1])
    for choice in map(str, range(int(span[1]), int(span[2]) + 1)) if span else found[1].split(","):
        yield from _expand_braces(pattern[: found.start()] + choice + pattern[found.end() :], depth + 1)


@dataclass(frozen=True)
class Override:
    select: list[str]
    table: Mapping[str, Any]


class Options:
    """Each option is a list of the values that apply, in order. It has several only through `inherit`."""

    def __init__(self, table: object, identifier: str, system: str) -> None:
        self.top = _table("the table", table)
        self.of_system = _table(system, self.top.get(system, {}))
        given = self.top.get("overrides", [])
        tables = [_table("overrides", entry) for entry in (given if isinstance(given, list) else [given])]
        if len(tables) > MOST_OVERRIDES:
            raise malformed("overrides", f"there are more than {MOST_OVERRIDES}")
        self.overrides = [Override(_texts("select", each.get("select")), each) for each in tables]
        self._values: dict[str, list[Any]] = {}
        self._apply(self.top)
        self._apply(self.of_system)
        for override in self.overrides:
            if selects(override.select, identifier):
                self._apply({key: value for key, value in override.table.items() if key not in ONLY_OUTSIDE_OVERRIDES})

    @property
    def keys(self) -> list[str]:
        return list(self._values)

    def is_set(self, key: str) -> bool:
        """Unlike `in`, this is true of an empty value too."""
        return key in self._values

    def __contains__(self, key: str) -> bool:
        return any(self._values.get(key, ()))

    def would_build(self, identifier: str) -> bool:
        return selects(self.texts("build") or ["*"], identifier) and not selects(self.texts("skip"), identifier)

    def without(self, keys: Container[str]) -> "Options":
        rest = copy(self)
        rest._values = {key: values for key, values in self._values.items() if key not in keys}
        return rest

    def texts(self, key: str) -> list[str]:
        return [text for value in self._values.get(key, ()) for text in _texts(key, value) if text.strip()]

    def words(self, key: str) -> list[str]:
        """A list's items stay whole; one string is split as a shell would."""
        values = self._values.get(key, ())
        return [
            word for value in values for word in (_split(key, value) if isinstance(value, str) else _texts(key, value))
        ]

    def script(self, key: str) -> str:
        return " && ".join(text.strip() for text in self.texts(key))

    def assignments(self, key: str) -> list[tuple[str, str]]:
        """Return each variable's name, and its value as a word of shell, which may hold `$NAME` and `$(command)`."""
        found = []
        for value in self._values.get(key, ()):
            if isinstance(value, dict):
                found += [(name, f'"{_scalar(key, text)}"') for name, text in value.items()]
            else:
                words = [word.partition("=") for text in _texts(key, value) for word in words_of(text)]
                if loose := next((name for name, equals, _ in words if not equals and name != "export"), None):
                    raise malformed(key, f"{loose[:40]} is not NAME=VALUE. Put quotes around a value that has spaces")
                found += [(name, text) for name, equals, text in words if equals]
        return found

    def settings(self, key: str, more: Iterable[tuple[str, str]] = ()) -> dict[str, str | list[str]]:
        """A name that is repeated, here or in `more`, gets a list. An inherited one is replaced."""
        merged: dict[str, list[str]] = {}
        for value in self._values.get(key, ()):
            if isinstance(value, dict):
                lists = {name: given if isinstance(given, list) else [given] for name, given in value.items()}
                pairs = [(name, _scalar(key, each)) for name, given in lists.items() for each in given]
            else:
                pairs = [word.partition("=")[::2] for word in _split(key, " ".join(_texts(key, value)))]
            merged |= _grouped(pairs)
        for name, given in _grouped(more).items():
            merged[name] = [*merged.get(name, ()), *given]
        return {name: given[0] if len(given) == 1 else given for name, given in merged.items()}

    def frontend(self) -> tuple[str, list[str]]:
        """Return the name and the arguments of `build-frontend`."""
        key = "build-frontend"
        value = self._values.get(key, [""])[-1]
        if isinstance(value, dict):
            if unknown := sorted(value.keys() - {"name", "args"}):
                raise malformed(key, f"it has {unknown[0][:40]}, and takes only name and args")
            return _scalar(key, value.get("name", "")), _texts(key, value.get("args", []))
        fields = re.split(r"(?:^|;)\s*(name|args):", " ".join(_texts(key, value)))
        given = _grouped([("name", fields[0]), *zip(fields[1::2], fields[2::2], strict=True)])
        if not re.fullmatch(r"[\w\[\]-]*", name := "".join(given["name"]).strip(" ;")):
            raise malformed(key, 'write it as in "build; args: --no-isolation"')
        return name, _split(key, " ".join(given.get("args", ())).rstrip("; "))

    def _apply(self, level: Mapping[str, Any]) -> None:
        rules = inherit_rules(level)
        for key, value in level.items():
            if not value and (key == "archs" or key.endswith("-image")):
                continue  # cibuildwheel takes these as not set
            earlier = self._values.get(key, [_DEFAULTS[key]] if key in _DEFAULTS else [])
            choices = {"none": [value], "append": [*earlier, value], "prepend": [value, *earlier]}
            self._values[key] = choices[rules.get(key, "none")]


def inherit_rules(level: Mapping[str, Any]) -> dict[str, str]:
    """`inherit` is a table, or a string such as "before-all; environment: prepend"."""
    inherit = level.get("inherit", {})
    if isinstance(inherit, str):
        fields = (field.partition(":") for field in inherit.split(";"))
        inherit = {key: rule.strip() or "append" for keys, _, rule in fields for key in keys.split()}
    rules = _table("inherit", inherit)
    if not all(rule in ("none", "append", "prepend") for rule in rules.values()):
        raise malformed("inherit", 'each value must be "none", "append" or "prepend"')
    return rules


def _grouped(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    grouped: dict[str, list[str]] = {}
    for name, value in pairs:
        grouped.setdefault(name, []).append(value)
    return grouped


def _table(key: str, value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise malformed(key, "it must be a table")
    return value


def _texts(key: str, value: object) -> list[str]:
    texts: list[Any] = value if isinstance(value, list) else [value]
    if not all(isinstance(text, str) for text in texts):
        raise malformed(key, "it must be a string or a list of strings")
    return texts


def _scalar(key: str, value: object) -> str:
    if isinstance(value, dict | list):
        raise malformed(key, "each value must be a string")
    return str(value)


def _split(key: str, text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise malformed(key, str(error).lower()) from None
