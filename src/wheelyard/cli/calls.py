"""`wheelyard calls`: a build's calls to outside services."""

from typing import Annotated

import typer

from wheelyard.cli.connection import DEFAULT_URL, AsJson, Token, Url
from wheelyard.cli.output import print_json, print_log_line
from wheelyard.client.api import Client
from wheelyard.core.records import Build


def calls(
    build: Annotated[int, typer.Argument(metavar="ID", help="The build's id.")],
    retry: Annotated[bool, typer.Option("--retry", help="Send those that failed again now.")] = False,
    as_json: AsJson = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Show a build's calls to other services, such as its notification, and why any failed."""
    client = Client(url or DEFAULT_URL, token, patience_seconds=0, warn=print_log_line)
    found = client.call("POST", f"/builds/{build}/retry-calls") if retry else client.call("GET", f"/builds/{build}")
    if as_json:
        print_json({"calls": found["calls"]})
        return
    lines = [f"{call.status:8} {call.title}  {call.error or ''}".rstrip() for call in Build(**found).calls]
    typer.echo("\n".join(lines) or f"Build {build} has made no call to another service.")
