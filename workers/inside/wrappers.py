"""Puts our wrappers in front of the compilers and CMake, however a build comes to call them."""

import os
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from wheelyard.workers.inside.behaviour import (
    NAMES_INDIRECT_LIBRARY_FOLDERS,
    WRAPS_CCACHE_WITHOUT_A_CACHE,
    WRAPS_F95,
    WRAPS_RUSTC,
)
from wheelyard.workers.inside.native import MACHINE
from wheelyard.workers.inside.proxy import ADDRESS

HOME = Path("/tmp/wheelyard")
NOTES = HOME / "notes"
# Defines the shell function `ccache`, if the build has a cache. The wrappers are the same with and without one.
CACHE_FUNCTION = HOME / "ccache-function"
# In the output folder, so that the worker has it even if the build is killed.
TIMINGS = "timings"
# Where the wrappers of rustc and gfortran reach their cache, if the build has one.
TRACING = HOME / "tracing"

_BIN = HOME / "bin"
_COMPILERS = ("cc", "gcc", "clang", "gfortran", "c++", "g++", "clang++", *["f95"] * WRAPS_F95)
_TRIPLET = f"{MACHINE}-conda-linux-gnu"
_LAYERS = "/opt/wheelyard"


class CrossCompiler(TypedDict):
    # Where its tools are, and the prefix of their names.
    folder: str
    triplet: str
    # The variables of `before_compiler`.
    values: dict[str, str]


