"""`wheelyard rebuild` and `wheelyard bundle`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wheelyard.cli.connection import AsJson
from wheelyard.cli.output import print_builds
from wheelyard.cli.paths import check_out_folder
from wheelyard.core.errors import InputError
from wheelyard.core.hosts import parse_host
from wheelyard.core.records import Verdict

if TYPE_CHECKING:
    from wheelyard.cli.one_shot import OneShot

AllowNetwork = Annotated[
    bool, typer.Option("--allow-network", help="Let a lock that has `network = true` use the network.")
]
AllowImage = Annotated[bool, typer.Option("--allow-image", help="Let a lock build in the Docker image that it names.")]
Hosts = Annotated[
    list[str] | None, typer.Option(help="A host that the lock's inputs may be downloaded from; repeat it for several.")
]


def rebuild(
    lock: Annotated[str, typer.Argument(help="An x.whl.lock.json or a bundle, as a file or a URL.")],
    out: Annotated[Path, typer.Option(help="The folder for the wheels.")] = Path("rebuilt"),
    allow_network: AllowNetwork = False,
    allow_image: AllowImage = False,
    allow_host: Hosts = None,
    as_json: AsJson = False,
) -> None:
    """Build from a lock, with no server. Exits 0 if the wheel has the same bytes, and 1 if it differs."""
    from wheelyard.workers.lock.validation import Permissions

    run = one_shot(out, allow_host)
    build = run.rebuild(lock, Permissions(allow_network, allow_image))
    print_builds([build], as_json=as_json)
    raise typer.Exit(run.exit_code or int(build.verdict is not Verdict.REPRODUCIBLE))


def bundle(
    lock: Annotated[str, typer.Argument(help="An x.whl.lock.json, as a file or a URL.")],
    file: Annotated[Path, typer.Argument(help="The bundle to write.")],
    allow_host: Hosts = None,
) -> None:
    """Put a lock and all its inputs into one file, which rebuilds with no network."""
    if file.exists():
        raise InputError("bundle-exists", f"{file} already exists, and is not overwritten.", "Choose another name.")
    one_shot(file.parent, allow_host).bundle(lock, file)
    typer.echo(f"Wrote {file} ({file.stat().st_size / 1e6:.0f} MB).")


def parse_hosts(given: list[str] | None) -> list[str]:
    try:
        return [parse_host(host) for text in given or () for host in text.strip(", ").split(",")]
    except ValueError as error:
        raise InputError("bad-host", f"--allow-host: {error}.", "For example: --allow-host github.com") from None


def one_shot(out: Path, more_hosts: list[str] | None) -> "OneShot":
    from wheelyard.cli.one_shot import OneShot
    from wheelyard.core.settings import load_settings

    check_out_folder(out)
    settings = load_settings()
    hosts = settings.allowed_hosts | set(parse_hosts(more_hosts))
    return OneShot(settings.model_copy(update={"allowed_hosts": hosts}), out)
