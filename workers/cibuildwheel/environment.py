"""Keeps `environment` and `config-settings` from pointing a build away from what Wheelyard provides."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from string import Template
from typing import Any

from wheelyard.core.addresses import hide_credentials
from wheelyard.workers.cibuildwheel.libraries import library_called
from wheelyard.workers.cibuildwheel.shell import unquoted
from wheelyard.workers.cibuildwheel.source_files import SourceFiles, in_project, located

_SEARCH_PATHS = {"PATH", "PKG_CONFIG_PATH", "CMAKE_PREFIX_PATH", "LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH"}
_SEARCH_PATHS |= {"C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "PYTHONPATH"}
_SET_BY_WHEELYARD = {"CARGO_HOME", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN"}
_OTHER_TOOL = re.compile(r"(?:CC|CXX|FC|AR|NM|RANLIB)=.*(?:clang|llvm|flang|icp?x|zig|-[0-9]+$)|\w+=sccache\b")
_IN_OUR_IMAGES = re.compile(
    r"/usr/local(?:/(?:include|lib|share|cuda)(?:/.*)?)?|/(?:usr/)?bin/.*|/opt/(?:python|wheelyard)/.*|/dev/.*|/tmp|/"
)
_WRITABLE = re.compile(r"/tmp/|~|\$HOME|\$\{HOME\}")
_LOOKS_LIKE_A_PATH = re.compile(r"(?:/|\.\.?/|~/|\{(?:project|package)\}|\$\{?(?:HOME|PWD)\b|\$\(pwd\))\S*")
_NAMES_A_PATH = re.compile(r"(?i).*(?:dir|root|prefix|home|path|[_.-]file)")
# A single word, such as "bundled", is seldom a path.
_RELATIVE_PATH = re.compile(r"\.\w[\w./-]*|\w[\w.-]*/[\w./-]*")
_DEFINITION = re.compile(r"""-D([\w-]{1,100})(?::[A-Z]+)?=([^\s;"']+)""")
_STATIC = re.compile(r"(?i)(?<![a-z])static")
_LONGEST_VALUE = 4000
_ON = {"1", "true", "on", "yes", "enable", "enabled"}


class Environment:
    """`is_step_skipped` says that a script which prepares the build was left out, in whole or in part."""

    def __init__(self, files: SourceFiles, *, is_step_skipped: bool) -> None:
        self._files = files
        self._is_step_skipped = is_step_skipped
        # The variables and settings that were left out, by reason, and the packages that stand in for them.
        self.dropped: defaultdict[str, list[str]] = defaultdict(list)
        self.libraries: list[str] = []

    def exports(self, assignments: Iterable[tuple[str, str]], *, leave_out: bool = False) -> list[str]:
        """Return lines of shell that set the variables."""
        given = [(name, word, unquoted(word)) for name, word in assignments]
        versions = {name: found for name, _, _ in given if (found := _library_with_version_in(name))}
        switches = [name for name, _, value in given if _STATIC.search(name) and value.lower() in _ON]
        # Versions beside such a switch tell the build itself what to download and compile.
        builds_libraries = self._is_step_skipped or (versions and switches) or "STATIC_DEPS" in switches
        if builds_libraries or leave_out:
            self.libraries += versions.values()
        if leave_out:
            return []
        lines = []
        for name, word, value in given:
            if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
                self.dropped["a shell cannot set a variable of that name"].append(name[:80])
            elif name.startswith(("PIP_", "UV_")):  # the script goes into the lock
                lines.append(f"{name}={hide_credentials(word)}")
            elif name in _SEARCH_PATHS:
                lines.append(f"{name}={_extending(name, word)}")
            elif builds_libraries and (name in versions or name in switches):
                self.dropped["libraries come from conda-forge, and are not compiled"].append(name)
            elif name in _SET_BY_WHEELYARD or _OTHER_TOOL.match(f"{name}={value}"):
                self.dropped["Wheelyard sets up the compilers"].append(name)
            elif not self._drops_path(name, value):
                lines.append(f"{name}={self._without_absent_definitions(word)}")
        # As in cibuildwheel, a `$(command)` that fails stops nothing.
        return ["set -a +e", *lines, "set +a -e"] if lines else []

    def settings(self, given: Mapping[str, Any]) -> dict[str, Any]:
        kept = {}
        for name, value in given.items():
            values = value if isinstance(value, list) else [value]
            if self._is_step_skipped and any(str(each).lower() in ("enable", "enabled") for each in values):
                self.libraries += filter(None, [library_called(name)])
            if isinstance(value, str) and self._drops_path(name, value):
                continue
            mended = [self._without_absent_definitions(each) if isinstance(each, str) else each for each in values]
            rest = [new for old, new in zip(values, mended, strict=True) if new == old or new.strip("; ")]
            if rest or not values:
                kept[name] = rest if isinstance(value, list) else rest[0]
        return kept

    def _without_absent_definitions(self, text: str) -> str:
        return _DEFINITION.sub(lambda found: "" if self._drops_path(found[1], found[2]) else found[0], text)

    def _drops_path(self, name: str, value: str) -> bool:
        if is_absent := self._is_absent(name, value):
            self.dropped[f"{value[:200]} does not exist here"].append(name)
        return is_absent

    def _is_absent(self, name: str, value: str) -> bool:
        """Whether a value is a path that only a skipped step, or one of PyPA's images, would have."""
        is_named_so = _NAMES_A_PATH.fullmatch(name) is not None
        if not (_LOOKS_LIKE_A_PATH.fullmatch(value) or (is_named_so and _RELATIVE_PATH.fullmatch(value))):
            return False
        if re.search(r"(?i)build[-_]dir|install|rpath", name):
            return False  # these name what the build makes
        path = located(value)
        if (inner := in_project(path)) is not None:
            return self._is_step_skipped and not self._files.has(inner)
        if path is None or _WRITABLE.match(value):
            return self._is_step_skipped and _WRITABLE.match(value) is not None
        is_system_folder = re.match(r"/(?:usr|opt|root|host|lib|lib64)(?:/|$)", path) is not None
        return not _IN_OUR_IMAGES.fullmatch(path) and (is_system_folder or is_named_so or self._is_step_skipped)


def values_of(assignments: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return each variable's value as far as it is known with no shell: earlier variables are filled in."""
    values: dict[str, str] = {}
    for name, word in assignments:
        text = unquoted(word)[:_LONGEST_VALUE]
        values[name] = text if word.startswith("'") else Template(text).safe_substitute(values)[:_LONGEST_VALUE]
    return values


def _library_with_version_in(variable: str) -> str | None:
    return library_called(variable.removesuffix("_VERSION")) if variable.endswith("_VERSION") else None


def _extending(name: str, word: str) -> str:
    if re.search(rf"\$\{{?{name}\b", word):
        return word
    # The build's own Python and compiler must stay first on PATH.
    return f'"$PATH":{word}' if name == "PATH" else f'{word}"${{{name}:+:${name}}}"'
