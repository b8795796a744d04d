"""The wheel tags that a Python on a given system accepts, most preferred first."""

from collections.abc import Sequence

from packaging import tags

_LEGACY_ALIASES = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}


def is_sdist(filename: str) -> bool:
    """A build's files are its wheels, and at most one sdist."""
    return not filename.endswith(".whl")


def is_for_several_pythons(wheel_name: str) -> bool:
    python, abi = wheel_name.split("-")[-3:-1]
    return abi.startswith("abi3") or (abi == "none" and python.startswith("py"))


def manylinux_platforms(glibc_minor: int, architecture: str = "x86_64") -> list[str]:
    platforms = []
    for minor in range(glibc_minor, 4, -1):
        platforms.append(f"manylinux_2_{minor}_{architecture}")
        if minor in _LEGACY_ALIASES:
            platforms.append(f"{_LEGACY_ALIASES[minor]}_{architecture}")
    return [*platforms, f"linux_{architecture}"]


def abi_of(version: tuple[int, int], *, free_threaded: bool = False) -> str:
    flags = "t" if free_threaded else "mu" if version < (3, 0) else "m" if version < (3, 8) else ""
    return f"cp{version[0]}{version[1]}{flags}"


def interpreter_tags(
    version: tuple[int, int], platforms: Sequence[str], *, free_threaded: bool = False
) -> list[tags.Tag]:
    return [
        *tags.cpython_tags(version, [abi_of(version, free_threaded=free_threaded)], platforms),
        *tags.compatible_tags(version, f"cp{version[0]}{version[1]}", platforms),
    ]
