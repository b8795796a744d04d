"""`wheelyard gc`, `backup`, `restore`, `check` and `migrate`. They need the storage, and no server."""

import time
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tenacity
import typer

from wheelyard.cli.connection import AsJson
from wheelyard.cli.output import print_json
from wheelyard.cli.paths import check_out_folder
from wheelyard.core.errors import InputError, ServiceError, list_choices

if TYPE_CHECKING:
    from wheelyard.service.context import Service
    from wheelyard.service.maintenance.backups import Contents


def gc(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would be removed.")] = False,
    adopt: Annotated[
        bool, typer.Option("--adopt", help="Take over a store that belongs to an earlier database.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Remove the wheels, logs, mirrors, caches and images that are beyond the WHEELYARD_KEEP_ limits."""
    from wheelyard.core.settings import load_settings
    from wheelyard.service.context import open_service
    from wheelyard.service.maintenance.ownership import claim_store, database_id
    from wheelyard.workers.daemon.local_cleanup import collect_before_opening
    from wheelyard.workers.runtime.resources import WorkerResources

    settings, removed = load_settings(), []

    @cache
    def opened() -> "Service":
        service = open_service(settings)
        if adopt and not dry_run:
            with service.db.writing() as session:
                claim_store(service.artifacts.storage, database_id(session), by_force=True)
        return service

    for removal in collect_before_opening(opened, WorkerResources(settings), dry_run=dry_run):
        removed.append(removal)
        if not as_json:
            typer.echo(f"{removal.kind:8} {removal.size / 1e6:9.1f} MB  {removal.name}")
    size = sum(removal.size for removal in removed)
    if not dry_run:
        detail = f"Removed {len(removed)} item(s)." + " Adopted the store." * adopt
        record_command(opened(), "gc", detail)
    if as_json:
        print_json({"dry_run": dry_run, "bytes": size, "removed": [asdict(removal) for removal in removed]})
    else:
        items = f"{len(removed)} {'item' if len(removed) == 1 else 'items'}"
        done = f"{'Would remove' if dry_run else 'Removed'} {items} ({size / 1e6:.1f} MB)."
        typer.echo(done if removed else "Nothing exceeds the retention limits.")


def backup(
    file: Annotated[Path, typer.Argument(help="The file to write, or a folder in which to write a timestamped file.")],
    without_key: Annotated[
        bool, typer.Option("--without-key", help="Leave out the secret key, which you then keep elsewhere.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Back up the database and the wheels to one file. The service can keep running."""
    from wheelyard.service.maintenance.backups import back_up

    service = existing_service()
    file = file / time.strftime("wheelyard-%Y%m%dT%H%M%SZ.tar", time.gmtime()) if file.is_dir() else file
    if file.exists():
        raise InputError(
            "backup-exists", f"{file} already exists, and a backup never overwrites a file.", "Choose another name."
        )
    check_out_folder(file.parent)
    contents = back_up(service, file.absolute(), without_key=without_key)
    record_command(service, "backup", f"{'With' if contents.has_key else 'Without'} the key, to {file.absolute()}")
    note = (
        "It holds the key to its secrets, so keep it private. --without-key leaves the key out."
        if contents.has_key
        else f"To restore its secrets you also need the key {contents.key}, which is in {service.db.keys.place}."
    )
    _report(contents, f"Wrote {file}", file, as_json, [note])


def restore(
    file: Annotated[Path, typer.Argument(help="A file that `backup` wrote.")],
    without_secrets: Annotated[
        bool, typer.Option("--without-secrets", help="If the backup's key is lost, restore all but its secrets.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Fill an empty installation from a backup."""
    from wheelyard.core.settings import load_settings
    from wheelyard.service.maintenance import backups

    settings = load_settings()
    contents = backups.restore(settings, file, without_secrets=without_secrets)
    record_command(existing_service(needs_key=False), "restore", f"From {file.absolute()}")
    notes = [f"Left out: {name}" for name in contents.discarded]
    _report(contents, f"Restored into {settings.data}", file, as_json, notes)


def check(
    quick: Annotated[bool, typer.Option("--quick", help="Only check that each file exists.")] = False,
    as_json: AsJson = False,
) -> None:
    """Check that every stored file is present and intact, that no log has a gap, and that every secret decrypts."""
    from wheelyard.service.database.encryption.health import secret_faults
    from wheelyard.service.maintenance.checking import check_store

    report = check_store(service := existing_service(), quick=quick)
    secrets = secret_faults(service.db)
    if as_json:
        print_json(asdict(report) | {"faults": [*report.faults, *secrets]})
    elif report.faults:
        advice = "Ask for each build again. If that gives other bytes, copy the file from a backup, by its hash."
        typer.echo("\n".join([*report.faults, advice]))
    else:
        typer.echo(f"All {report.files} files are {'present' if quick else 'intact'}, and no log has a gap.")
    for fault in [] if as_json else secrets:
        typer.echo(fault)
    raise typer.Exit(3 if report.faults or secrets else 0)


def migrate(wait: Annotated[float, typer.Option(help="Seconds to wait for a database that is starting.")] = 0) -> None:
    """Bring the database to this version's schema. Every other command does so too."""
    from wheelyard.core.settings import load_settings
    from wheelyard.service.context import open_service

    def is_unreachable(error: BaseException) -> bool:
        return isinstance(error, ServiceError) and error.code == "bad-database"

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(is_unreachable),
        stop=tenacity.stop_after_delay(wait),
        wait=tenacity.wait_fixed(1),
        reraise=True,
    )
    retrying(open_service, load_settings())
    typer.echo("The database is up to date.")


def record_command(service: "Service", action: str, detail: str | None = None) -> None:
    """Add an entry to the audit log, for a command that has worked on the storage."""
    from wheelyard.service.audit.entries import Actor, Entry, record_afterwards

    record_afterwards(service.db, Entry(Actor.at_this_terminal(), action, detail=detail))


def existing_service(*, needs_key: bool = True) -> "Service":
    """Open the service, but only if its database exists: a mistyped setting must not produce an empty backup."""
    from wheelyard.core.settings import load_settings
    from wheelyard.service.context import open_service, open_service_without_key
    from wheelyard.service.database.connection import database_name
    from wheelyard.service.database.migrate import has_schema

    settings = load_settings()
    if not has_schema(settings):
        raise InputError(
            "no-installation",
            f"{database_name(settings)} holds no installation.",
            "Set WHEELYARD_DATA and WHEELYARD_DATABASE_URL to the values that the service uses.",
        )
    return open_service(settings) if needs_key else open_service_without_key(settings)


def _report(contents: "Contents", done: str, file: Path, as_json: bool, notes: list[str]) -> None:
    if as_json:
        print_json({"file": str(file), **asdict(contents)})
    else:
        typer.echo(f"{done}: {contents.builds} builds, {contents.files} files.")
        for note in notes:
            typer.echo(note)
    if contents.lacking:
        typer.echo(f"Missing or damaged, so not in the backup: {list_choices(contents.lacking)}", err=True)
        raise typer.Exit(3)
