"""Reads a file on this machine, or the files that were uploaded."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from wheelyard.core.addresses import AllowedAddresses
from wheelyard.core.files import is_inside
from wheelyard.core.records import Finding
from wheelyard.recipes.requirement_files import read_requirements
from wheelyard.recipes.requirement_sets.model import RequirementSet


def read_local(
    path: Path, allowed: AllowedAddresses, extras: Sequence[str] = (), groups: Sequence[str] = ()
) -> RequirementSet:
    findings: list[Finding] = []
    listed = read_requirements(path.absolute().parent, [f"-r {path.name}"], allowed, findings.append)
    search = listed.wanted[0].search if listed.wanted else listed.search
    return RequirementSet(replace(listed, search=search), allowed, findings=tuple(findings))


def read_uploaded(
    files: Mapping[str, str],
    main: str,
    allowed: AllowedAddresses,
    extras: Sequence[str] = (),
    groups: Sequence[str] = (),
) -> RequirementSet:
    """`files` maps each path to its text, and `main` is one of those paths."""
    with tempfile.TemporaryDirectory() as folder:
        for name in (name for name in files if is_inside(Path(folder), Path(folder, name))):
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_text(files[name], "utf-8")
        return read_local(Path(folder, main), allowed, extras, groups)
