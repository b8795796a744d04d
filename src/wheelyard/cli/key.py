"""`wheelyard key`: the key that encrypts the stored secrets."""

from typing import Annotated

import typer

from wheelyard.cli.connection import AsJson
from wheelyard.cli.output import print_json
from wheelyard.cli.upkeep import existing_service, record_command
from wheelyard.core.errors import InputError

app = typer.Typer(no_args_is_help=True, help="Show and change the key that encrypts the stored secrets.")


@app.command()
def new() -> None:
    """Print a random key, for WHEELYARD_SECRET_KEY. Nothing is changed."""
    from wheelyard.service.database.encryption.keys import Key

    typer.echo(Key.new().text)


@app.command()
def show() -> None:
    """Print the key in use, to keep it safe or to give it to another machine."""
    from wheelyard.service.database.encryption.state import keys_in_use

    db = (service := existing_service()).db
    record_command(service, "show-key")
    with db.reading() as session:
        typer.echo(",".join(db.keys.find(key_id).text for key_id in keys_in_use(session.connection())))


@app.command()
def rotate(as_json: AsJson = False) -> None:
    """Encrypt every secret with a new key, or with the first of the keys that you set. The service can keep running."""
    from wheelyard.service.database.encryption.lifecycle import rotate_key

    db = (service := existing_service()).db
    key, count = rotate_key(db)
    record_command(service, "rotate-key", f"The new key's id is {key.id}.")
    if as_json:
        print_json({"key": key.id, "secrets": count})
        return
    typer.echo(f"Encrypted {count} {'secret' if count == 1 else 'secrets'} with the key {key.id}.")
    typer.echo(f"It is the first in {db.keys.place}. Update your copy of it. Only older backups need the others.")


@app.command()
def reset(
    yes: Annotated[bool, typer.Option("--yes", help="Delete them. Without this, they are only listed.")] = False,
    as_json: AsJson = False,
) -> None:
    """Go on after the key is lost for good, by deleting the secrets that cannot be decrypted."""
    from wheelyard.service.database.encryption.lifecycle import discard_unreadable_secrets, unreadable_secrets

    db = (service := existing_service(needs_key=False)).db
    names = discard_unreadable_secrets(db) if yes else unreadable_secrets(db)
    for name in [] if as_json else names:
        typer.echo(f"{'Deleted' if yes else 'Would delete'} {name}")
    if not yes:
        raise InputError(
            "not-confirmed",
            f"{len(names)} stored secret(s) cannot be decrypted with what is in {db.keys.place}. Nothing was changed.",
            "Look for the key first: on the other machines, and as `secret-key` in a backup. "
            "If it is lost, stop Wheelyard and run this again with --yes.",
        )
    record_command(service, "reset-key", f"Deleted {len(names)} secret(s).")
    if as_json:
        print_json({"deleted": names})
    else:
        typer.echo(f"Wheelyard can start, with the key in {db.keys.place}. Enter any deleted credentials again.")
