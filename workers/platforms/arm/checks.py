"""Checks that nothing in an Arm wheel was meant for the x86-64 machine that built it."""

from collections.abc import Iterator

from wheelyard.core.errors import list_choices
from wheelyard.core.records import Finding
from wheelyard.workers.inspection.survey import BuildReport, WheelSurvey

_HOW_TO_COMPILE = "Have the build compile it with gcc or g++, and keep prebuilt files out of the wheel."


def binaries(wheel: WheelSurvey) -> Iterator[Finding]:
    if modules := [file.path for file in wheel.foreign_binaries if file.is_module]:
        message = f"{list_choices(modules)} is a module for x86-64, and this wheel is for Arm."
        yield Finding.error("wrong-platform", f"{message} {_HOW_TO_COMPILE}")
    if others := [file.path for file in wheel.foreign_binaries if not file.is_module]:
        # A wheel that has no Arm code can only be meant to run these.
        yield (Finding.warning if wheel.binaries else Finding.error)(
            "wrong-platform",
            f"{list_choices(others)} is for x86-64, so it does not run on Arm. {_HOW_TO_COMPILE} If it is only data, "
            "name it in repair.ignore.",
        )
    if misnamed := [binary.path for binary in wheel.binaries if binary.name.endswith("-x86_64-linux-gnu.so")]:
        yield Finding.error(
            "wrong-platform",
            f"{list_choices(misnamed)} has Arm code and an x86-64 name, so Python will not import it. Have the build "
            'take the suffix from sysconfig.get_config_var("EXT_SUFFIX"), and not from importlib.',
        )


def flags(report: BuildReport) -> Iterator[Finding]:
    if report.foreign_flags:
        yield Finding.warning(
            "x86-flags",
            f"The build compiles with {list_choices(report.foreign_flags)}, which only x86-64 has, so that was left "
            'out. Have the project check the processor, or put a recipe\'s flags in an override for "linux_x86_64".',
        )
