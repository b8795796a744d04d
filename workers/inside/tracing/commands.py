"""What is particular to rustc and to gfortran: which calls may be cached, and what they must be seen to write."""

import hashlib
import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path

# Only the number of jobs, and the shell's bookkeeping.
_IGNORED_VARIABLES = {"MAKEFLAGS", "MFLAGS", "CARGO_MAKEFLAGS", "_", "SHLVL", "OLDPWD"}
# These differ between commits, Pythons or machines, so they count only for a compile that asks for them.
_VARYING_VARIABLES = re.compile(
    "SOURCE_DATE_EPOCH|PATH|HOSTNAME|PYO3_.*|PYTHON.*|_PYTHON.*|"
    "CMAKE_BUILD_PARALLEL_LEVEL|MAX_JOBS|NPY_NUM_BUILD_JOBS|CARGO_BUILD_JOBS|NUM_JOBS|OMP_NUM_THREADS"
)
_ARTIFACT = re.compile(rb'^\{(?:"\$message_type":"artifact",)?"artifact":(".*?"),"emit"', re.MULTILINE)
# These depend on a pipe, on the state that the last compile left, or on the machine's processor.
_UNREPEATABLE = re.compile(r"^-$|/dev/stdin|/dev/fd/|/proc/self/fd/|incremental=|target[-_]cpu=native")
_CLOCK_MACRO = re.compile(rb"__(?:DATE|TIME|TIMESTAMP)__")


@dataclass(frozen=True)
class Command:
    folder: str
    argv: list[str]
    env: dict[str, str]

    def key(self, toolchain: str) -> str:
        names = sorted(name for name in self.env.keys() - _IGNORED_VARIABLES if not counts_if_read(name))
        parts = [toolchain, self.folder, self.argv, [(name, self.env[name]) for name in names]]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    @cached_property
    def _words(self) -> list[str]:
        """The arguments, with those in an @file, which cargo and Ninja write when there are too many."""
        files = (Path(self.folder, word[1:]) for word in self.argv if word.startswith("@"))
        return [*self.argv, *(word for file in files for word in os.fsdecode(file.read_bytes()).split())]

    @property
    def subject(self) -> str:
        return self.env.get("CARGO_CRATE_NAME") or next(iter(self.promised_outputs(b"")), self.argv[-1])

    @property
    def is_cacheable(self) -> bool:
        return not any(map(_UNREPEATABLE.search, self._words)) and "LD_PRELOAD" not in self.env

    @property
    def is_counted(self) -> bool:
        """Whether it is among the build's hits and misses."""
        return True

    @property
    def shared_folders(self) -> set[str]:
        """Other compiles fill these meanwhile. A file in one counts only if it is read."""
        return set()

    def promised_outputs(self, diagnostics: bytes) -> list[str]:
        return [value for option, value in pairwise(self.argv) if option == "-o"]

    def reads_the_clock(self, inputs: Iterable[str]) -> bool:
        return False


class Rustc(Command):
    @property
    def is_counted(self) -> bool:
        return "CARGO_CRATE_NAME" in self.env

    @property
    def shared_folders(self) -> set[str]:
        named = (word.removeprefix("dependency=") for word in self._words if word.startswith("dependency="))
        return {os.path.realpath(Path(self.folder, folder)) for folder in named}

    def promised_outputs(self, diagnostics: bytes) -> list[str]:
        return [*super().promised_outputs(diagnostics), *map(json.loads, _ARTIFACT.findall(diagnostics))]


class Gfortran(Command):
    def reads_the_clock(self, inputs: Iterable[str]) -> bool:
        texts = (path.read_bytes() for path in map(Path, inputs) if path.is_file())
        return any(map(_CLOCK_MACRO.search, (*map(os.fsencode, self.argv), *texts)))


def counts_if_read(variable: str) -> bool:
    return _VARYING_VARIABLES.fullmatch(variable) is not None


def read_command(file: Path) -> Command:
    """Read what `traced.sh` wrote."""
    language, folder, count, *rest = os.fsdecode(file.read_bytes()).split("\0")[:-1]
    env = {name: value for name, _, value in (entry.partition("=") for entry in rest[int(count) :])}
    return {"rust": Rustc, "fortran": Gfortran}[language](folder, rest[: int(count)], env)
