"""Explains how two sdists differ, with the code that does so for wheels."""

import shutil
import zipfile
from pathlib import Path

from wheelyard.core.records import Difference
from wheelyard.wheels.causes import Circumstances
from wheelyard.wheels.differences import compare_wheels
from wheelyard.wheels.sdists import files_of


def compare_sdists(name: str, first: Path, second: Path, scratch: Path, known: Circumstances) -> list[Difference]:
    """Each path starts with the sdist's `name`, since a wheel may have a file with the same path."""
    found = compare_wheels(_as_zip(first, scratch / "1.zip"), _as_zip(second, scratch / "2.zip"), scratch, known)
    return [
        each.model_copy(update={"path": f"{name}/{each.path}", "place": each.place.replace(" wheel", " sdist")})
        if each.path != "the zip itself"
        else each.model_copy(update={"path": name, "place": "in a link or a folder, and no file"})
        for each in found
    ]


def _as_zip(sdist: Path, target: Path) -> Path:
    with zipfile.ZipFile(target, "w") as archive:
        for file in files_of(sdist):
            member = zipfile.ZipInfo(file.path.encode(errors="replace").decode())
            member.external_attr = (0o755 if file.is_executable else 0o644) << 16
            if content := file.open():
                with archive.open(member, "w", force_zip64=True) as copy:
                    shutil.copyfileobj(content, copy)
    return target
