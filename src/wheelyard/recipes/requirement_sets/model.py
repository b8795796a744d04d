"""The requirements of a wheelhouse, from whichever kind of file has them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from wheelyard.core.addresses import AllowedAddresses
from wheelyard.core.records import Finding
from wheelyard.recipes.requirements import Requirements


@dataclass(frozen=True)
class RequirementSet:
    # Its `search` applies to every package. Markers are still in the texts.
    requirements: Requirements
    # Where its addresses, and their redirects, may lead.
    allowed: AllowedAddresses
    # A lock file's own URLs for each name, each with `#sha256=`. They are used if no index has a file with that hash.
    locked_urls: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # The Pythons that the file says it is for, as a specifier.
    requires_python: str | None = None
    # If there are any, one of these markers must hold for the target.
    environments: tuple[str, ...] = ()
    # The files on this machine that it was read from.
    paths: tuple[Path, ...] = ()
    findings: tuple[Finding, ...] = ()
