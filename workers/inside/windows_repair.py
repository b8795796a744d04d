"""Repairs a Windows wheel: renames its extension modules, corrects its tags and runs delvewheel."""

import os
import re
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from wheelyard.workers.inside import retag, survey, wheelzip
from wheelyard.workers.inside.deflating import Deflater
from wheelyard.workers.inside.forks import in_a_fork
from wheelyard.workers.inside.licences import add_licences
from wheelyard.workers.inside.portable_executables import WITH_PYTHON, Executable, executables_among, executables_in
from wheelyard.workers.inside.repair import LinuxRepair, serve

_PLATFORM = "win_amd64"
_LINUX_SUFFIX = re.compile(r"\.(?:cpython-[\w-]+|abi3)\.so$")
_RESERVED = re.compile(r'(?i)(?:^|/)(?:con|prn|aux|nul|com[1-9]|lpt[1-9])(?:[./]|$)|[<>:"\\|?*]|[. ](?:/|$)')
_BUILD_FOLDERS = ("/project", "/tmp")


@dataclass(frozen=True)
class WindowsRepair(LinuxRepair):
    def _finish(self, wheel: Path, deflater: Deflater) -> dict[str, Any]:
        scratch = Path(tempfile.mkdtemp(prefix="repair-"))
        folder, name = scratch / "built", wheel.name
        wheelzip.unpack(wheel, folder)
        linux_binaries = survey.binaries_in(folder)
        if (own := executables_in(folder)) or linux_binaries:
            name = self._true_name(wheel.name, own)
            retag.make_platform_specific(folder, name)
            own = self._adjusted(folder, stable="abi3" in name.split("-")[-2])
        searched = _searched_folders(folder)
        if lacking := {dll for each in own for dll in each.lacking(*searched) if not self._is_excluded(dll)}:
            folder = self._run_delvewheel(folder, name, scratch, lacking)
        executables = executables_in(folder)
        packages = add_licences(folder, wheelzip.dist_info(folder), [each.path for each in executables], self.prefixes)
        for package in packages:
            print("Added the licence of {name} {version}: {licence}".format_map(package))
        finished = wheelzip.pack(folder, name, Path(self.output), self.epoch, self.build_tag, deflater=deflater)
        print(f"Wrote {finished.name}")
        built = {each.path.relative_to(scratch / "built") for each in own}
        bundled = [str(path) for each in executables if (path := each.path.relative_to(folder)) not in built]
        facts = {
            "binaries": survey.describe_binaries(folder, survey.binaries_in(folder)),
            **survey.describe_files(folder),
        }
        searched = _searched_folders(folder)
        facts["binaries"] += [each.describe(folder, executables, searched) for each in executables]
        facts["unfit_names"] = _unfit_names(folder)
        return facts | {"filename": finished.name, "built_as": wheel.name, "bundled": bundled, "packages": packages}

    def _true_name(self, filename: str, executables: list[Executable]) -> str:
        *release, pythons, abis, _ = filename.removesuffix(".whl").split("-")
        if abis == "none" and any(each.python_symbols for each in executables):
            pythons, abis = self.python_tag, self.abi
        return "-".join([*release, pythons, abis, _PLATFORM]) + ".whl"

    def _adjusted(self, folder: Path, *, stable: bool) -> list[Executable]:
        """Rename the modules, which Linux's Python gave Linux suffixes. With `stable`, link them to python3.dll."""
        for each in executables_in(folder):
            if stable and each.python_symbols:
                each.use_stable_abi(f"python{self.abi.removeprefix('cp')}.dll")
            is_extension = (each.is_module and each.path.suffix in (".so", ".pyd")) or _LINUX_SUFFIX.search(
                each.path.name
            )
            if is_extension and not each.path.stem.endswith(_PLATFORM):
                suffix = ".pyd" if stable else f".{self.abi}-{_PLATFORM}.pyd"
                each.path.rename(each.path.with_name(each.path.name.partition(".")[0] + suffix))
        return executables_in(folder)

    def _is_excluded(self, dll: str) -> bool:
        return any(fnmatchcase(dll, glob) for glob in self.excluded)

    def _run_delvewheel(self, folder: Path, name: str, scratch: Path, lacking: set[str]) -> Path:
        """Bundle the `lacking` DLLs, and return the repaired folder. DLLs that Windows already finds stay in place."""
        executables = executables_in(folder)
        found = {each.path.name.lower() for each in executables} - lacking
        places = [*_folders_with_dlls(folder), *self.library_path.split(":")]
        places += [place for root in _BUILD_FOLDERS for place in _folders_with_dlls(Path(root), but=scratch)]

        def has_a_stale_copy(place: str) -> bool:
            copies = executables_among(path for path in Path(place).glob("*") if path.name.lower() in lacking)
            return any(each.misses_in(copy) for copy in copies for each in executables)

        places = sorted(filter(None, places), key=has_a_stale_copy)
        wheel = wheelzip.pack(folder, name, scratch, self.epoch, None, compress=False)
        options = ["--analyze-existing", "--analyze-existing-exes", "--strip", "--no-diagnostic"]
        options += ["--exclude", ":".join([*self.excluded, *WITH_PYTHON, *sorted(found)])]
        options += ["--add-path", ":".join(places), "--wheel-dir", str(scratch / "out")]
        strip = ":".join(f"{prefix}/x86_64-w64-mingw32/bin" for prefix in self.prefixes)
        env = {"SOURCE_DATE_EPOCH": str(self.epoch), "PATH": strip}
        if status := in_a_fork("delvewheel.__main__", ["repair", *options, str(wheel)], env):
            sys.exit(status)
        wheelzip.unpack(next((scratch / "out").glob("*.whl")), scratch / "repaired")
        return scratch / "repaired"


def _searched_folders(folder: Path) -> list[Path]:
    """Return the wheel's extra DLL search folders. A package that calls add_dll_directory is assumed to add all."""
    adds = any(b"add_dll_directory" in path.read_bytes() for path in wheelzip.files_in(folder) if path.suffix == ".py")
    return list(map(Path, _folders_with_dlls(folder))) if adds else list(folder.glob("*.data/platlib"))


def _unfit_names(folder: Path) -> list[str]:
    names = [str(path.relative_to(folder)) for path in wheelzip.files_in(folder)]
    counts = Counter(map(str.lower, names))
    return [name for name in names if counts[name.lower()] > 1 or _RESERVED.search(name)][:50]


def _folders_with_dlls(root: Path, but: Path | None = None) -> list[str]:
    folders = (folder for folder, _, names in os.walk(root) if any(name.lower().endswith(".dll") for name in names))
    return sorted(folder for folder in folders if not (but and Path(folder).is_relative_to(but)))


if __name__ == "__main__":
    serve(WindowsRepair)
