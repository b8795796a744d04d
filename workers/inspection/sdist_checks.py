"""Checks of wheels against the sdist that they were built from."""

from collections.abc import Iterator

from packaging.utils import parse_sdist_filename, parse_wheel_filename

from wheelyard.core.records import Finding
from wheelyard.workers.inspection.facts import BuildFacts


def version(facts: BuildFacts) -> Iterator[Finding]:
    """A local part may differ: many projects add their CUDA version to it."""
    if (sdist := facts.lock.sdist) is None or sdist.made_by is None:
        return
    wanted = parse_sdist_filename(sdist.file.filename)[1]
    for wheel in facts.wheels:
        if (found := parse_wheel_filename(wheel.filename)[1]).public != wanted.public:
            yield Finding.error(
                "sdist-version",
                f"{sdist.file.filename} builds a wheel of version {found}, so pip would refuse it. An sdist has no "
                ".git folder: have the project read its version from PKG-INFO there, as setuptools-scm does.",
            )
