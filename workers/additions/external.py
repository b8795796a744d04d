"""Reads the `[external]` table of PEP 725, in which a project names the tools and libraries that its build needs."""

import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import unquote

from packaging.markers import Marker

from wheelyard.core import nvidia
from wheelyard.core.platforms import NATIVE
from wheelyard.core.records import Addition, Finding
from wheelyard.workers.cibuildwheel.installs import is_in_the_image
from wheelyard.workers.platforms.registry import PLATFORMS
from wheelyard.workers.tables import providers

_KEYS = ("build-requires", "host-requires", "build-host-requires")
_MOST_ENTRIES = 200
_LONGEST_ENTRY = 500
# Earlier drafts wrote pkg:generic/zlib and virtual:compiler/c for dep:generic/zlib and dep:virtual/compiler/c.
_ADDRESS = re.compile(r"(?:dep:|pkg:|(?=virtual:))(?P<type>[a-z][a-z0-9.+-]*)[/:](?P<path>[^\s@?#]+)(?:[@?#].*)?", re.I)
_VIRTUAL: Mapping[str, tuple[str, ...]] = {
    **dict.fromkeys(("compiler/c", "compiler/cxx", "compiler/cpp", "compiler/c++", "interface/openmp"), ()),
    "compiler/fortran": ("gfortran",),
    "compiler/go": ("go-nocgo",),
    "compiler/rust": ("rust",),
    "interface/blas": ("openblas",),
    "interface/lapack": ("openblas",),
    "interface/mpi": ("openmpi",),
}
# A package of a language's own registry, such as PyPI, is no system library even where the names agree.
_TYPES_OF_LIBRARIES = {"generic", "github", "gitlab", "bitbucket", "conda", "deb", "rpm", "apk"}


def external_needs(
    pyproject: Mapping[str, Any], report: Callable[[Finding], None], markers: Mapping[str, str] | None = None
) -> list[Addition]:
    """Return the conda-forge packages for the entries. `markers` replace Linux's, and this Python's version."""

    def refuse(subject: str, problem: str) -> None:
        report(Finding.warning("external-ignored", f"{subject} in [external] is ignored: {problem}."))

    table = pyproject.get("external", {})
    if not isinstance(table, dict):
        refuse("Everything", "it must be a table")
        return []
    found: dict[str, Addition] = {}
    for key in _KEYS:
        if not isinstance(entries := table.get(key, []), list) or len(entries) > _MOST_ENTRIES:
            refuse(key, f"it must be a list of at most {_MOST_ENTRIES} strings")
            continue
        for entry in entries:
            try:
                packages = _packages_of(
                    entry, {**PLATFORMS[NATIVE.name].markers, **(markers or {})}, is_tool=key == "build-requires"
                )
            except ValueError as error:
                refuse(repr(entry)[:100], str(error))
                continue
            for name in (each for package in packages for each in providers.packages_for(package)):
                why = f"{key} in [external] names {entry.partition(';')[0].strip()[:100]}."
                found.setdefault(name, Addition(name=name, why=why))
    return list(found.values())


def _packages_of(entry: object, markers: dict[str, str], *, is_tool: bool) -> tuple[str, ...]:
    address, _, marker = entry.partition(";") if isinstance(entry, str) else ("", "", "")
    if len(address + marker) > _LONGEST_ENTRY or (found := _ADDRESS.fullmatch(address.strip())) is None:
        raise ValueError('write it like "dep:generic/zlib" or "dep:virtual/compiler/rust"')
    if marker.strip() and not _holds(marker, markers):
        return ()
    kind, path = found["type"].lower(), unquote(found["path"]).lower().strip("/")
    if kind == "virtual" and path in _VIRTUAL:
        return _VIRTUAL[path]
    if kind in _TYPES_OF_LIBRARIES:
        name = path.rpartition("/")[2]
        # For the host, curl is the library and not the program.
        provider = providers.of_system_package(name if is_tool else f"{name}-dev") or providers.of_system_package(name)
        if is_in_the_image(name) and (is_tool or provider is None or provider.is_tool):
            return ()
        if provider and not nvidia.is_package(provider.package):
            return (provider.package,)
    raise ValueError("Wheelyard knows no package for it. List conda-forge's name under `packages` in a recipe")


def _holds(marker: str, markers: dict[str, str]) -> bool:
    try:
        return Marker(marker.strip()).evaluate(markers)
    except (ValueError, SyntaxError, RecursionError, KeyError):
        raise ValueError("its marker, after the semicolon, is not valid") from None
