"""`wheelyard matrix`: the builds of one request to a server."""

from typing import Annotated

import typer

from wheelyard.cli.connection import DEFAULT_URL, AsJson, Token, Url
from wheelyard.cli.output import print_grid, print_json, print_log_line
from wheelyard.cli.waiting import Out, Patience, Wait, folder_for, report_queued
from wheelyard.client.api import Client
from wheelyard.core.records import BuildList

app = typer.Typer(no_args_is_help=True, help="Show the builds of one request, or retry those that failed.")

Id = Annotated[int, typer.Argument(metavar="ID", help="The id of the request's first build.")]


@app.command()
def show(matrix: Id, as_json: AsJson = False, url: Url = None, token: Token = None) -> None:
    """Print the status of each build."""
    client = Client(url or DEFAULT_URL, token, patience_seconds=0, warn=print_log_line)
    found = client.call("GET", f"/matrices/{matrix}")
    if as_json:
        print_json(found)
    else:
        print_grid(BuildList.model_validate(found).builds, client.url)


@app.command()
def retry(
    matrix: Id,
    wait: Wait = False,
    out: Out = None,
    patience: Patience = 120,
    as_json: AsJson = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Retry the builds that failed or errored, at the same commit."""
    folder = folder_for(out, wait=wait)
    client = Client(url or DEFAULT_URL, token, patience_seconds=patience, warn=print_log_line)
    builds = BuildList.model_validate(client.call("POST", f"/matrices/{matrix}/retry")).builds
    report_queued(client, builds, folder, as_json=as_json)
