"""The report of where each wheel of a wheelhouse came from, as plain text."""

import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from wheelyard.core.wheelhouses import ALL, Origin, Package, PackageState, Wheelhouse

TITLE = "Wheelhouse of"
_CONTROL = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_FAILED, _HELD, _UNFINISHED = "failed", "held back", "not finished"
_BUILT, _REUSED, _PROJECT, _PUBLISHED = "built", "reused", "from projects", "published"
_HEADINGS = {
    _BUILT: "Built from source",
    _REUSED: "Built from source earlier, and reused",
    _PROJECT: "Releases of this service's projects",
    _PUBLISHED: "Published wheels",
}


def _kind_of(package: Package) -> str:
    if package.state is not PackageState.READY:
        return {PackageState.FAILED: _FAILED, PackageState.HELD: _HELD}.get(package.state, _UNFINISHED)
    if package.origin is Origin.BUILT:
        return _REUSED if package.reused else _BUILT
    return _PROJECT if package.origin is Origin.PROJECT else _PUBLISHED


def counts_of(packages: Sequence[Package], noun: str = "package") -> str:
    """Return a phrase such as `3 packages: 1 built, 2 published`."""
    counts = Counter(map(_kind_of, packages))
    kinds = ", ".join(f"{counts[kind]} {kind}" for kind in (*_HEADINGS, _FAILED, _HELD, _UNFINISHED) if counts[kind])
    return f"{len(packages)} {noun}{'s' * (len(packages) != 1)}" + f": {kinds}" * bool(kinds)


def title_of(wheelhouse: Wheelhouse) -> str:
    return f"{TITLE} {wheelhouse.file} for Python {wheelhouse.python} on {wheelhouse.platform}"


def render_report(wheelhouse: Wheelhouse) -> str:
    return "".join(_CONTROL.sub("", line).rstrip() + "\n" for line in _lines(wheelhouse))


def _lines(wheelhouse: Wheelhouse) -> Iterator[str]:
    yield f"{title_of(wheelhouse)}: {wheelhouse.status}"
    yield counts_of(wheelhouse.installed)
    if wheelhouse.from_source:
        yield f"Asked for from source: {', '.join(wheelhouse.from_source)}"
    if wheelhouse.error:
        yield from ("", wheelhouse.error.message, wheelhouse.error.hint)
    yield from _heading("Findings", len(wheelhouse.findings))
    yield from (f"{each.severity} [{each.code}]: {each.message}" for each in wheelhouse.findings)
    needed_by, builds = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
    for package in wheelhouse.packages:
        for users, needs in ((needed_by, package.requires), (builds, package.built_with)):
            for needed in needs:
                users[needed].append(package.name)
    for heading, packages in _sections(wheelhouse).items():
        yield from _heading(heading, len(packages))
        for package in packages:
            facts = _facts(package, needed_by[package.id], builds[package.id], wheelhouse.from_source)
            yield str(package)
            yield from (f"  {label:10}{textwrap.indent(text, ' ' * 12).strip()}" for label, text in facts if text)


def _heading(title: str, count: int) -> list[str]:
    return ["", heading := f"{title} ({count})", "-" * len(heading)] if count else []


def _sections(wheelhouse: Wheelhouse) -> dict[str, list[Package]]:
    problems = {kind: kind.capitalize() for kind in (_FAILED, _HELD, _UNFINISHED)}
    built, others = "Build requirements that were built from source", "Build requirements not built from source"
    sections: dict[str, list[Package]] = {each: [] for each in (*problems.values(), *_HEADINGS.values(), built, others)}
    for package in sorted(wheelhouse.packages, key=lambda each: (each.name, each.id)):
        kind = _kind_of(package)
        as_tool = built if package.origin is Origin.BUILT else others
        sections[problems.get(kind) or (_HEADINGS[kind] if package.is_installed else as_tool)].append(package)
    return sections


def _facts(
    package: Package, needed_by: list[str], builds: list[str], from_source: Sequence[str]
) -> Iterator[tuple[str, str | None]]:
    is_plain_tool = not package.is_installed and package.origin is Origin.PUBLISHED and ALL not in from_source
    yield "why", package.why or "It has a wheel, and was not asked for from source." * is_plain_tool
    yield "from", package.source
    yield "needed by", ", ".join(["the requirements"] * package.is_direct + sorted(set(needed_by)))
    yield "builds", ", ".join(sorted(set(builds)))
    if package.wheel:
        yield "wheel", package.wheel.filename
        yield "sha256", package.wheel.sha256
    yield "build", None if package.build is None else str(package.build)
    yield "lock", package.lock_sha256
    yield from reasons_of(package)


def reasons_of(package: Package) -> list[tuple[str, str]]:
    """Return the labelled lines that say why a package failed or is held back."""
    error, found = package.error, package.diagnosis
    if error is None:
        return []
    if found is None:
        return [("error", error.message), ("fix", error.hint)]
    cause = found.cause + (f": {found.subject}" if found.subject else "")
    log = [("log", found.error)] if found.error and found.error not in error.message else []
    return [("error", error.message), ("cause", cause), *log, ("fix", found.fix)]
