"""Describes the wheels that a build produced, and reads a wheel's metadata."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from packaging.metadata import parse_email
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version
from pydantic import BaseModel

from wheelyard.core.archives import CheckedZip, damage_as_value_error
from wheelyard.core.bombs import check_expansion
from wheelyard.core.errors import BuildFailedError
from wheelyard.core.limits import LARGEST_METADATA

_WHEEL_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.+!-]*\.whl")


class Artifact(BaseModel, frozen=True):
    filename: str
    sha256: str
    size: int


@dataclass(frozen=True)
class WheelNeeds:
    needs: list[str] = field(default_factory=list)
    architectures: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Delivery:
    """The wheels of one build, whose bytes are in the store."""

    wheels: Sequence[Artifact]
    lock_file: bytes
    channel: str
    # When the ref was read. Of two builds of a branch, the one that read it later is the current one.
    fetched_at: datetime
    variant: str
    needs: Mapping[str, WheelNeeds] = field(default_factory=dict)
    # Why the wheels must not be published, if they failed inspection or the test.
    rejection: str | None = None
    # Copies of local sources that the lock names.
    inputs: Sequence[str] = ()
    # Makes a wheel's unsigned provenance, and its SBOM.
    describe: Callable[[Artifact], tuple[bytes, bytes]] | None = None
    # The permission flags that `wheelyard rebuild` needs for this lock.
    rebuild_flags: Sequence[str] = ()
    against: Sequence[str] = ()
    # What the wheels were built from, if the request asked for one.
    sdist: Artifact | None = None

    @property
    def files(self) -> list[Artifact]:
        return [*self.wheels, *filter(None, [self.sdist])]

    def facts_of(self, wheel: Artifact) -> dict[str, Any]:
        verdict = {"rejected": self.rejection is not None, "unlisted_reason": self.rejection}
        return wheel.model_dump() | asdict(self.needs.get(wheel.filename, WheelNeeds())) | verdict


@dataclass(frozen=True)
class WheelMetadata:
    name: str
    version: str
    tags: frozenset[str]
    requires_python: str | None
    requires: tuple[str, ...]
    content: bytes


def read_wheel(path: Path, filename: str) -> WheelMetadata:
    """Read and validate a wheel's metadata. The file is untrusted: it comes from a sandbox or the network."""
    try:
        if not _WHEEL_NAME.fullmatch(filename):
            raise ValueError("its file name has invalid characters")
        name, version, _, tags = parse_wheel_filename(filename)
        with damage_as_value_error(), CheckedZip(path) as archive:
            sizes = [member.file_size for member in archive.infolist()]
            check_expansion(path.stat().st_size, sum(sizes), len(sizes))
            members = [member for member in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", member)]
            if len(members) != 1:
                raise ValueError(f"it has {len(members)} METADATA files")
            with archive.open(members[0]) as file:
                content = file.read(LARGEST_METADATA + 1)
        if len(content) > LARGEST_METADATA:
            raise ValueError(f"its METADATA is over {LARGEST_METADATA >> 20} MiB")
        fields, _ = parse_email(content)
        if (canonicalize_name(fields.get("name", "")), Version(fields.get("version", ""))) != (name, version):
            raise ValueError(f"its METADATA says {fields.get('name')!r} {fields.get('version')!r}")
    except ValueError as error:
        raise BuildFailedError(
            "invalid-wheel", f"{filename!r} is not a valid wheel: {error}.", "Check how the project makes its wheel."
        ) from error
    return WheelMetadata(
        name=name,
        version=str(version),
        tags=frozenset(map(str, tags)),
        requires_python=fields.get("requires_python"),
        requires=tuple(fields.get("requires_dist", ())),
        content=content,
    )
