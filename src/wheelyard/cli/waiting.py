"""Waits for a server's builds, and reports how they ended."""

import shlex
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from wheelyard.cli.output import all_skipped, print_builds, print_log_line, target_name
from wheelyard.cli.paths import check_out_folder
from wheelyard.client.api import Client
from wheelyard.core.files import sha256_of
from wheelyard.core.records import Build, ReleaseStatus, Status

DEFAULT_OUT = Path("wheelhouse")
EXIT_CODES = {Status.FAILED: 1, Status.CANCELLED: 1, Status.ERRORED: 3}

Wait = Annotated[
    bool, typer.Option("--wait", help="Follow the logs, download the wheels, and exit non-zero if a build fails.")
]
Out = Annotated[Path | None, typer.Option(help="The folder for the wheels. Implies --wait.", show_default="wheelhouse")]
Patience = Annotated[float, typer.Option(min=0, help="Seconds to keep retrying an unreachable server.")]


def folder_for(out: Path | None, *, wait: bool) -> Path | None:
    """Return where the wheels go, or None if the command does not wait."""
    if folder := out or (DEFAULT_OUT if wait else None):
        check_out_folder(folder)
    return folder


def report_queued(
    client: Client, builds: list[Build], folder: Path | None, *, as_json: bool, may_grow: bool = False
) -> NoReturn:
    """With a folder, wait for the builds. `may_grow` also waits for those that the source's [matrix] adds."""
    _announce(client, builds)
    if folder:
        builds = [_follow_and_download(client, build, folder) for build in builds]
        if may_grow and (matrix := builds[0].matrix):
            _announce(client, added := [build for build in client.builds_of(matrix) if build.id > builds[-1].id])
            builds += [_follow_and_download(client, build, folder) for build in added]
        if builds[0].release:  # it has moved on since the earlier builds ended
            latest = {build.id: build for build in client.builds_of(builds[0].release.id)}
            not_in_lists = ("downloads", "timings")
            builds = [
                latest[each.id].model_copy(update={name: getattr(each, name) for name in not_in_lists})
                for each in builds
            ]
    if folder or as_json:
        print_builds(builds, as_json=as_json, server=client.url)
    is_dropped = folder and (release := builds[0].release) and release.status is ReleaseStatus.DROPPED
    codes = (EXIT_CODES.get(build.status, 0) for build in builds)
    raise typer.Exit(max(1 if all_skipped(builds) or is_dropped else 0, *codes))


def _announce(client: Client, builds: list[Build]) -> None:
    for build in builds:
        print_log_line(f"Queued build {build.id}, for {target_name(build)}: {client.url}/builds/{build.id}")


def _follow_and_download(client: Client, build: Build, folder: Path) -> Build:
    """Print a build's log until it ends, then download its wheels.

    Builds are followed one at a time so that their logs do not interleave. The others keep running meanwhile.
    """
    reasons = set()

    def print_waiting_reason(current: Build) -> None:
        if current.waiting_reason and current.waiting_reason not in reasons:
            reasons.add(current.waiting_reason)
            print_log_line(current.waiting_reason)

    print_log_line(f"==> Build {build.id}: {build.project} for {target_name(build)}")
    ended = client.follow(build.id, print_log_line, print_waiting_reason)
    for wheel in ended.distributions if ended.status is Status.SUCCEEDED else []:
        place = folder / ended.variant if _is_taken(client, ended, folder / wheel.filename) else folder
        print_log_line(f"Downloaded {shlex.quote(str(client.download(wheel, place)))}; its SHA-256 matches")
    return ended


def _is_taken(client: Client, build: Build, path: Path) -> bool:
    """Whether the file is the wheel of another variant of the same request. CPU and GPU wheels can share a name."""
    if not (build.matrix and path.is_file()):
        return False
    others = (other for other in client.builds_of(build.matrix) if other.variant != build.variant)
    return sha256_of(path) in {wheel.sha256 for other in others for wheel in other.wheels}
