"""Marks a wheel as built against its frameworks: in its version's local part, and in its requirements."""

import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from wheelyard.workers.inside import wheelzip

_FIELDS = re.compile(rb"\r?\n(?![ \t])")


def relabelled(wheel: Path, label: str, frameworks: Mapping[str, str], epoch: int) -> Path:
    """Return a copy of `wheel`. `frameworks` maps each one's name to the requirement on it."""
    scratch = Path(tempfile.mkdtemp())
    wheelzip.unpack(wheel, folder := scratch / "unpacked")
    name, built, rest = wheel.name.split("-", 2)
    version, info = labelled_version(built, label), wheelzip.dist_info(folder)
    (info / "METADATA").write_bytes(labelled_metadata((info / "METADATA").read_bytes(), version, frameworks))
    for top in (info, *folder.glob("*.data")):
        if top.suffix != ".data" or canonicalize_name(top.stem.rpartition("-")[0]) == canonicalize_name(name):
            top.rename(folder / f"{name}-{version}{top.suffix}")
    return wheelzip.pack(folder, f"{name}-{version}-{rest}", scratch, epoch, None, compress=False)


def labelled_version(built: str, label: str) -> str:
    try:
        version = Version(built)
    except InvalidVersion:
        raise wheelzip.BadWheelError(f"The wheel's version {built!r} is not valid.") from None
    return str(Version(f"{version}{'.' if version.local else '+'}{label}"))


def labelled_metadata(metadata: bytes, version: str, frameworks: Mapping[str, str]) -> bytes:
    """The project's own limits on a framework stay beside the new one. Its bare name is dropped, as it adds nothing."""
    headers, *description = re.split(rb"\r?\n\r?\n", metadata, maxsplit=1)
    fields = []
    for field in filter(None, _FIELDS.split(headers)):
        key, _, value = (part.strip() for part in field.decode(errors="replace").partition(":"))
        if key.lower() == "version":
            fields.append(f"Version: {version}".encode())
        elif not (key.lower() == "requires-dist" and canonicalize_name(value) in frameworks):
            fields.append(field)
    added = (f"Requires-Dist: {requirement}".encode() for requirement in frameworks.values())
    return b"\n".join([*fields, *(field for field in added if field not in fields), b"", *description])
