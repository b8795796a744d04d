"""What the commands print. Results go to standard output; logs and errors go to standard error."""

import json
import re
import shlex
import sys
import textwrap
from collections import Counter
from urllib.parse import unquote

import typer

from wheelyard.core.channels import install_command
from wheelyard.core.platforms import SPECS, spec_of_wheel
from wheelyard.core.records import (
    Build,
    BuildList,
    Diagnosis,
    Problem,
    ReleaseState,
    ReleaseStatus,
    Severity,
    Status,
    StepStatus,
    Verdict,
    Wheel,
)
from wheelyard.core.targets import LINUX, Target, cuda_of
from wheelyard.core.timings import Timings

# Every control character but a tab, a line feed and the escape that starts a colour.
_UNSAFE = re.compile(r"\x1b\[[0-9;]*K|\x1b(?!\[[0-9;]*m)|[\x00-\x08\x0b-\x1a\x1c-\x1f\x7f-\x9f]")
_COLOURS = {
    Status.SUCCEEDED: "green",
    Status.FAILED: "red",
    Status.ERRORED: "red",
    Status.CANCELLED: "yellow",
    Status.SKIPPED: "yellow",
}
_SEVERITY_COLOURS = {Severity.ERROR: "red", Severity.WARNING: "yellow"}
_SECONDS_WORTH_EXPLAINING = 5
_SLOWEST_SHOWN = 3


def safe_text(text: str) -> str:
    return _UNSAFE.sub("", text)


def styled_status(status: Status) -> str:
    return typer.style(status, fg=_COLOURS.get(status), bold=True)


def styled_severity(severity: Severity) -> str:
    return typer.style(severity, fg=_SEVERITY_COLOURS.get(severity))


def print_log_line(line: str) -> None:
    """A build's output may colour a terminal, but not retitle it or write to its clipboard."""
    line = _UNSAFE.sub("", line)
    typer.secho(line, err=True, bold=True if line.startswith("==> ") else None)


def print_problem(problem: Problem, *, with_hint: bool = True) -> None:
    typer.echo(typer.style("error: ", fg="red", bold=True) + _UNSAFE.sub("", problem.message), err=True)
    if with_hint:
        typer.echo(typer.style("hint: ", fg="yellow") + _UNSAFE.sub("", problem.hint), err=True)


def print_json(value: object) -> None:
    json.dump(value, sys.stdout, indent=2)
    print()


def print_build(build: Build, server: str | None = None) -> None:
    status = styled_status(build.status)
    times = ", ".join(
        f"{step.name} {step.seconds:.1f} s"
        for step in build.steps
        if step.status is not StepStatus.SKIPPED and step.seconds is not None
    )
    reused = ", reused" if build.reused else ""
    typer.echo(f"{build.project} for {target_name(build)}: {status}{reused}" + (f" ({times})" if times else ""))
    if build.timings and sum(build.timings.parts.values()) >= _SECONDS_WORTH_EXPLAINING:
        _print_timings(build.timings)
    for wheel in build.distributions:
        use = f"not published; it is at {wheel.url}" if wheel.rejected or wheel.held else _how_to_install(wheel)
        typer.echo(f"  {wheel.filename}\n  sha256 {wheel.sha256}\n  {use}")
    if build.download_totals:
        typer.echo(f"  {typer.style('downloads', fg='cyan')} {build.download_totals}")
    if build.added:
        _print_additions(build, server)
    for finding in build.other_findings:
        severity = styled_severity(finding.severity)
        typer.echo(f"  {severity} [{finding.code}]: {_UNSAFE.sub('', finding.message)}")
    if build.verdict is not Verdict.UNVERIFIED or build.differences:
        _print_verdict(build)
    found = build.diagnosis
    if build.error and build.status is Status.SKIPPED:
        typer.echo(_UNSAFE.sub("", f"  {build.error.message}\n  {build.error.hint}"))
    elif build.error:
        print_problem(build.error, with_hint=not found or found.fix == build.error.hint)
    if found and build.error and (found.recipe or (found.error or "") not in build.error.message):
        print_diagnosis(found, "Add to the recipe:", indent="  ")
    if server and found and not build.from_fork and "download-hosts" in (found.recipe or ""):
        typer.echo(f"  An admin of the whole service can allow that and retry at {server}/builds/{build.id}")
    if build.files:
        places = [file.url.removeprefix("file://") for file in build.files]
        typer.echo(f"  To look into it: wheelyard shell {shlex.quote(unquote(places[0]))}")
        typer.echo("".join(f"  {unquote(place)}\n" for place in places[1:]), nl=False)


def _print_timings(timings: Timings) -> None:
    slowest = [(file.name, file.seconds) for file in timings.slowest[:_SLOWEST_SHOWN]]
    for label, times in (("build step", list(timings.parts.items())), ("slowest", slowest)):
        if text := ", ".join(f"{name} {seconds:.1f} s" for name, seconds in times):
            typer.echo(f"  {typer.style(label, fg='cyan')} {safe_text(text)}")


