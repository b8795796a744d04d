"""`wheelyard build`: the same steps as a worker's, with no server."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wheelyard.cli.grid_flags import Against, Cpu, Cudas, Gpu, Platforms, fields_of
from wheelyard.cli.output import print_builds
from wheelyard.cli.paths import check_out_folder
from wheelyard.cli.rebuild import one_shot, parse_hosts
from wheelyard.cli.recipe import recipe_text
from wheelyard.core import targets
from wheelyard.core.addresses import parse_ref, parse_source
from wheelyard.core.grids import NO_MATRIX, Axes, GridRequest

if TYPE_CHECKING:
    from wheelyard.workers.steps.request import Request

Ref = Annotated[
    str | None,
    typer.Option(
        "--ref", "--branch", help="A branch, tag or commit. Without it, a folder is built with its uncommitted changes."
    ),
]
RecipeOption = Annotated[
    Path | None, typer.Option(help="A recipe file or a ready recipe's name, in place of the project's own.")
]
Refresh = Annotated[
    bool, typer.Option("--refresh", help="Resolve the Python requirements again, and take what downloads hold now.")
]
WithSdist = Annotated[bool, typer.Option("--sdist", help="Also make an sdist, and build the wheels from it.")]
AllowHost = Annotated[
    list[str] | None,
    typer.Option(
        metavar="HOST[:PORT]", help="Let the build download from this host, and record it. Repeat it for several."
    ),
]


def build(
    source: Annotated[str, typer.Argument(help="A git URL, a folder, an sdist file, or pypi:NAME==VERSION.")],
    ref: Ref = None,
    python: Annotated[
        list[str] | None,
        typer.Option(help="A Python version; repeat it for several.", show_default=targets.DEFAULT_PYTHON),
    ] = None,
    gpu: Gpu = False,
    cpu: Cpu = False,
    cuda: Cudas = None,
    against: Against = None,
    platform: Platforms = None,
    recipe: RecipeOption = None,
    allow_host: AllowHost = None,
    sdist: WithSdist = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only report what preflight finds.")] = False,
    verify: Annotated[
        bool, typer.Option("--verify", help="Build again as another machine would, and compare.")
    ] = False,
    no_cache: Annotated[bool, typer.Option("--no-cache", help="Build even if this lock was built before.")] = False,
    refresh: Refresh = False,
    out: Annotated[Path, typer.Option(help="The folder for the wheels and their locks.")] = Path("wheelhouse"),
    as_json: Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")] = False,
) -> None:
    """Build, test and write wheels here, with no server."""
    fields = fields_of(python=python, cpu=cpu, gpu=gpu, cuda=cuda, against=against, platform=platform)
    wanted = GridRequest(Axes.parse(**fields))
    check_out_folder(out)
    request = request_for(source, ref, wanted, recipe, allow_host)
    request = replace(request, reuse=not no_cache, refresh=refresh, verify=verify, dry_run=dry_run, sdist=sdist)

    from wheelyard.workers.sources.choice import FirstSeen

    request = replace(request, source_choice=FirstSeen())
    run = one_shot(out, allow_host)
    builds = run.build_all(request, wanted)
    print_builds([each.model_copy(update={"refresh": refresh}) for each in builds], as_json=as_json)
    raise typer.Exit(run.exit_code)


def request_for(
    source: str, ref: str | None, wanted: GridRequest, recipe: Path | None, allow_host: list[str] | None
) -> "Request":
    address, ref = parse_source(source), None if ref is None else parse_ref(ref)

    from wheelyard.cli.one_shot import OWNER
    from wheelyard.recipes.model import Recipe
    from wheelyard.recipes.reading import parse_recipe
    from wheelyard.workers.steps.request import Request

    given = parse_recipe(recipe_text(recipe), str(recipe)) if recipe else None
    if hosts := parse_hosts(allow_host):
        given = (given or Recipe(inherit=True)).with_download_hosts(hosts)
    folder = recipe.parent if recipe and recipe.is_file() else None
    target = wanted.targets(given.matrix.grid if given else NO_MATRIX)[0]
    return Request(address, ref, target, OWNER, recipe=given, recipe_folder=folder, as_it_stands=True)
