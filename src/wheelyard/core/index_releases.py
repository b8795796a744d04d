"""Which releases a `pypi:NAME` project builds."""

from collections.abc import Iterable
from contextlib import suppress

from packaging.version import InvalidVersion, Version

from wheelyard.core.errors import InputError


def stable_versions(versions: Iterable[str]) -> list[Version]:
    """Return each once, the oldest first. Pre-releases and invalid versions are left out, as pip leaves them out."""
    found = set()
    for text in versions:
        with suppress(InvalidVersion):
            found.add(Version(text))
    return sorted(version for version in found if not version.is_prerelease)


def no_release(name: str) -> InputError:
    return InputError(
        "no-release",
        f"The package index has no sdist of {name!r}, other than pre-releases and yanked ones.",
        "Check the spelling, or build from the project's git repository.",
    )
