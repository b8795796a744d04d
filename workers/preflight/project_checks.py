"""Decides which of a project's build files will be run, and checks those."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from wheelyard.core.errors import InputError, list_choices
from wheelyard.core.platforms import NATIVE
from wheelyard.core.targets import PYTHONS, Target
from wheelyard.images.layers import LayerRole, locked_layer
from wheelyard.recipes.reading import parse_toml
from wheelyard.workers.platforms.interpreter import Interpreter
from wheelyard.workers.preflight.cmake_checks import CMakeChecks
from wheelyard.workers.preflight.inventory import Inventory
from wheelyard.workers.preflight.problems import PreflightProblem
from wheelyard.workers.preflight.setup_checks import SetupScript
from wheelyard.workers.sources.project_files import BuildSystem, value_at
from wheelyard.workers.tables import providers

# After a line with one of these, we cannot tell which of a script's commands run, or which tools it has installed.
_SHELL_DECIDES = re.compile(
    r"PATH|\(\)|\|\||<<|[({]\s*$|\b(?:if|for|while|case|source|exit|install|alias)\b|set \+e|^\s*\. "
)
# The arguments of project() between its name and its first keyword.
_MESON_LANGUAGES = re.compile(r"\bproject\s*\(\s*'[^']*'((?:[\s,\[\]]|'\w+')*+)")
_MESON_COMPILERS = {"fortran": "gfortran", "rust": "rustc", "nasm": "nasm"}
_LATE_SCRIPTS = ("setup.py", "setup.py.in", "python/setup.py", "python/setup.py.in")


class ProjectChecks:
    """`versions` maps each build requirement to its resolved version."""

    def __init__(self, have: Inventory, system: BuildSystem, versions: Mapping[str, str]) -> None:
        self._have = have
        self._plan = plan = have.plan
        self._versions = versions
        self._backend = re.split(r"[.:]", system.backend)[0] if plan.uses_backend else None
        self._certain = not plan.before_build
        self._setup = SetupScript(have, self._path("setup.py"))
        self._pyproject_text = have.text(self._path("pyproject.toml"))
        self._pyproject: dict[str, Any] = {}
        with suppress(InputError):
            self._pyproject = parse_toml(self._pyproject_text, "")

    def problems(self) -> Iterator[PreflightProblem]:
        platform = self._have.setup.platform
        if code := platform.unsupported_backends.get(self._backend or ""):
            message = f"Wheelyard cannot build a {self._backend} project for {platform.spec.title}."
            fix = f"Build for {NATIVE.title} only, or give an override for {platform.spec.name} a `command` or [cmake]."
            yield PreflightProblem(code, self._backend, message, fix, certain=True)
        yield from self._python()
        yield from self._listed()
        yield from self._scripts()
        yield from self._cmake()
        yield from self._meson()
        if self._backend == "setuptools":
            yield from self._setup.missing_imports(certain=self._certain)
            yield from self._setup.extension_needs(certain=self._certain)
        elif self._backend == "maturin" and not self._plan.may_download and not self._have.has_tool("cargo"):
            yield PreflightProblem.missing("tool", "cargo", "maturin", self._plan, certain=self._certain)
        elif self._plan.cmake:
            for name in _LATE_SCRIPTS:  # make runs such a setup.py only at its very end
                yield from SetupScript(self._have, self._path(name)).missing_imports(certain=False)
        for path in re.findall(r"(?m)^\s*path\s*=\s*(\w[^\0\n]{0,200}?)\s*$", self._have.text(".gitmodules")):
            if ".." not in path and self._have.exists(path) and self._have.is_empty(path):
                yield PreflightProblem.empty_submodule(path, None, certain=False)

    def _python(self) -> Iterator[PreflightProblem]:
        stated, place = value_at(self._pyproject, "project", "requires-python"), "pyproject.toml"
        if stated is None and self._backend == "setuptools" and "project" not in self._pyproject:
            configured = re.search(r"(?m)^python_requires *= *(.+)", self._have.text(self._path("setup.cfg")))
            stated, place = self._setup.python_requires(), "setup.py"
            if configured and "python_requires" not in self._setup.text:
                stated, place = configured[1], "setup.cfg"
        interpreter = self._have.setup.interpreter
        if isinstance(stated, str) and not interpreter.satisfies(stated):
            others = (
                Interpreter(Target(each), locked_layer(f"python-{each}").version_of("python"), interpreter.glibc)
                for each in PYTHONS
            )
            fitting = list_choices(other.target.python for other in others if other.satisfies(stated))
            message = f"{place} requires Python {stated[:80]}, and this is {interpreter.version}."
            edited = place in (self._plan.before_build or "")
            certain = self._plan.uses_backend and not edited
            yield PreflightProblem("wrong-python", "python", message, f"Choose from: {fitting}.", certain)

    def _listed(self) -> Iterator[PreflightProblem]:
        needs, have = self._plan.needs, self._have
        for kind, names, present in (
            ("tool", needs.tools, have.has_tool),
            ("header", needs.headers, have.has_header),
            ("module", needs.modules, lambda name: have.has_module(name.partition(".")[0])),
        ):
            for name in names:
                if not present(name):
                    yield PreflightProblem.missing(kind, name, "the recipe", self._plan, certain=True)

    def _scripts(self) -> Iterator[PreflightProblem]:
        for line in f"{self._plan.before_build or ''}\n{self._plan.command or ''}".replace("\\\n", " ").splitlines():
            if _SHELL_DECIDES.search(line) or line.count("'") % 2 or line.count('"') % 2:
                return
            tool = line.strip().partition(" ")[0]
            # set -e ignores the failure of all but the last command of a pipe or a list.
            if providers.of_tool(tool) and not self._have.has_tool(tool):
                certain = not re.search(r"[|&]", line)
                yield PreflightProblem.missing("tool", tool, "the recipe's script", self._plan, certain=certain)

    def _cmake(self) -> Iterator[PreflightProblem]:
        plan, top, certain, may_update = self._plan, self._plan.package_dir, self._certain, False
        settings = plan.model_dump_json(include={"env", "config_settings", "cmake"}) + self._pyproject_text
        holder = self._have.setup.image.find(LayerRole.PACKAGES)
        if holder is None or all(package.name != "cmake" for package in holder.packages):
            holder = None if plan.image else self._have.setup.image.layer(LayerRole.TOOLS)
        version = self._versions.get("cmake") or (holder.version_of("cmake") if holder else None)
        if self._backend == "scikit_build_core":
            own = value_at(self._pyproject, "tool", "scikit-build")
            if re.search(r"overrides|source.dir|wheel\.cmake", " ".join([*plan.config_settings, *plan.env]).lower()):
                return
            if value_at(own, "wheel", "cmake") is False or "source-dir" in str(value_at(own, "overrides")):
                return
            top = self._path(str(value_at(own, "cmake", "source-dir") or "."))
            certain &= not re.search("cmake|failed", str(value_at(own, "overrides")))
            # If the image's CMake is too old, scikit-build-core asks for a newer one from the package index.
            version, may_update = None if "<" in str(value_at(own, "cmake", "version")) else version, True
        elif self._backend == "setuptools" and "cmake" in self._setup.text.lower().replace("skbuild", "cmake"):
            certain &= "from skbuild import setup" in self._setup.text and "cmake_source_dir" not in self._setup.text
            settings += self._setup.text
        elif plan.command and re.search(r"\bcmake\b", plan.command):
            certain, settings = False, settings + plan.command
        elif plan.cmake is None:
            return
        yield from CMakeChecks(self._have, settings, version, certain=certain, may_update=may_update).problems(top)

    def _meson(self) -> Iterator[PreflightProblem]:
        if self._backend != "mesonpy":
            return
        depth, path = 0, self._path("meson.build")
        languages = _MESON_LANGUAGES.search(re.sub(r"#.*", "", self._have.text(path)))
        for language in re.findall(r"\w+", languages[1].lower()) if languages else ():
            if (tool := _MESON_COMPILERS.get(language)) and not self._have.has_tool(tool):
                certain = self._certain and "FC" not in self._plan.env
                yield PreflightProblem.missing("tool", tool, path, self._plan, certain=certain)
        for number, line in enumerate(self._have.text(path).splitlines(), start=1):
            if "subdir_done" in line or "'''" in line:
                return
            depth += bool(re.match(r"\s*(?:if|foreach)\b", line)) - bool(re.match(r"\s*end(?:if|foreach)\b", line))
            found = re.fullmatch(r"(?:\w+ *= *)?(find_program|dependency)\('([\w.+-]+)'\) *(?:#.*)?", line)
            if depth or found is None or self._have.brings(found[2], f"{found[2]}.wrap"):
                continue
            name, place = found[2], f"{path}:{number}"
            certain = self._certain and not self._have.exists(self._path("subprojects"))
            if found[1] == "find_program":
                if providers.of_tool(name) and not self._have.has_tool(name):
                    yield PreflightProblem.missing("tool", name, place, self._plan, certain=certain)
            elif (provider := providers.of_name(name)) and not self._have.has_package(name, provider):
                yield PreflightProblem.missing("package", name, place, self._plan, certain=certain)

    def _path(self, name: str) -> str:
        return posixpath.normpath(posixpath.join(self._plan.package_dir, name))