@dataclass(frozen=True)
class Wrappers:
    shell: str
    prefix_map: str
    output: str
    cflags: list[str]
    cxxflags: list[str]
    ldflags: list[str]
    nvccflags: list[str]
    gencodes: list[str]
    cmake_cache: dict[str, str]
    # The path of our CUDA layer's nvcc, which calls the wrapper by itself. Another nvcc is looked for on PATH.
    nvcc: str | None = None
    nvcc_takes_seed: bool = True
    # If there are any, they replace the architectures that the project gives to nvcc.
    forced_architectures: Sequence[str] = ()
    cross: CrossCompiler | None = None
    # A script that rewrites a compiler's arguments for the wheel's platform.
    before_compiler: str = ""

    def install(self, env: dict[str, str]) -> None:
        """Wrap the tools that `env` finds, and change `env` so that it finds the wrappers instead."""
        path = os.pathsep.join(part for part in env.get("PATH", "").split(os.pathsep) if part != str(_BIN))
        _BIN.mkdir(parents=True, exist_ok=True)
        if self.cross:
            self._offer_cross_tools(self.cross)
        for name in () if self.cross else (*_COMPILERS, *(f"{_TRIPLET}-{name}" for name in _COMPILERS)):
            if real := shutil.which(name, path=path):
                self._wrap_compiler(_BIN / name, real)
        for variable in ("CC", "CXX"):
            real = env.get(variable, "")
            if real.startswith("/") and Path(real).is_file() and not Path(real).is_relative_to(HOME):
                env[variable] = str(self._wrap_compiler(HOME / variable / Path(real).name, real))
        if real := self.nvcc or (shutil.which("nvcc", path=path) if self.gencodes else None):
            self._wrap_nvcc(real)
        if WRAPS_RUSTC and (real := shutil.which("rustc", path=path)):
            self._wrap_rustc(real, shutil.which("cargo", path=path))
        if real := shutil.which("cmake", path=path):
            cache = HOME / "initial-cache.cmake"
            cache.write_text(
                "".join(f'set({key} "{text}" CACHE STRING "")\n' for key, text in self.cmake_cache.items())
            )
            # scikit-build-core looks here before it looks at PATH.
            values = {"real": real, "cache": str(cache), "output": self.output}
            env["CMAKE_EXECUTABLE"] = str(self._write(_BIN / "cmake", "keep_logs.sh configure.sh cmake.sh", values))
        if (WRAPS_CCACHE_WITHOUT_A_CACHE or CACHE_FUNCTION.exists()) and (real := shutil.which("ccache", path=path)):
            self._write(_BIN / "ccache", "ccache.sh", {"real": real})
        if real := shutil.which("meson", path=path):
            is_proxied = env.get("https_proxy") == "http://{}:{}".format(*ADDRESS)
            launcher = str(Path(__file__).with_name("any_python") / "run_meson.py") if is_proxied else ""
            values = {"real": real, "launcher": launcher, "output": self.output}
            self._write(_BIN / "meson", "keep_logs.sh configure.sh meson.sh", values)
        env["PATH"] = f"{_BIN}{os.pathsep}{path}"

    def _wrap_nvcc(self, real: str) -> None:
        scripts = Path(__file__).parent
        retarget = [sys.executable, "-IS", str(scripts / "nvcc_architectures.py"), " ".join(self.forced_architectures)]
        values: dict[str, str | Sequence[str]] = {
            "real": real,
            "notes": str(NOTES),
            "compiling": self.nvccflags,
            "targets": self.gencodes,
            "retarget": retarget if self.forced_architectures else [],
            "ours": "yes" if self.nvcc else "",
            "seed_header": "" if self.nvcc_takes_seed else str(scripts / "nvcc_seed.h"),
        }
        self._write((HOME if self.nvcc else _BIN) / "nvcc", "cached.sh nvcc.sh", values)

    def _wrap_rustc(self, real: str, cargo: str | None) -> None:
        self._write(_BIN / "rustc", "traced.sh rustc.sh", {"real": real, **self._tracing_values()})
        # Corrosion, for one, looks for cargo only beside rustc.
        (_BIN / "cargo").unlink(missing_ok=True)
        if cargo:
            (_BIN / "cargo").symlink_to(cargo)

    def _tracing_values(self) -> dict[str, str]:
        return {"tracing": str(TRACING), "tools": str(Path(self.shell).parent)}

    def _offer_cross_tools(self, cross: CrossCompiler) -> None:
        """Expose each cross tool as TRIPLET-gcc, as gcc, and under the name that the build's Python expects."""
        for real in Path(cross["folder"]).glob(f"{cross['triplet']}-*"):
            name = real.name.removeprefix(f"{cross['triplet']}-")
            for tool in (_BIN / name, _BIN / real.name, _BIN / f"{_TRIPLET}-{name}"):
                if name in _COMPILERS:
                    self._wrap_compiler(tool, str(real))
                elif not tool.is_symlink():
                    tool.symlink_to(real)

    def _wrap_compiler(self, wrapper: Path, real: str) -> Path:
        is_fortran = "fortran" in wrapper.name or wrapper.name.endswith("f95")
        flags = {"cflags": [] if is_fortran else self.cflags, "cxxflags": self.cxxflags}
        facts = {"real": real, "folder": str(_BIN), "notes": str(NOTES), "cxx": "yes" if "++" in wrapper.name else ""}
        parts = f"{self.before_compiler} cached.sh compiler.sh"
        if is_fortran:
            parts = f"{self.before_compiler} traced.sh fortran.sh compiler.sh"
            facts |= self._tracing_values()
        program = Path(real).resolve()
        is_conda_for_linux = program.is_relative_to(_LAYERS) and not self.cross
        facts["runtimes"] = (
            str(program.parents[1] / "lib") if is_conda_for_linux and NAMES_INDIRECT_LIBRARY_FOLDERS else ""
        )
        if self.cross:
            facts |= self.cross["values"]
        return self._write(wrapper, parts, {**facts, **flags, "linking": self.ldflags, "prefix_map": self.prefix_map})

    def _write(self, wrapper: Path, parts: str, values: Mapping[str, str | Sequence[str]]) -> Path:
        lines = [
            f"{name}={shlex.quote(value)}" if isinstance(value, str) else f"{name}=({shlex.join(value)})"
            for name, value in {**values, "timings": f"{self.output}/{TIMINGS}"}.items()
        ]
        lines.append(f"[[ -f {CACHE_FUNCTION} ]] && source {CACHE_FUNCTION}")
        wrapper.parent.mkdir(exist_ok=True)
        body = [Path(__file__).with_name(part).read_text() for part in ("timing.sh", *parts.split())]
        wrapper.write_text("\n".join([f"#!{self.shell}", *lines, *body]))
        wrapper.chmod(0o755)
        return wrapper
