"""`wheelyard rebuild`: the same bytes from a lock, or how they differ."""

from pathlib import Path
from typing import Annotated

import typer

from wheelyard.cli.connection import AsJson
from wheelyard.cli.output import print_builds
from wheelyard.cli.paths import check_out_folder
from wheelyard.core.records import Verdict


def rebuild(
    lock: Annotated[str, typer.Argument(help="An x.whl.lock.json file, or its URL.")],
    out: Annotated[Path, typer.Option(help="The folder for the wheels.")] = Path("rebuilt"),
    allow_network: Annotated[bool, typer.Option("--allow-network", help="If the lock asks for it.")] = False,
    allow_image: Annotated[bool, typer.Option("--allow-image", help="If the lock names an image.")] = False,
    allow_host: Annotated[
        list[str] | None, typer.Option(help="A host that its downloads may come from; repeat it for several.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Build from a lock, with no server. Exits 0 on the same bytes, and 1 on others."""
    from wheelyard.cli.one_shot import OneShot
    from wheelyard.service.settings import load_settings
    from wheelyard.workers.reproducing.untrusted import Allowances

    check_out_folder(out)
    settings = load_settings()
    hosts = settings.allowed_hosts | {host.lower() for host in allow_host or ()}
    run = OneShot(settings.model_copy(update={"allowed_hosts": hosts}), out)
    build = run.rebuild(lock, Allowances(allow_network, allow_image))
    print_builds([build], as_json=as_json)
    raise typer.Exit(run.exit_code or int(build.verdict is not Verdict.REPRODUCIBLE))
