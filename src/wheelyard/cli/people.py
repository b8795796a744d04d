"""`wheelyard people`."""

import typer

from wheelyard.cli.administer import table
from wheelyard.cli.connection import AsJson, Token, Url, administer
from wheelyard.cli.output import print_json
from wheelyard.client.api import path_segment

app = typer.Typer(no_args_is_help=True, help="List and sign out the people who signed in through the provider.")


@app.command("list")
def list_people(as_json: AsJson = False, url: Url = None, token: Token = None) -> None:
    """Print who is signed in, and with which roles."""
    answer = administer(url, token).call("GET", "/people")
    if as_json:
        print_json(answer)
        return
    shown = [
        each | {"roles": ",".join(each["roles"]) or None, "since": f"{each['signed_in_at'][:19]}Z"}
        for each in answer["people"]
    ]
    typer.echo(table(shown, ("name", "roles", "since")) if shown else "Nobody is signed in through the provider.")


@app.command()
def sign_out(name: str, as_json: AsJson = False, url: Url = None, token: Token = None) -> None:
    """End a person's sessions, as after removing them from a group."""
    person = administer(url, token).call("POST", f"/people/{path_segment(name)}/sign-out")
    if as_json:
        print_json(person)
    else:
        typer.echo(f"Signed {person['name']} out.")
