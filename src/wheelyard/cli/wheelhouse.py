"""`wheelyard wheelhouse`: the wheels for a list of requirements, with no server."""

from pathlib import Path
from typing import Annotated

import typer

from wheelyard.cli.connection import AsJson
from wheelyard.cli.rebuild import parse_hosts
from wheelyard.core import targets
from wheelyard.core.addresses import AllowedAddresses
from wheelyard.core.wheelhouses import FromSource

File = Annotated[Path, typer.Argument(help="A requirements.txt, a pylock.toml or a pyproject.toml.")]
Python = Annotated[str, typer.Option(help="The Python version that is to install it.")]
Platform = Annotated[str, typer.Option(help=f"{targets.ANY_PLATFORM}.")]
FromSourceNames = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME|all", help="Build this package even if it has a wheel; repeat it for several."),
]
Extras = Annotated[list[str] | None, typer.Option(metavar="NAME", help="An extra of a pyproject.toml or pylock.toml.")]
Groups = Annotated[list[str] | None, typer.Option(metavar="NAME", help="A dependency group of such a file.")]
Out = Annotated[Path, typer.Option(help="The folder for the result, or an archive: a .zip, .tar.gz or .tar.")]


def wheelhouse(
    file: File,
    python: Python = targets.DEFAULT_PYTHON,
    platform: Platform = targets.LINUX,
    from_source: FromSourceNames = None,
    extra: Extras = None,
    group: Groups = None,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="HOST", help="A host that the file's addresses may lead on to.")
    ] = None,
    out: Out = Path("wheelhouse"),
    as_json: AsJson = False,
) -> None:
    """Download or build a wheel for every requirement, so that they install with no index and no compiler."""
    target = targets.Target(targets.parse_python(python), platform=targets.parse_platform(platform))
    if refusal := target.refusal:
        raise refusal
    names = FromSource.parse(from_source or ())

    from wheelyard.cli.wheelhouse_destination import destination_for
    from wheelyard.cli.wheelhouse_folder import make_here
    from wheelyard.cli.wheelhouse_output import print_wheelhouse
    from wheelyard.core.settings import load_settings
    from wheelyard.recipes.requirement_sets.reading import read_local

    settings = load_settings()
    allowed = AllowedAddresses(settings.allowed_hosts | set(parse_hosts(allow_host)), local_paths=True)
    wanted = read_local(file, allowed, extra or (), group or ())
    made, exit_code = make_here(settings, file.name, target, wanted, names, destination_for(out, wanted.paths))
    print_wheelhouse(made, as_json=as_json)
    raise typer.Exit(exit_code)
