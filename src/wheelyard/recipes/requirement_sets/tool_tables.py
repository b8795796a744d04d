"""What a pyproject.toml tells uv, Poetry or PDM about where packages come from.

To ignore any of it could install a stranger's package of the same name, so each part is followed or refused.
"""

from collections.abc import Iterator
from urllib.parse import quote

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelyard.core.errors import InputError
from wheelyard.recipes.requirement_files import Install
from wheelyard.recipes.requirement_sets.files import Files
from wheelyard.recipes.requirement_sets.locations import index_at, located, requirement_at, with_fragment
from wheelyard.recipes.requirement_sets.toml_files import TomlFile
from wheelyard.recipes.toml_lines import KeyPath

FROM_UV = "Run `uv export --no-emit-project --format pylock.toml -o pylock.toml`, and give that file."
FROM_POETRY = "Run `poetry export -o requirements.txt` (it needs poetry-plugin-export), and give that file."
FROM_PDM = "Run `pdm export -o requirements.txt`, and give that file."
NAME_THE_PROJECT = "Give a requirements.txt that lists its dependencies, or that has the project's folder or git URL."

_UV = ("tool", "uv")
_UNREAD = {
    ("tool", "poetry", "dependencies"): FROM_POETRY,
    ("tool", "poetry", "source"): FROM_POETRY,
    ("tool", "pdm", "source"): FROM_PDM,
    ("tool", "pdm", "resolution", "overrides"): FROM_PDM,
    (*_UV, "override-dependencies"): FROM_UV,
    (*_UV, "exclude-dependencies"): FROM_UV,
    (*_UV, "no-index"): FROM_UV,
}
_GIT_REFS = ("rev", "tag", "branch")


def refuse_unread(file: TomlFile) -> None:
    for path, hint in _UNREAD.items():
        value = file.get(dict, *path[:-1]).get(path[-1])
        # Poetry lists the Python among the dependencies.
        if value.keys() - {"python"} if isinstance(value, dict) else value:
            raise _unread(file, path, hint)


class Sources:
    """[tool.uv.sources]"""

    def __init__(self, file: TomlFile) -> None:
        self._file, self._keys = file, file.keys(*_UV, "sources")

    def forms_of(self, requirement: Requirement) -> Iterator[tuple[str, frozenset[str]]]:
        """Yield the requirement with each of its sources, and the marker under which that one holds."""
        file, paths = self._file, self._paths_of(canonicalize_name(requirement.name))
        extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
        markers = [file.get(str, *path, "marker") for path in paths]
        for path, marker in zip(paths, markers, strict=True):
            yield f"{requirement.name}{extras} @ {_url_of(file, path)}", frozenset(filter(None, [marker]))
        if all(markers):
            yield str(requirement), frozenset()

    def _paths_of(self, name: str) -> list[KeyPath]:
        if name not in self._keys:
            return []
        path, source = (*_UV, "sources", self._keys[name]), self._file.get(dict, *_UV, "sources")[self._keys[name]]
        return [(*path, number) for number in range(len(source))] if isinstance(source, list) else [path]


def _url_of(file: TomlFile, path: KeyPath) -> str:
    git, url, folder, subdirectory = (file.get(str, *path, key) for key in ("git", "url", "path", "subdirectory"))
    if not (git or url or folder) or file.get(dict, *path).keys() & {"extra", "group"}:
        raise _unread(file, path, FROM_UV)
    ref = next(filter(None, (file.get(str, *path, key) for key in _GIT_REFS)), "")
    address = f"git+{git.removeprefix('git+')}" + f"@{ref}" * bool(ref) if git else url or f"file:{quote(folder)}"
    return with_fragment(address, subdirectory=subdirectory)


def add_settings(file: TomlFile, files: Files, install: Install) -> None:
    for text, place in file.texts(*_UV, "constraint-dependencies"):
        install.constraints.append((located(str(requirement_at(text, place)), files, place, file.folder), ()))
    for flag, address, place in _indexes(file):
        if address:
            install.options.append((flag, index_at(flag, address, files, place, file.folder)))


def _indexes(file: TomlFile) -> Iterator[tuple[str, str, str]]:
    yield "--index-url", file.get(str, *_UV, "index-url"), file.place(*_UV, "index-url")
    for number in range(len(file.get(list, *_UV, "index"))):
        index = file.get(dict, *(path := (*_UV, "index", number)))
        flag = "--find-links" if index.get("format") == "flat" else "--index-url" if index.get("default") else "--index"
        if not index.get("explicit"):
            yield flag, file.get(str, *path, "url"), file.place(*path)
    for key, flag in (("extra-index-url", "--index"), ("find-links", "--find-links")):
        yield from ((flag, text, place) for text, place in file.texts(*_UV, key))


def _unread(file: TomlFile, path: KeyPath, hint: str) -> InputError:
    key = ".".join(part for part in path if isinstance(part, str))[:200]
    return InputError("unsupported-file", f"In {file.place(*path)}, Wheelyard cannot follow {key}.", hint)
