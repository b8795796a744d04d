"""`wheelyard submit`: the client for CI."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from wheelyard.cli.build import Platforms, Refresh
from wheelyard.cli.connection import DEFAULT_URL, AsJson, Token, Url
from wheelyard.cli.output import hosts_allowed, print_builds, print_log_line, target_name
from wheelyard.cli.paths import check_out_folder
from wheelyard.cli.rebuild import parse_hosts
from wheelyard.client.api import Client, path_segment
from wheelyard.core.records import Build, BuildList, Status

_EXIT_CODES = {Status.FAILED: 1, Status.CANCELLED: 1, Status.ERRORED: 3}


def submit(
    project: Annotated[str, typer.Argument(help="A project on the server.")],
    ref: Annotated[str | None, typer.Option("--ref", "--branch", help="A branch, tag or commit.")] = None,
    commit: Annotated[
        str | None, typer.Option(help="The full hash to build under the name of --ref, even if the ref has moved.")
    ] = None,
    python: Annotated[
        list[str] | None, typer.Option(help="A Python version; repeat it for several.", show_default="the project's")
    ] = None,
    gpu: Annotated[bool, typer.Option("--gpu", help="Build with CUDA.")] = False,
    platform: Platforms = None,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(
            metavar="HOST[:PORT]",
            help="Add a host to `download-hosts` in the project's recipe, for later builds too; repeatable. "
            "It needs an admin of the whole service.",
        ),
    ] = None,
    refresh: Refresh = False,
    verify: Annotated[bool, typer.Option("--verify", help="Build twice and compare before publishing.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only report what preflight finds. Implies --wait.")
    ] = False,
    wait: Annotated[
        bool, typer.Option("--wait", help="Follow the logs, download the wheels, and exit non-zero if a build fails.")
    ] = False,
    out: Annotated[
        Path | None, typer.Option(help="The folder for the wheels. Implies --wait.", show_default="wheelhouse")
    ] = None,
    patience: Annotated[float, typer.Option(min=0, help="Seconds to keep retrying an unreachable server.")] = 120,
    priority: Annotated[int, typer.Option(help="From -10 to 10; higher goes first. Above 0 needs an admin.")] = 0,
    as_json: AsJson = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Queue builds on a server."""
    hosts = parse_hosts(allow_host)
    folder = out or Path("wheelhouse") if wait or out or dry_run else None
    if folder:
        check_out_folder(folder)
    client = Client(url or DEFAULT_URL, token, patience_seconds=patience, warn=print_log_line)
    pythons = [version for text in python or [] for version in text.split(",")]
    pythons = pythons or client.call("GET", f"/projects/{path_segment(project)}")["pythons"]
    request = {
        "project": project,
        "ref": ref,
        "python": pythons,
        "gpu": gpu,
        "platform": [name for text in platform for name in text.split(",")] if platform else None,
        "priority": priority,
        "verify": verify or None,
        "dry_run": dry_run,
        # Earlier servers refuse these fields, even as null.
        **({} if commit is None else {"commit": commit}),
        **({"refresh": True} if refresh else {}),
    }
    if hosts:
        client.call("PATCH", f"/projects/{path_segment(project)}", {"allow_hosts": hosts})
        print_log_line(hosts_allowed(project, hosts))
    builds = BuildList.model_validate(client.call("POST", "/builds", request)).builds
    for build in builds:
        print_log_line(f"Queued build {build.id}, for {target_name(build)}: {client.url}/builds/{build.id}")
    if folder:
        builds = [_follow_and_download(client, build, folder) for build in builds]
    if folder or as_json:
        print_builds(builds, as_json=as_json, server=client.url)
    raise typer.Exit(max(_EXIT_CODES.get(build.status, 0) for build in builds))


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
    for wheel in ended.wheels if ended.status is Status.SUCCEEDED else []:
        print_log_line(f"Downloaded {shlex.quote(str(client.download(wheel, folder)))}; its SHA-256 matches")
    return ended
