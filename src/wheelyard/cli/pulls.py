"""`wheelyard pull`: a project's pull requests."""

from typing import Annotated, Any

import typer

from wheelyard.cli.connection import DEFAULT_URL, AsJson, Token, Url
from wheelyard.cli.output import print_json, print_log_line
from wheelyard.client.api import Client, path_segment
from wheelyard.core.pull_records import CommitState, PullRequest, PullRequestDetails, PullRequestPage

app = typer.Typer(no_args_is_help=True, help="List and show a project's pull requests, and approve those from forks.")


@app.command("list")
def list_pulls(project: str, as_json: AsJson = False, url: Url = None, token: Token = None) -> None:
    """Print the newest 50 pull requests."""
    found = _call(url, token, "GET", project, "")
    if as_json:
        print_json(found)
    else:
        typer.echo("\n".join(map(_line, PullRequestPage(**found).pull_requests)) or f"{project} has no pull requests.")


@app.command()
def show(project: str, number: int, as_json: AsJson = False, url: Url = None, token: Token = None) -> None:
    """Print a pull request's builds, and the command that installs it."""
    _show(_call(url, token, "GET", project, f"/{number}"), as_json)


@app.command()
def approve(
    project: str,
    number: int,
    commit: Annotated[str, typer.Option(help="The full hash of the commit that you reviewed.")],
    as_json: AsJson = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Build a commit from a fork."""
    _show(_call(url, token, "POST", project, f"/{number}/approve", {"commit": commit}), as_json)


def _call(url: str | None, token: str | None, method: str, project: str, path: str, body: Any = None) -> Any:
    client = Client(url or DEFAULT_URL, token, patience_seconds=0, warn=print_log_line)
    return client.call(method, f"/projects/{path_segment(project)}/pulls{path}", body)


def _line(pull: PullRequest) -> str:
    notes = " (fork)" * pull.from_fork + " (closed)" * (not pull.is_open)
    return f"#{pull.number:<5} {pull.state:10} {pull.commit[:12]}  {pull.title}{notes}"


def _show(found: Any, as_json: bool) -> None:
    if as_json:
        print_json(found)
        return
    pull = PullRequestDetails(**found)
    lines = [pull.summary]
    lines += [f"build {b.id}: Python {b.python}, {b.platform}, {b.variant}: {b.status}" for b in pull.builds]
    if pull.state is CommitState.WAITING:
        lines.append(f"wheelyard pull approve {pull.project} {pull.number} --commit {pull.commit}")
    if pull.status_call and pull.status_call.error:
        lines.append(f"The forge has not received the commit status: {pull.status_call.error}")
    # A fork's compiler can write a terminal's control characters into the summary.
    shown = ("".join(filter(str.isprintable, line)) for line in (*lines, *pull.install_commands))
    typer.echo("\n  ".join([_line(pull), *shown]))
