"""Reads `archs`: the processors for which a project's CI builds."""

import re

from wheelyard.core.platforms import NATIVE, SPECS, PlatformSpec
from wheelyard.core.targets import Target
from wheelyard.workers.cibuildwheel.options import Options, identifier_of

ALL = "all"
# These stand for the processor of whichever machine the CI runs on.
OF_THE_RUNNER = {"auto", "auto64", "native"}


def archs_in(options: Options) -> list[str]:
    return re.findall(r"[^\s,]+", " ".join(options.texts("archs")))


def names_of(platform: PlatformSpec) -> set[str]:
    """In lower case. Windows calls x86-64 AMD64."""
    return {platform.machine, platform.cibuildwheel_identifier.partition("_")[2]}


def linux_platforms_in(table: object) -> tuple[str, ...]:
    """Return those that `archs` lists, less any for which `build` and `skip` leave no Python."""
    options = Options(table, "", NATIVE.cibuildwheel_table)
    archs = {NATIVE.machine if arch in OF_THE_RUNNER else arch for arch in map(str.lower, archs_in(options))}
    return tuple(
        name
        for name, spec in SPECS.items()
        if spec.is_linux
        and archs & {ALL, spec.machine}
        and any(options.would_build(identifier_of(Target(python, platform=name))) for python in spec.pythons)
    )
