"""`wheelyard project remove`, `reserved-names` and `free-name`."""

import sys
from typing import Annotated

import typer

from wheelyard.cli.connection import AsJson, Token, Url, administer
from wheelyard.cli.output import print_json
from wheelyard.client.api import path_segment
from wheelyard.core.errors import InputError


def remove_project(
    name: str,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    as_json: AsJson = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Remove a project with its builds, files and tokens. It first says what goes, and asks."""
    client, path = administer(url, token), f"/projects/{path_segment(name)}"
    summary = client.call("GET", f"{path}/removal")
    lines = [f"Removing {name} cannot be undone.", *(f"  {sentence}" for sentence in summary["consequences"])]
    typer.echo("\n".join(lines), err=as_json)
    if not dry_run:
        if not yes and _typed_name() != name:
            hint = f"Type {name} when asked, or add --yes."
            raise InputError("not-confirmed", "The removal was not confirmed, so nothing was removed.", hint)
        summary = client.call("DELETE", f"{path}?confirm={path_segment(name)}")
        typer.echo(f"Removed {name}. The server deletes its files in the background.", err=as_json)
    if as_json:
        print_json(summary)


def list_reserved_names(as_json: AsJson = False, url: Url = None, token: Token = None) -> None:
    """Print the distribution names of removed projects, which the index does not pass on."""
    answer = administer(url, token).call("GET", "/reserved-names")
    if as_json:
        print_json(answer)
    else:
        lines = [f"{each['name']}, of the removed project {each['project']}" for each in answer["names"]]
        typer.echo("\n".join(lines) or "No name is reserved.")


def free_name(name: str, as_json: AsJson = False, url: Url = None, token: Token = None) -> None:
    """Let the index pass a reserved name on to the upstream index again."""
    freed = administer(url, token).call("DELETE", f"/reserved-names/{path_segment(name)}")
    if as_json:
        print_json(freed)
    else:
        typer.echo(f"Freed {freed['name']}. pip now gets whatever has that name on the upstream index.")


def _typed_name() -> str:
    typer.echo("Type the project's name to confirm: ", nl=False, err=True)
    return sys.stdin.readline().strip()
