"""Finds the switches with which a project turns its compiled modules on. Its build files are read, never run."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Literal

from packaging.utils import canonicalize_name

from wheelyard.core.errors import InputError
from wheelyard.core.files import is_inside
from wheelyard.recipes.plans import Plan
from wheelyard.recipes.reading import parse_toml

_LARGEST_FILE = 256 << 10
_MAX_FILES_OF_A_KIND = 40
_MAX_SWITCHES = 4
_PYTHON_FILES = ("setup*.py", "*build*.py", "*backend*.py", "*hook*.py")
_PYTHON_FOLDERS = ("*build*/*.py", "*setup*/*.py", "*backend*/*.py", "*/*backend*/*.py", "*/*build*.py")
_CI_FILES = (".github/workflows/*.y*ml", ".*.yml", ".circleci/*.yml", "*pipelines*.yml", "appveyor.yml")

# The words of a switch's name: what it turns on, whether it turns on or off, and that it is about something else.
_SUBJECT = re.compile(
    r"c?exts?|extensions?|cython(ize)?|mypyc|speedups?|accel\w*|native|compiled?|rust|cffi|pure\w*|cibuildwheel"
)
_ENABLING = {"with", "use", "enable", "build", "force", "require"}
_NEGATIVE = re.compile(r"no|disabled?|skip|without|pure\w*")
_UNRELATED = re.compile(
    r"debug|trac(e|ing)|annotate|coverage|profil\w+|sanitize|tests?|docs?|\w*flags|args|dirs?|path|prefix|root|suffix"
    r"|version|abi3?|system|static|level|target|toolchain|allow|m?arch|[amt]san|backtrace|directives"
)
_COMMON = {"lib", "core", "python", "module", "util", "utils", "impl", "base", "build"}
_ON = r"(?i:1|true|yes|on)"
_NAME = r"[A-Z][A-Z0-9_]{2,80}"
_READ = re.compile(rf"""(?:environ(?:\.get\(|\[)|getenv\()\s{{0,40}}["']({_NAME})["']|["']({_NAME})["'] (?:not )?in """)
# For a name that is kept in a constant, or passed to a function of the project's own.
_QUOTED = re.compile(rf"""["']({_NAME})["']""")
_SETTING = re.compile(r"""settings(?:\.get\(|\.pop\(|\[)["']([\w.-]{1,80})["']""")
_ASSIGNED = re.compile(rf"""\b({_NAME})(?:=|: )["']?({_ON})\b""")
_INDENTED_IMPORT = re.compile(r"^[ \t]{1,40}(?:from|import) (Cython|mypyc|cffi|pybind11|setuptools_rust)\b", re.M)
_MESON_OPTION = re.compile(r"option\(\s{0,40}'([\w-]{1,80})'[^)]{0,400}?value ?: ?(false|'disabled'|'auto')")
_CMAKE_OPTION = re.compile(
    r'option ?\(\s{0,40}(\w{1,80})\s{1,80}"[^"]{0,400}"(?:\s{1,80}(?:OFF|FALSE))?\s{0,40}\)', re.I
)


@dataclass(frozen=True)
class Switch:
    """A change to the recipe: `value` under `name` in a table, or `name` in the list `requires`."""

    key: Literal["env", "config-settings", "requires"]
    name: str
    # None removes the entry.
    value: str | None
    # The file of the source that shows it.
    origin: str
    likelihood: int = 1

    def __str__(self) -> str:
        if self.key == "requires":
            return f'requires = ["{self.name}"] ({self.origin} imports it if it is there)'
        name = f'"{self.name}"' if "." in self.name else self.name
        change = f"leaving out {self.key}.{name}" if self.value is None else f'{self.key}.{name} = "{self.value}"'
        return f"{change} (see {self.origin})"


def find_switches(tree: Path, plan: Plan, installed: Iterable[str], missing: Iterable[str]) -> list[Switch]:
    """Return the likeliest first. `installed` are the build requirements; `missing` names modules and libraries."""
    files, judge = _Files(tree, plan.package_dir), _Judge(missing)
    scripts = files.read(*_PYTHON_FILES, *_PYTHON_FOLDERS)
    found = [
        *_variables(scripts, files.read(*_CI_FILES, at_top=True), plan.env, judge),
        *_optional_imports(scripts, set(map(canonicalize_name, installed))),
        *_hatch_hooks(files.read("pyproject.toml", "hatch.toml")),
        *_settings(scripts, judge),
        *_build_system_options(files, judge),
    ]
    current: dict[str, Mapping[str, object]] = {"env": plan.env, "config-settings": plan.config_settings}
    best: dict[tuple[str, str], Switch] = {}
    for switch in sorted(found, key=lambda switch: -switch.likelihood):
        if switch.likelihood and current.get(switch.key, {}).get(switch.name) != switch.value:
            best.setdefault((switch.key, switch.name), switch)
    return list(best.values())[:_MAX_SWITCHES]


class _Files:
    def __init__(self, tree: Path, package_dir: str) -> None:
        self._tree = tree
        self._package = tree / package_dir

    def read(self, *globs: str, at_top: bool = False) -> dict[str, str]:
        """Return the text of each matching file, by its path. Links that leave the tree are not followed."""
        folder = self._tree if at_top else self._package
        paths = (path for glob in globs for path in sorted(folder.glob(glob)) if is_inside(self._tree, path))
        texts = {}
        for path in islice(filter(Path.is_file, paths), _MAX_FILES_OF_A_KIND):
            with suppress(OSError), path.open("rb") as file:
                texts[str(path.relative_to(self._tree))] = file.read(_LARGEST_FILE).decode(errors="replace")
        return texts


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", name.lower())


def _is_negative(name: str) -> bool:
    return any(map(_NEGATIVE.fullmatch, _words(name)))


class _Judge:
    """Rates a name by whether it speaks of compiled modules in general, or of one of those that are missing."""

    def __init__(self, missing: Iterable[str]) -> None:
        words, packages = set[str](), set[str]()
        for name in missing:
            first, _, rest = name.partition(".")
            is_library = re.fullmatch(r"so[.0-9]*", rest) is not None
            words |= {word.removeprefix("lib") for word in _words(first if is_library else rest)}
            packages |= set() if is_library else set(_words(first))
        # Most of a project's variables start with the name of its package.
        self._missing = {word for word in words - packages - _COMMON if len(word) > 2}

    def rate(self, name: str) -> int:
        words = _words(name)
        if any(map(_UNRELATED.fullmatch, words)):
            return 0
        if words == ["cibuildwheel"]:  # it usually only makes a failure to compile fatal
            return 1
        names_a_module = any(word.removeprefix("lib") in self._missing for word in words)
        is_a_switch = len(words) == 1 or not _ENABLING.isdisjoint(words) or _is_negative(name)
        return 3 * any(map(_SUBJECT.fullmatch, words)) + 4 * (names_a_module and is_a_switch)


def _variables(
    scripts: Mapping[str, str], ci_files: Mapping[str, str], env: Mapping[str, str], judge: _Judge
) -> Iterator[Switch]:
    of_ci = {
        name: Switch("env", name, value, path, judge.rate(name))
        for path, text in ci_files.items()
        for name, value in _ASSIGNED.findall(text)
        if not _is_negative(name)
    }
    yield from (replace(switch, likelihood=min(switch.likelihood, 1)) for switch in of_ci.values())
    for path, text in scripts.items():
        if "environ" not in text and "getenv" not in text:
            continue
        read = {first or second for first, second in _READ.findall(text)}
        for found in _QUOTED.finditer(text):
            name, after = found[1], text[found.end() : found.end() + 120].partition("\n")[0]
            if name not in read and not ("_" in name and _SUBJECT.fullmatch(_words(name)[-1])):
                continue
            if not (likelihood := judge.rate(name)):
                continue
            is_on_by_default = re.match(rf""", ?["']?{_ON}\b""", after) is not None
            if not _is_negative(name):
                compared = re.search(rf"""(?:==|!=| in) [(\[{{]?["']({_ON})["']""", after)
                value = of_ci[name].value if name in of_ci else compared[1] if compared else "1"
                if name in env or not is_on_by_default:
                    yield Switch("env", name, value, path, likelihood + (name in of_ci))
            elif is_on_by_default:
                yield Switch("env", name, "0", path, likelihood)
            elif name in env:
                yield Switch("env", name, None, path, likelihood + 5)


def _optional_imports(scripts: Mapping[str, str], installed: set[str]) -> Iterator[Switch]:
    for path, text in scripts.items():
        for module in _INDENTED_IMPORT.findall(text):
            name = "mypy" if module == "mypyc" else module.replace("_", "-")
            if canonicalize_name(name) not in installed:
                yield Switch("requires", name, "", path, 2)


def _hatch_hooks(files: Mapping[str, str]) -> Iterator[Switch]:
    """Hatchling has a variable for each build hook that is off by default."""
    for path, text in files.items():
        with suppress(InputError, AttributeError):
            document = parse_toml(text, path)
            build = document.get("tool", {}).get("hatch", document).get("build", {})
            for table in (build, build.get("targets", {}).get("wheel", {})):
                for name, hook in table.get("hooks", {}).items():
                    if hook.get("enable-by-default") is False and re.fullmatch(r"\w{1,80}", name):
                        yield Switch("env", f"HATCH_BUILD_HOOK_ENABLE_{name.upper()}", "true", path, 5)


def _settings(scripts: Mapping[str, str], judge: _Judge) -> Iterator[Switch]:
    for path, text in scripts.items():
        for name in _SETTING.findall(text):
            yield Switch("config-settings", name, "false" if _is_negative(name) else "true", path, judge.rate(name))


def _build_system_options(files: _Files, judge: _Judge) -> Iterator[Switch]:
    """Yield the options of Meson and CMake that are off by default."""
    for path, text in files.read("meson.options", "meson_options.txt").items():
        for name, default in _MESON_OPTION.findall(text):
            if not _is_negative(name):
                value = f"-D{name}={'true' if default == 'false' else 'enabled'}"
                yield Switch("config-settings", "setup-args", value, path, judge.rate(name))
    takes_settings = any("scikit_build_core" in text for text in files.read("pyproject.toml").values())
    for path, text in files.read("CMakeLists.txt").items():
        for name in (name for name in _CMAKE_OPTION.findall(text) if not _is_negative(name)):
            if takes_settings:
                yield Switch("config-settings", f"cmake.define.{name}", "ON", path, judge.rate(name))
            else:
                yield Switch("env", "CMAKE_ARGS", f"-D{name}=ON", path, judge.rate(name))
