"""`wheelyard submit --wheelhouse`: has a server make a wheelhouse, and downloads it."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

import typer

from wheelyard.cli.output import print_json, print_log_line
from wheelyard.cli.waiting import EXIT_CODES
from wheelyard.cli.wheelhouse_destination import Archive, Folder, destination_for
from wheelyard.cli.wheelhouse_output import print_wheelhouse
from wheelyard.client.api import Client
from wheelyard.core.channels import wheelhouse_channel
from wheelyard.core.errors import InputError
from wheelyard.core.files import scratch_folder
from wheelyard.core.records import Build, Status
from wheelyard.core.wheelhouses import Origin, Package, PackageState, Wheelhouse
from wheelyard.recipes.requirement_sets.reading import files_to_upload

_POLL_SECONDS = 1


def submit_wheelhouse(
    client: Client,
    file: Path,
    target: Mapping[str, Sequence[str] | None],
    lists: Mapping[str, Sequence[str]],
    out: Path | None,
    *,
    as_json: bool,
) -> NoReturn:
    """`target` and `lists` are fields of the request. With `out`, wait for the wheelhouse and download it."""
    if several := next((name for name, values in target.items() if values and len(set(values)) > 1), None):
        raise InputError("bad-option", f"A wheelhouse has one --{several}.", "Submit one wheelhouse for each.")
    files, main = files_to_upload(file, lists["extras"], lists["groups"])
    destination = out and destination_for(out, [file])
    request = {"requirements": files.pop(main), "file": main, "files": files, **lists}
    request |= {name: values[0] for name, values in target.items() if values}
    made = Wheelhouse.model_validate(client.call("POST", "/wheelhouses", request))
    print_log_line(f"Queued wheelhouse {made.id}, for Python {made.python}: {client.url}/wheelhouses/{made.id}")
    if destination:
        made = _wait_for(client, made)
        print_wheelhouse(_download(client, made, destination) if destination.takes(made) else made, as_json=as_json)
    elif as_json:
        print_json(made.model_dump(mode="json"))
    raise typer.Exit(EXIT_CODES.get(made.status, 0))


def _wait_for(client: Client, wheelhouse: Wheelhouse) -> Wheelhouse:
    """Builds run side by side, so this prints what happens to each, and not their logs."""
    said = set[str]()
    while not wheelhouse.status.ended:
        time.sleep(_POLL_SECONDS)
        wheelhouse = Wheelhouse.model_validate(client.call("GET", f"/wheelhouses/{wheelhouse.id}"))
        for line in (_waiting_reason(client, wheelhouse), *(_news_of(client, each) for each in wheelhouse.packages)):
            if line and line not in said:
                said.add(line)
                print_log_line(line)
    return wheelhouse


def _waiting_reason(client: Client, wheelhouse: Wheelhouse) -> str | None:
    if wheelhouse.status is not Status.QUEUED:
        return None
    return Build.model_validate(client.call("GET", f"/builds/{wheelhouse.tasks[-1]}")).waiting_reason


def _news_of(client: Client, package: Package) -> str | None:
    if package.origin is not Origin.BUILT or package.reused or package.build is None:
        return None
    page = f"{client.url}/builds/{package.build}"
    return {
        PackageState.BUILDING: f"Building {package}: {page}",
        PackageState.READY: f"Built {package}",
        PackageState.FAILED: f"Failed: {package}. Its log is at {page}",
    }.get(package.state)


def _download(client: Client, wheelhouse: Wheelhouse, destination: Folder | Archive) -> Wheelhouse:
    """Nothing at the destination changes until every file has arrived."""
    root, out = f"/index/{wheelhouse_channel(wheelhouse.id)}", destination.path.absolute()
    with scratch_folder(out if out.is_dir() else out.parent) as folder:
        for package in wheelhouse.installed:
            if package.wheel and package.wheel.url:
                client.download(package.wheel, folder, root, has_lock=package.lock_sha256 is not None)
        return destination.write(wheelhouse, {path.name: path for path in sorted(folder.iterdir())})
