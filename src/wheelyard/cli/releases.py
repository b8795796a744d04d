"""`wheelyard release` and `wheelyard upload`."""

import time
from typing import Annotated
from urllib.parse import urlencode

import typer

from wheelyard.cli.connection import DEFAULT_URL, AsJson, Token, Url
from wheelyard.cli.output import print_json, print_log_line, print_release_state, safe_text, styled_severity
from wheelyard.cli.waiting import Patience
from wheelyard.client.api import Client
from wheelyard.core.records import CallStatus, ReleaseStatus
from wheelyard.core.releases import ReleaseDetails, ReleaseList, Upload

app = typer.Typer(no_args_is_help=True, help="List, show, approve and drop releases.")

Id = Annotated[int, typer.Argument(metavar="ID", help="The id of the release's first build.")]

_POLL_SECONDS = 0.5


def _client(url: str | None, token: str | None, patience: float = 0) -> Client:
    return Client(url or DEFAULT_URL, token, patience_seconds=patience, warn=print_log_line)


@app.command("list")
def list_releases(
    project: Annotated[str | None, typer.Argument(help="Only this project's.", show_default=False)] = None,
    status: Annotated[ReleaseStatus | None, typer.Option(help="Only those with this status.")] = None,
    as_json: AsJson = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Print the 50 newest releases."""
    query = urlencode({name: value for name, value in {"project": project, "status": status}.items() if value})
    answer = _client(url, token).call("GET", f"/releases?{query}")
    if as_json:
        print_json(answer)
        return
    releases = ReleaseList.model_validate(answer).releases
    lines = [f"{each.id}  {each.project} {each.ref or ''}".strip() + f": {each.status.words}" for each in releases]
    typer.echo(safe_text("\n".join(lines)) or "There is no release.")


@app.command()
def show(release: Id, as_json: AsJson = False, url: Url = None, token: Token = None) -> None:
    """Print a release's status, and what its upload sends."""
    _print_release(_client(url, token).call("GET", f"/releases/{release}"), as_json)


@app.command()
def approve(release: Id, as_json: AsJson = False, url: Url = None, token: Token = None) -> None:
    """Publish a release that awaits approval."""
    _print_release(_client(url, token).call("POST", f"/releases/{release}/approve"), as_json)


@app.command()
def drop(release: Id, as_json: AsJson = False, url: Url = None, token: Token = None) -> None:
    """Decide that a release is never published."""
    _print_release(_client(url, token).call("POST", f"/releases/{release}/drop"), as_json)


def upload(
    build: Annotated[int, typer.Argument(metavar="ID", help="A build. If it is part of a release, all of that goes.")],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only list the files, and what the index would refuse.")
    ] = False,
    wait: Annotated[
        bool, typer.Option("--wait", help="Wait through any retries, and exit with 1 if the upload fails.")
    ] = False,
    patience: Patience = 120,
    as_json: AsJson = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Upload a build's files to its project's upload URL. It is safe to repeat."""
    client, path, said = _client(url, token, patience), f"/builds/{build}/upload", set[str]()
    state = Upload.model_validate(client.call("GET" if dry_run else "POST", path))
    while wait and not dry_run and state.call and state.call.status is CallStatus.WAITING:
        if (error := state.call.error) and error not in said:
            said.add(error)
            print_log_line(f"{error} It will be tried again.")
        time.sleep(_POLL_SECONDS)
        state = Upload.model_validate(client.call("GET", path))
    if as_json:
        print_json(state.model_dump(mode="json"))
    else:
        _print_upload(state)
    failed = state.refusals if dry_run else state.call and state.call.status is CallStatus.FAILED
    raise typer.Exit(1 if failed else 0)


def _print_release(answer: object, as_json: bool) -> None:
    if as_json:
        print_json(answer)
        return
    release = ReleaseDetails.model_validate(answer)
    facts = [release.project, release.ref, release.commit and f"at {release.commit[:12]}"]
    approver = f", approved by {release.approved_by}" if release.approved_by else ""
    typer.echo(safe_text(" ".join(filter(None, facts)) + approver))
    print_release_state(release)
    if release.upload:
        _print_upload(release.upload, is_held=release.status.is_open)


def _print_upload(state: Upload, *, is_held: bool = False) -> None:
    status = (
        state.call.status if state.call else "once it is published" if state.automatic and is_held else "not asked for"
    )
    typer.echo(safe_text(f"Upload to {state.url}: {status}"))
    for file in state.files:
        typer.echo(safe_text(f"  {file.filename}"))
    for finding in state.findings:
        typer.echo(f"  {styled_severity(finding.severity)} [{finding.code}]: {safe_text(finding.message)}")
    if state.call and state.call.error:
        typer.echo(safe_text(f"  {state.call.error}"))
