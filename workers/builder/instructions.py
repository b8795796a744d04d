"""Turns a plan into what the build's sandbox is given: variables, the wrappers' flags, and the script to run."""

import json
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

from wheelyard.images.layers import BASH, Image, LayerRole
from wheelyard.recipes.model import CMake
from wheelyard.recipes.plans import Plan
from wheelyard.workers.builder.setup import BuilderSetup
from wheelyard.workers.runtime.job_setup import JobSetup
from wheelyard.workers.runtime.paths import (
    CERTIFICATES,
    ENVIRONMENT,
    OUTPUT,
    PROJECT,
    REQUIREMENTS,
    SCRIPT_FOLDER,
    SCRIPT_PACKAGE,
)
from wheelyard.workers.sources.project_files import BuildSystem

READ_THE_LOG = "The first error in the log above usually names the cause."

# `nproc` prints OMP_NUM_THREADS, so `make -j$(nproc)` in a project's own script gets the job count too.
_JOB_VARIABLES = ("CMAKE_BUILD_PARALLEL_LEVEL", "MAX_JOBS", "NPY_NUM_BUILD_JOBS", "CARGO_BUILD_JOBS", "OMP_NUM_THREADS")
_PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")


def helper_command(image: Image, module: str) -> list[str]:
    """Return the command that runs a module of `workers/inside/` on the helpers layer's Python."""
    return [str(image.layer(LayerRole.HELPERS).prefix / "bin/python"), "-s", "-m", f"{SCRIPT_PACKAGE}.{module}"]


@dataclass(frozen=True)
class Instructions:
    setup: BuilderSetup
    plan: Plan
    jobs: int

    @property
    def folder(self) -> str:
        return str(PurePosixPath(PROJECT, self.plan.package_dir))

    @cached_property
    def _added(self) -> JobSetup:
        """What the platform and the toolchains add."""
        image = self.setup.image
        of_platform = self.setup.platform.build_setup(self.setup.target, image)
        return sum((toolchain.build_setup(image, self.plan) for toolchain in self.setup.toolchains), of_platform)

    @cached_property
    def placeholders(self) -> dict[str, str]:
        return {
            "python": self.setup.target.version,
            "python_executable": f"{ENVIRONMENT}/bin/python",
            "jobs": str(self.jobs),
            "project": PROJECT,
            "package": self.folder,
            **self._added.placeholders,
        }

    def fill(self, text: str, **more: str) -> str:
        """Replace the placeholders. Other braces, and the shell's `${name}`, stay as they are."""
        values = self.placeholders | more
        return _PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), text)

    def variables(self, epoch: int) -> dict[str, str]:
        return {
            "PATH": ":".join([f"{ENVIRONMENT}/bin", *self._added.path, self.setup.image.path]),
            "VIRTUAL_ENV": ENVIRONMENT,
            "SOURCE_DATE_EPOCH": str(epoch),
            "PYTHONDONTWRITEBYTECODE": "1",
            "PIP_FIND_LINKS": REQUIREMENTS,
            "MAKEFLAGS": f"-j{self.jobs}",
            **dict.fromkeys(_JOB_VARIABLES, str(self.jobs)),
            **self._added.env,
            **{name: self.fill(value) for name, value in self.plan.env.items()},
        }

    def wrappers(self) -> dict[str, object]:
        """Return the arguments of `inside.wrappers.Wrappers`."""
        plan, added = self.plan, self._added
        return {
            "shell": BASH,
            "output": OUTPUT,
            "cflags": [*added.default_cflags, *self._fill_all(plan.cflags), *added.cflags],
            "cxxflags": self._fill_all(plan.cxxflags),
            "ldflags": [*self._fill_all(plan.ldflags), *added.ldflags],
            "nvccflags": self._fill_all(plan.nvccflags),
            "cmake_cache": self._cmake_cache(),
            **added.wrappers,
        }

    def build_script(self, system: BuildSystem) -> str:
        if self.plan.command is not None:
            return self.fill(self.plan.command)
        return self._cmake_script(self.plan.cmake) if self.plan.cmake else self.hook_script("wheel", system)

    def hook_script(self, hook: str, system: BuildSystem) -> str:
        settings = {
            name: self.fill(value) if isinstance(value, str) else self._fill_all(value)
            for name, value in self.plan.config_settings.items()
        }
        call = {"hook": hook, "backend": system.backend, "backend_path": system.backend_path}
        arguments = json.dumps(call | {"config_settings": settings, "output": OUTPUT})
        return shlex.join([f"{ENVIRONMENT}/bin/python", f"{SCRIPT_FOLDER}/any_python/call_backend.py", arguments])

    def _cmake_script(self, cmake: CMake) -> str:
        defines = {"CMAKE_BUILD_TYPE": "Release", **cmake.defines}
        configure = ["cmake", self.folder, "-G", "Unix Makefiles"]
        configure += [f"-D{name}={self.fill(value)}" for name, value in defines.items()]
        folder = f"./{cmake.build_dir}"
        makes = [["make", f"-j{self.jobs}", *target] for target in [[name] for name in cmake.targets] or [[]]]
        return "\n".join(["set -x", *map(shlex.join, [["mkdir", "-p", folder], ["cd", folder], configure, *makes])])

    def _cmake_cache(self) -> dict[str, str]:
        paths = {"EXECUTABLE": "python_executable", "INCLUDE_DIR": "python_include", "LIBRARY": "python_library"}
        # The prefixes of FindPythonInterp and FindPythonLibs, of FindPython, and of FindPython2 or FindPython3.
        modules = ("PYTHON", "Python", f"Python{self.setup.target.python_version[0]}")
        cache = {f"{module}_{name}": self.placeholders[path] for module in modules for name, path in paths.items()}
        cache |= self._added.cmake_cache
        for download in self.plan.downloads:
            if download.fetch_content:
                cache[f"FETCHCONTENT_SOURCE_DIR_{download.fetch_content.upper()}"] = f"{PROJECT}/{download.path}"
        has_certificates = self.plan.network or self.setup.image.find(LayerRole.PROXY)
        return cache | ({"CMAKE_TLS_CAINFO": CERTIFICATES} if has_certificates else {})

    def _fill_all(self, texts: Iterable[str]) -> list[str]:
        return [self.fill(text) for text in texts]
