"""Corrects the tags and layout of a wheel that contains binaries."""

import re
import shutil
from pathlib import Path

from wheelyard.workers.inside import wheelzip
from wheelyard.workers.inside.native import MACHINE
from wheelyard.workers.inside.survey import python_symbols


def true_name(filename: str, binaries: list[Path], python_tag: str, abi: str) -> str:
    """Return the file name with tags that match the binaries. auditwheel chooses the manylinux tag later."""
    *release, pythons, abis, _ = filename.removesuffix(".whl").split("-")
    if abis == "none" and any(map(python_symbols, binaries)):
        pythons, abis = python_tag, abi
    return "-".join([*release, pythons, abis, f"linux_{MACHINE}"]) + ".whl"


def library_folders(folder: Path) -> list[Path]:
    """Return the folders under .data whose files are installed in site-packages."""
    return [*folder.glob("*.data/purelib"), *folder.glob("*.data/platlib")]


def make_platform_specific(folder: Path, filename: str) -> bool:
    """Mark the wheel as platform-specific, and return whether it must be packed again.

    auditwheel reads the WHEEL file, and refuses binaries under purelib.
    """
    description = wheelzip.dist_info(folder) / "WHEEL"
    text = description.read_text("utf-8") if description.is_file() else ""
    mended = re.sub(r"(?mi)^Root-Is-Purelib:.*$", "Root-Is-Purelib: false", text)
    if mended != text:
        description.write_text(mended, "utf-8")
    libraries = library_folders(folder)
    for library in libraries:
        shutil.copytree(library, folder, copy_function=shutil.move, dirs_exist_ok=True)
        shutil.rmtree(library)
    tag = "-".join(filename.removesuffix(".whl").split("-")[-3:])
    return bool(libraries) or mended != text or re.findall(r"(?m)^Tag: *(\S+)", text) != [tag]
