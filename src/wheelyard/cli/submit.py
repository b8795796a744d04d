"""`wheelyard submit`: the client for CI."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from wheelyard.cli.build import Refresh, WithSdist
from wheelyard.cli.connection import DEFAULT_URL, AsJson, Token, Url
from wheelyard.cli.grid_flags import Against, Cpu, Cudas, Gpu, Platforms, fields_of
from wheelyard.cli.output import hosts_allowed, print_log_line
from wheelyard.cli.rebuild import parse_hosts
from wheelyard.cli.waiting import DEFAULT_OUT, Out, Patience, Wait, folder_for, report_queued
from wheelyard.cli.wheelhouse import Extras, FromSourceNames, Groups
from wheelyard.client.api import Client, path_segment
from wheelyard.core.errors import InputError
from wheelyard.core.records import BuildList

# What earlier servers answer to a request that leaves the Python versions to them.
_PYTHON_IS_REQUIRED = ("malformed-request", "python: Field required.")


def submit(
    project: Annotated[str | None, typer.Argument(help="A project on the server.", show_default=False)] = None,
    ref: Annotated[str | None, typer.Option("--ref", "--branch", help="A branch, tag or commit.")] = None,
    commit: Annotated[
        str | None, typer.Option(help="The full hash to build under the name of --ref, even if the ref has moved.")
    ] = None,
    python: Annotated[
        list[str] | None, typer.Option(help="A Python version; repeat it for several.", show_default="the project's")
    ] = None,
    gpu: Gpu = False,
    cpu: Cpu = False,
    cuda: Cudas = None,
    against: Against = None,
    platform: Platforms = None,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(
            metavar="HOST[:PORT]",
            help="Add a host to `download-hosts` in the project's recipe, for later builds too; repeatable. "
            "It needs an admin of the whole service.",
        ),
    ] = None,
    sdist: WithSdist = False,
    refresh: Refresh = False,
    verify: Annotated[bool, typer.Option("--verify", help="Build twice and compare before publishing.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only report what preflight finds. Implies --wait.")
    ] = False,
    wheelhouse: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="In place of a project: requirements to make a wheelhouse from."),
    ] = None,
    from_source: FromSourceNames = None,
    extra: Extras = None,
    group: Groups = None,
    wait: Wait = False,
    out: Out = None,
    patience: Patience = 120,
    priority: Annotated[int, typer.Option(help="From -10 to 10; higher goes first. Above 0 needs an admin.")] = 0,
    as_json: AsJson = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Queue a project's builds, or a wheelhouse, on a server."""
    client = Client(url or DEFAULT_URL, token, patience_seconds=patience, warn=print_log_line)
    if wheelhouse:
        from wheelyard.cli.remote_wheelhouse import submit_wheelhouse

        given = {"A project": project, "--ref": ref, "--commit": commit, "--gpu": gpu, "--cuda": cuda}
        given |= {"--against": against, "--allow-host": allow_host, "--refresh": refresh, "--verify": verify}
        given |= {"--sdist": sdist}
        _refuse(given | {"--dry-run": dry_run, "--priority": priority}, "does not go with --wheelhouse")
        names = {"from_source": from_source or [], "extras": extra or [], "groups": group or []}
        target = {"python": python, "platform": platform}
        submit_wheelhouse(client, wheelhouse, target, names, out or (DEFAULT_OUT if wait else None), as_json=as_json)
    _refuse({"--from-source": from_source, "--extra": extra, "--group": group}, "needs --wheelhouse")
    if project is None:
        raise InputError("nothing-to-submit", "No project is named.", "Give a project's name, or --wheelhouse FILE.")
    hosts, project_path = parse_hosts(allow_host), f"/projects/{path_segment(project)}"
    # The server checks the values, since it may offer other versions than this client knows.
    lists = fields_of(python=python, cpu=cpu, gpu=gpu, cuda=cuda, against=against, platform=platform)
    folder = folder_for(out, wait=wait or dry_run)
    request = {
        "project": project,
        "ref": ref,
        **lists,
        "priority": priority,
        "verify": verify or None,
        "dry_run": dry_run,
        # Earlier servers refuse these fields, even as null.
        **({} if commit is None else {"commit": commit}),
        **({"refresh": True} if refresh else {}),
        **({"sdist": True} if sdist else {}),
    }
    if hosts:
        client.call("PATCH", project_path, {"allow_hosts": hosts})
        print_log_line(hosts_allowed(project, hosts))
    try:
        answer = client.call("POST", "/builds", request)
    except InputError as error:
        if (error.code, error.message) != _PYTHON_IS_REQUIRED:
            raise
        pythons = client.call("GET", project_path)["pythons"]
        answer = client.call("POST", "/builds", request | {"python": pythons})
    report_queued(client, BuildList.model_validate(answer).builds, folder, as_json=as_json, may_grow=True)


def _refuse(options: Mapping[str, object], reason: str) -> None:
    if given := next((name for name, value in options.items() if value), None):
        raise InputError("bad-option", f"{given} {reason}.", "Leave it out.")
