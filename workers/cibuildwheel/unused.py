"""Reports each key that the translation does not read. A key that this module does not know is reported too."""

import difflib
import re
from collections.abc import Iterator

from wheelyard.core.errors import list_choices
from wheelyard.core.platforms import SPECS, PlatformSpec
from wheelyard.core.records import Finding
from wheelyard.core.targets import ANY_PLATFORM, PYTHONS, Target
from wheelyard.workers.cibuildwheel.archs import ALL, OF_THE_RUNNER, archs_in, names_of
from wheelyard.workers.cibuildwheel.glibc import image_key_of
from wheelyard.workers.cibuildwheel.notes import Notes
from wheelyard.workers.cibuildwheel.options import (
    ONLY_OUTSIDE_OVERRIDES,
    Options,
    identifier_of,
    inherit_rules,
    selects,
)

_TRANSLATED = """archs before-all before-build before-test build build-frontend config-settings enable environment
inherit repair-wheel-command skip test-command test-environment test-extras test-groups test-requires test-skip
test-sources"""
_NEVER_HONOURED = {
    "container-engine": "a repository cannot pass flags to Docker. Limits are the worker's settings",
    "environment-pass": "a repository cannot read the worker's variables. Write their values under `env` in a recipe",
    "audit-command": "it would run on the worker. Wheelyard checks abi3 itself; put other checks in test.command",
    "audit-requires": "it would install on the worker. Write test.requires in a recipe",
}
_HARMLESS = {
    "build-verbosity": "the log always has the backend's whole output",
    "dependency-versions": "it pins cibuildwheel's own tools. To pin requirements, set PIP_CONSTRAINT in `environment`",
    "free-threaded-support": "the request chooses the Python, as in --python 3.14t",
}
_SYSTEMS = ("linux", "windows", "macos", "ios", "android", "pyodide")
_OF_OTHER_SYSTEMS = ("pyodide-version", "test-runtime", "xbuild-files", "xbuild-tools")
_KNOWN = [*_TRANSLATED.split(), *_NEVER_HONOURED, *_HARMLESS, *_OF_OTHER_SYSTEMS]
_IMAGE = re.compile(r"(?:many|musl)linux-(?:pypy_)?(?:x86_64|i686|aarch64|ppc64le|s390x|armv7l|riscv64)-image")
_MOST_REPORTED = 10


def report_unused(options: Options, platform: PlatformSpec, notes: Notes) -> None:
    for key, reason in _NEVER_HONOURED.items():
        if options.is_set(key) and (key in options or key == "audit-command"):
            notes.warn(key, f"is ignored: {reason}.")
    for key, reason in _HARMLESS.items():
        if options.is_set(key):
            notes.inform(key, f"has no effect: {reason}.")
    for key in list(dict.fromkeys(_unknown_keys(options)))[:_MOST_REPORTED]:
        near = difflib.get_close_matches(key[:80].lower().replace("_", "-"), [*_KNOWN, *_SYSTEMS, "overrides"], n=1)
        advice = f"Did you mean {near[0]}?" if near and near[0] != key else "Move it or remove it."
        notes.warn(key, f"is ignored: Wheelyard knows no such option in that table. {advice}")

    archs = archs_in(options)
    if archs and {ALL, *OF_THE_RUNNER, *names_of(platform)}.isdisjoint(map(str.lower, archs)):
        advice = f"Add {platform.machine} to `archs` if this wheel is wanted. --platform takes {ANY_PLATFORM}."
        notes.warn("archs", f"asks for {list_choices(archs)}, but this wheel is for {platform.name}. {advice}")
        archs = []
    built = OF_THE_RUNNER.union(*(names_of(each) for each in SPECS.values() if each.is_linux == platform.is_linux))
    others = [*(f"archs {arch[:40]}" for arch in archs if arch.lower() not in built), *_for_others(options, platform)]
    if parts := ", ".join(dict.fromkeys(others))[:1000]:
        message = (
            f"These parts of [tool.cibuildwheel] do not apply to this build: {parts}. "
            f"Wheelyard builds CPython wheels for {ANY_PLATFORM}, as --python, --platform and `archs` ask. "
            "Keep cibuildwheel for other wheels."
        )
        notes.report(Finding.info("cibuildwheel-other-builds", message))


def _unknown_keys(options: Options) -> Iterator[str]:
    tables = [(options.top, (*_SYSTEMS, "overrides")), (options.of_system, ())]
    for table, own_keys in [*tables, *((override.table, ("select",)) for override in options.overrides)]:
        keys = [*table, *inherit_rules(table)]
        yield from (key for key in keys if key not in (*_KNOWN, *own_keys) and not _IMAGE.fullmatch(key))


def _for_others(options: Options, platform: PlatformSpec) -> Iterator[str]:
    ours = [identifier_of(Target(python, platform=name)) for python in PYTHONS for name in SPECS]
    yield from (f"the {name} table" for name in _SYSTEMS if name in options.top and name != platform.cibuildwheel_table)
    own_image = image_key_of(platform)
    yield from (key for key in options.keys if key in _OF_OTHER_SYSTEMS or (_IMAGE.fullmatch(key) and key != own_image))
    yield from (f"enable {group[:40]}" for text in options.texts("enable") for group in text.split())
    patterns = (pattern for text in options.texts("build") for pattern in text.split())
    yield from (f"build {pattern[:80]}" for pattern in patterns if not selects([pattern], *ours))
    for override in options.overrides:
        if not selects(override.select, *ours):
            yield f"the override for {' '.join(override.select)[:80]}"
        yield from (f"{key} in an override" for key in ONLY_OUTSIDE_OVERRIDES if key in override.table)