def _how_to_install(wheel: Wheel) -> str:
    spec = spec_of_wheel(wheel.filename)
    if not (spec and spec.is_cross_compiled):
        return wheel.install_command
    if not wheel.url.startswith("file:"):
        return f"It installs only on {spec.title}. There, run:\n  {wheel.install_command}"
    path, command = unquote(wheel.url.removeprefix("file://")), install_command(wheel.filename, wheel.filename)
    return f"It installs only on {spec.title}. Copy it there from {path.rpartition('/')[0]}, and run:\n  {command}"


def _print_additions(build: Build, server: str | None) -> None:
    # Imported here, so that commands that print no recipe start sooner.
    from wheelyard.recipes.additions import change_for_additions
    from wheelyard.recipes.changes import render_change

    for addition in build.added:
        typer.echo(f"  {typer.style('added', fg='cyan')} " + _UNSAFE.sub("", f"{addition.name}: {addition.why}"))
    them = "it" if len(build.added) == 1 else "them"
    if server and not build.from_fork:
        typer.echo(f"  An admin can make {them} part of the recipe at {server}/builds/{build.id}#added")
    elif lines := render_change(change_for_additions(build.added)):
        typer.echo(f"  To make {them} part of the recipe, add:\n{textwrap.indent(lines.strip(), ' ' * 4)}")


def print_diagnosis(found: Diagnosis, recipe_heading: str, indent: str = "") -> None:
    def show(label: str, text: str) -> None:
        typer.echo(f"{indent}{typer.style(f'{label:7}', bold=True)}{_UNSAFE.sub('', text)}")

    show("cause", found.cause + (f": {found.subject}" if found.subject else ""))
    if found.error:
        show("error", found.error + (f"  (line {found.line} of the log)" if found.line else ""))
    show("fix", found.fix)
    if found.recipe:
        show("", recipe_heading)
        typer.echo(textwrap.indent(_UNSAFE.sub("", found.recipe).strip(), indent + " " * 9))
        if 'sha256 = ""' in found.recipe:
            show("", "Fill in the hash that `curl -L URL | sha256sum` prints.")


def _print_verdict(build: Build) -> None:
    typer.secho(f"  {build.verdict}", bold=True, fg="green" if build.verdict is Verdict.REPRODUCIBLE else "yellow")
    lines = [f"varied: {', '.join(build.varied)}", f"not varied: {', '.join(build.not_varied)}"] * bool(build.varied)
    for difference in build.differences:
        lines.append(f"{difference.path}, {difference.place}; likely cause: {difference.cause}")
        lines += [f"  - {difference.first}", f"  + {difference.second}"] * bool(difference.first or difference.second)
        lines += [f"  {difference.fix}"] * bool(difference.fix)
    for line in lines:
        typer.echo(f"    {_UNSAFE.sub('', line)}")


def print_builds(builds: list[Build], *, as_json: bool, server: str | None = None) -> None:
    """`server` is the URL of the service that ran the builds, if one did."""
    if as_json:
        print_json(BuildList(builds=builds).model_dump(mode="json"))
    else:
        for build in builds:
            print_build(build, server)
        if len(builds) > 1:
            typer.echo()
            print_grid(builds, server)
        elif builds and builds[0].release:
            print_release_state(builds[0].release)


def print_grid(builds: list[Build], server: str | None = None) -> None:
    """Print a line for each build of a request, and the totals."""
    names = [f"{build.id}  " * bool(server) + target_name(build) for build in builds]
    for name, build in zip(names, builds, strict=True):
        status = typer.style(build.status, fg=_COLOURS.get(build.status))
        reason = f" [{build.error.code}]" if build.error and build.status is not Status.CANCELLED else ""
        typer.echo(f"{name:{max(map(len, names))}}  {status}{_UNSAFE.sub('', reason)}")
    counts = Counter(build.status for build in builds)
    typer.echo(f"{len(builds)} builds: " + ", ".join(f"{counts[each]} {each}" for each in Status if counts[each]))
    if server and builds[0].matrix and counts[Status.FAILED] + counts[Status.ERRORED]:
        typer.echo(f"To retry only those that failed: wheelyard matrix retry {builds[0].matrix}")
    if release := builds[-1].release:
        print_release_state(release)


def print_release_state(release: ReleaseState) -> None:
    colour = {ReleaseStatus.PUBLISHED: "green", ReleaseStatus.BUILDING: None}.get(release.status, "yellow")
    status = typer.style(release.status.words, fg=colour, bold=True)
    typer.echo(f"Release {release.id}: {status}" + safe_text(f". {release.reason}" if release.reason else ""))
    if release.status is ReleaseStatus.AWAITING_APPROVAL:
        typer.echo(f"To publish it: wheelyard release approve {release.id}")


def all_skipped(builds: list[Build]) -> bool:
    """A skipped build is no failure, but a request that gives nothing at all is."""
    return all(build.status is Status.SKIPPED for build in builds)


def hosts_allowed(project: str, hosts: list[str]) -> str:
    return f"The recipe of {project} now lets every build download from {', '.join(dict.fromkeys(hosts))}."


def target_name(build: Build | Target) -> str:
    spec = SPECS.get(build.platform)  # a later server may have more platforms
    platform = "" if build.platform == LINUX else f" on {spec.title if spec else build.platform}"
    cuda = [f"CUDA {version}"] if (version := cuda_of(build.variant)) else []
    return ", ".join([f"Python {build.python}{platform}", *cuda, *(each.replace("==", " ") for each in build.against)])
