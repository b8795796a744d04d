"""Calls auditwheel, which bundles the libraries that a wheel needs and chooses its manylinux tag."""

import importlib
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from wheelyard.workers.inside import wheelzip
from wheelyard.workers.inside.forks import in_a_fork
from wheelyard.workers.inside.native import MACHINE


@dataclass(frozen=True)
class Auditwheel:
    policy: str
    epoch: int
    library_path: str
    # Globs of the libraries not to bundle, each with its folder in the user's site-packages, if it has one.
    excluded: dict[str, str | None]
    # The prefix of the `newer_runtime` layer, if the image has one.
    newer_runtime: str | None

    def repair(
        self, wheel: Path, folder: Path, also_excluded: Iterable[str] = (), prepare: Callable[[], None] | None = None
    ) -> str:
        """Fill `folder` with the repaired wheel's files, and return its name. `prepare` runs in the fork."""
        env = {"SOURCE_DATE_EPOCH": str(self.epoch), "LD_LIBRARY_PATH": self.library_path or "/nowhere"}
        output = folder.with_suffix(".audited")

        def before_main() -> None:
            _leave_unpacked(folder)
            if prepare:
                prepare()

        command = ["repair", "-z", "0", "--plat", self.policy, "-w", str(output)]
        command += [*(f"--exclude={glob}" for glob in (*self.excluded, *also_excluded)), str(wheel)]
        if status := in_a_fork("auditwheel.main", command, env, before_main):
            in_a_fork("auditwheel.main", ["show", str(wheel)], env)  # the error of `repair` does not name the library
            sys.exit(status)
        if (repaired := next(output.glob("*.whl"))).stat().st_size:  # a version that has other functions
            wheelzip.unpack(repaired, folder)
        return repaired.name

    def excludes(self, library: str) -> bool:
        return any(fnmatchcase(library, glob) for glob in self.excluded)

    def searched_folders(self) -> list[Path]:
        """Return where it looks for a library after the binary's own run paths."""
        configured = importlib.import_module("auditwheel.lddtree").parse_ld_so_conf("/etc/ld.so.conf")
        folders = [*self.library_path.split(":"), *configured, "/lib", "/lib64", "/usr/lib", "/usr/lib64"]
        return [Path(folder) for folder in folders if folder]


def _leave_unpacked(folder: Path) -> None:
    """Make this process's auditwheel move its files to `folder`, and leave its wheel empty."""

    def move(files: Path, wheel: Path, *_: object) -> None:
        for file in wheelzip.files_in(files.rename(folder)):
            wheelzip.set_usual_mode(file, file.stat().st_mode)
        wheel.touch()

    wheeltools: Any = importlib.import_module("auditwheel.wheeltools")
    wheeltools.dir2zip, wheeltools.rewrite_record = move, lambda _: None  # we write another RECORD


def load_auditwheel() -> None:
    """Do all that needs no wheel, while the build still runs."""
    for part in ("main", "repair", "wheel_abi"):
        importlib.import_module(f"auditwheel.{part}")
    # It would read a binary's symbols again for each of its policies.
    elfutils: Any = importlib.import_module("auditwheel.elfutils")
    elfutils.get_undefined_symbols = cache(elfutils.get_undefined_symbols)
    # It would render all that it found as JSON, for a debug log that is off.
    wheel_abi: Any = importlib.import_module("auditwheel.wheel_abi")
    wheel_abi.json = SimpleNamespace(dumps=lambda _: "")
    system_libraries()


@cache
def system_libraries() -> frozenset[str]:
    """Return the libraries that manylinux lets a wheel expect on every system."""
    policy = importlib.import_module("auditwheel.policy")
    policies = policy.WheelPolicies(libc=policy.Libc.GLIBC, arch=policy.Architecture(MACHINE))
    return frozenset({"ld-linux-x86-64.so.2", "ld-linux-aarch64.so.1", *policies.lowest.whitelist})
