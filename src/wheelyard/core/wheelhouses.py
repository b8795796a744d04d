"""A wheelhouse is the set of wheels that installs a list of requirements. These are its records."""

import re
from collections.abc import Iterable
from datetime import datetime
from enum import StrEnum, auto
from typing import Any, Self

from packaging.utils import canonicalize_name
from packaging.version import Version
from pydantic import BaseModel, Field

from wheelyard.core.errors import InputError, WheelyardError
from wheelyard.core.records import Diagnosis, Finding, Problem, Status
from wheelyard.core.targets import LINUX

ALL = "all"
# Stands for the version of a source that only its build can tell.
UNKNOWN_VERSION = Version("0")
_NAME = re.compile(r"[A-Za-z0-9](?:[A-Za-z0-9._-]{0,200}[A-Za-z0-9])?")


class Origin(StrEnum):
    PUBLISHED = auto()  # downloaded from an upstream index or a URL
    BUILT = auto()  # built from source for a wheelhouse
    PROJECT = auto()  # a release of one of this service's projects


class PackageState(StrEnum):
    WAITING = auto()  # for its build requirements
    QUEUED = auto()
    BUILDING = auto()
    READY = auto()
    FAILED = auto()
    HELD = auto()  # its build needs a package that has failed, or that the plan lacks so far


class PackageWheel(BaseModel, frozen=True):
    filename: str
    sha256: str
    size: int
    url: str | None = None


class Package(BaseModel, frozen=True):
    id: str = Field(description="Unique in its wheelhouse. One release can be there twice: built, and as published.")
    name: str
    version: str
    platform: str = LINUX
    origin: Origin
    why: str = Field(default="", description="Why it is built, or why it is not although that was asked for.")
    source: str = Field(description="Where its wheel or its source came from.")
    is_installed: bool = Field(default=False, description="False if only builds need it.")
    is_direct: bool = Field(default=False, description="The requirements name it.")
    requires: list[str] = Field(default=[], description="The ids of its dependencies.")
    built_with: list[str] = Field(default=[], description="The ids of the packages in its build's environment.")
    state: PackageState
    wheel: PackageWheel | None = None
    reused: bool = Field(default=False, description="An earlier request built it.")
    build: int | None = None
    lock_sha256: str | None = None
    error: Problem | None = None
    diagnosis: Diagnosis | None = None

    def __str__(self) -> str:
        is_unknown = self.wheel is None and self.version == str(UNKNOWN_VERSION)
        return self.name if is_unknown else f"{self.name} {self.version}"


class PlannedPackage(Package, frozen=True):
    """What a worker needs is opaque here, and may hold credentials. A field of the type Package leaves it out."""

    # Equal for two packages if one build serves both. None if there is nothing to build.
    job_key: str | None = None
    job: dict[str, Any] | None = None
    # A wheel that is not built, as a lock pins it.
    pin: dict[str, Any] | None = None

    def failed_with(self, error: WheelyardError, diagnosis: Diagnosis | None = None) -> Self:
        found = diagnosis or error.plain_diagnosis
        return self.model_copy(update={"state": PackageState.FAILED, "error": error.problem, "diagnosis": found})


class FromSource(BaseModel, frozen=True):
    """The packages to build even if they have a wheel."""

    names: tuple[str, ...] = ()

    @classmethod
    def parse(cls, values: Iterable[str]) -> Self:
        names = [name.strip(":") for value in values for name in value.replace(",", " ").split()]
        if (bad := next((name for name in names if not _NAME.fullmatch(name)), None)) is not None:
            message = f"{bad[:80]!r} is not the name of a package."
            raise InputError("bad-from-source", message, f"Give names with no version, or `{ALL}`.")
        normal = sorted(set(map(canonicalize_name, names)))
        return cls(names=tuple(normal))

    @property
    def is_all(self) -> bool:
        return ALL in self.names


class Wheelhouse(BaseModel, frozen=True):
    id: int
    file: str = Field(description="The name of the file that has the requirements.")
    python: str
    platform: str
    from_source: list[str] = []
    status: Status
    packages: list[Package] = Field(default=[], description="Empty until the requirements are resolved, and in lists.")
    findings: list[Finding] = []
    error: Problem | None = None
    tasks: list[int] = Field(default=[], description="The builds whose logs show the resolving and the test.")
    index_url: str | None = None
    archive_url: str | None = None
    pylock_url: str | None = None
    requirements_url: str | None = None
    report_url: str | None = None
    install_command: str | None = None
    requested_by: str | None = None
    pinned: bool = Field(default=False, description="Retention never removes it.")
    created_at: datetime
    finished_at: datetime | None = None

    @property
    def installed(self) -> list[Package]:
        return [package for package in self.packages if package.is_installed]
