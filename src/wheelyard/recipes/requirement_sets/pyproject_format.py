"""Reads the dependencies, extras and dependency groups of a pyproject.toml. The project itself is not among them."""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from wheelyard.core.errors import InputError, list_choices
from wheelyard.core.limits import DEEPEST_NESTING
from wheelyard.recipes.requirement_files import Install, bad_requirement
from wheelyard.recipes.requirement_sets import tool_tables
from wheelyard.recipes.requirement_sets.files import Files
from wheelyard.recipes.requirement_sets.locations import located, requirement_at
from wheelyard.recipes.requirement_sets.model import RequirementSet
from wheelyard.recipes.requirement_sets.pip_format import SetReader, check_count
from wheelyard.recipes.requirement_sets.toml_files import TomlFile, chosen

# A requirement, and its place.
_Entry = tuple[str, str]
_DYNAMIC = ("tool", "setuptools", "dynamic")
_OPTIONAL = "optional-dependencies"
_GROUPS = "dependency-groups"


@dataclass(frozen=True)
class _Part:
    """The project's dependencies, or those of one extra, under the markers of the requirements that led to it."""

    extra: str | None = None
    markers: frozenset[str] = frozenset()


def read_pyproject(files: Files, name: str, extras: Sequence[str], groups: Sequence[str]) -> RequirementSet:
    return _Project(files, TomlFile(files, name)).read(extras, groups)


class _Project:
    def __init__(self, files: Files, file: TomlFile) -> None:
        self._files, self._file, self._reader, self._install = files, file, SetReader(files), Install()
        self._dynamic = [text for text, _ in file.texts("project", "dynamic")]
        self._extras = file.keys(*(_DYNAMIC if _OPTIONAL in self._dynamic else ["project"]), _OPTIONAL)
        self._groups = file.keys(_GROUPS)
        self._name = canonicalize_name(file.get(str, "project", "name"))

    def read(self, extras: Sequence[str], groups: Sequence[str]) -> RequirementSet:
        file, install = self._file, self._install
        tool_tables.refuse_unread(file)
        if extras and _OPTIONAL in self._dynamic and not self._extras:
            raise self._computed(_OPTIONAL)
        parts = [_Part(), *map(_Part, chosen("extra", extras, self._extras, file.name))]
        pending = [(entry, part.markers) for part in parts for entry in self._entries_of(part)]
        pending += [(entry, frozenset()) for entry in self._group_entries(groups)]
        seen, sources = set(parts), tool_tables.Sources(file)
        for (text, place), outer in pending:
            check_count(max(len(pending), len(install.requirements)), place)
            requirement = requirement_at(text, place)
            markers = outer | {str(requirement.marker)} if requirement.marker else outer
            if canonicalize_name(requirement.name) != self._name:
                requirement.marker = None
                for source, more in sources.forms_of(requirement):
                    whole = str(requirement_at(source + _marker_text(markers | more), place))
                    install.requirements.append((located(whole, self._files, place, file.folder), ()))
                continue
            if len(markers) > DEEPEST_NESTING:
                message = f"In {place}, extras with markers include each other over {DEEPEST_NESTING} levels deep."
                raise bad_requirement(message, "Use fewer levels.")
            named = chosen("extra", sorted(requirement.extras), self._extras, f"In {place}, the project")
            new = [part for extra in named if (part := _Part(extra, markers)) not in seen]
            seen.update(new)
            pending += [(entry, markers) for part in new for entry in self._entries_of(part)]
        if not install.requirements:
            hint = f"Its extras are: {list_choices(self._extras)}. Its groups are: {list_choices(self._groups)}."
            raise InputError("no-requirements", f"{file.name} names no dependency to install.", hint)
        tool_tables.add_settings(file, self._files, install)
        return replace(self._reader.set_of(install, file.name), requires_python=self._requires_python())

    def _entries_of(self, part: _Part) -> list[_Entry]:
        path = ("dependencies",) if part.extra is None else (_OPTIONAL, self._extras[part.extra])
        if path[0] not in self._dynamic:
            return self._file.texts("project", *path)
        names = self._file.get(dict, *_DYNAMIC, *path).get("file")
        if not names:
            raise self._computed(path[0])
        place, install = self._file.place(*_DYNAMIC, *path), Install()
        for name, _ in [(names, place)] if isinstance(names, str) else self._file.texts(*_DYNAMIC, *path, "file"):
            included = posixpath.normpath(posixpath.join(self._file.folder, name))
            self._reader.take_file(install, "--requirement", included, place)
        self._install.constraints += install.constraints
        self._install.options += install.options
        return [(text, place) for text, _ in install.requirements]

    def _computed(self, key: str) -> InputError:
        return InputError(
            "unsupported-file",
            f"In {self._file.place('project', 'dynamic')}, `{key}` is dynamic: only the project's build can list it.",
            tool_tables.NAME_THE_PROJECT,
        )

    def _group_entries(self, asked: Sequence[str]) -> Iterator[_Entry]:
        file, pending = self._file, chosen("group", asked, self._groups, self._file.name)
        includes: dict[str, list[str]] = {name: [] for name in pending}
        for name in pending:
            path = (_GROUPS, self._groups[name])
            entries = file.get(list, *path)
            texts = [each for each in entries if isinstance(each, str)]
            yield from zip(texts, file.places(path, texts), strict=True)
            others = (number for number, each in enumerate(entries) if not isinstance(each, str))
            named = [file.get(str, *path, number, "include-group") or "?" for number in others]
            includes[name] = chosen("group", named, self._groups, f"In {file.place(*path)}, the file")
            new = [each for each in includes[name] if each not in includes]
            includes |= {each: [] for each in new}
            pending += new
        try:
            TopologicalSorter(includes).prepare()
        except CycleError as error:
            circle = " includes ".join(reversed(error.args[1]))[:300]
            message = f"In {file.place(_GROUPS)}, a group includes itself: {circle}."
            raise bad_requirement(message, "Remove one of those includes.") from None

    def _requires_python(self) -> str | None:
        try:
            return str(SpecifierSet(self._file.get(str, "project", "requires-python"))) or None
        except InvalidSpecifier:
            message = f"In {self._file.place('project', 'requires-python')}, requires-python is not a range."
            raise bad_requirement(message, 'Write it as in ">=3.10".') from None


def _marker_text(markers: frozenset[str]) -> str:
    return " ; " + " and ".join(f"({each})" for each in sorted(markers)) if markers else ""
