"""`wheelyard image`: list, assemble and refresh builder images."""

from pathlib import Path
from typing import Annotated

import typer

from wheelyard.cli.grid_flags import fields_of
from wheelyard.cli.output import print_log_line
from wheelyard.core.grids import Axes, GridRequest
from wheelyard.core.progress import Progress
from wheelyard.core.targets import ANY_PLATFORM, DEFAULT_PYTHON, LINUX, PYTHONS, Target

app = typer.Typer(no_args_is_help=True, help="List, assemble and refresh builder images.")


@app.command("list")
def list_images() -> None:
    """Print the builder image of each Python."""
    from wheelyard.images.layers import LayerRole
    from wheelyard.workers.builder.setup import default_builder_image

    for python in PYTHONS:
        image = default_builder_image(Target(python))
        typer.echo(f"{image.layer(LayerRole.PYTHON).version_of('python'):9} {image.tag}")


@app.command("build")
def build_images(
    python: Annotated[
        list[str] | None, typer.Option(help="A Python version; repeat it for several.", show_default=DEFAULT_PYTHON)
    ] = None,
    gpu: Annotated[bool, typer.Option("--gpu", help="Include the default CUDA toolkit.")] = False,
    cuda: Annotated[
        list[str] | None, typer.Option(help="Include this CUDA toolkit, as in 12.8; repeat it for several.")
    ] = None,
    platform: Annotated[str | None, typer.Option(help=f"{ANY_PLATFORM}.", show_default=LINUX)] = None,
) -> None:
    """Assemble the builder and test images now, so that the first build does not wait for them."""
    from wheelyard.core.settings import load_settings
    from wheelyard.images.layers import bare_image
    from wheelyard.workers.builder.setup import default_builder_image
    from wheelyard.workers.runtime.resources import WorkerResources

    fields = fields_of(python=python, cpu=False, gpu=gpu, cuda=cuda, platform=platform)
    wanted = GridRequest(Axes.parse(**fields)).targets()
    sandbox = WorkerResources(load_settings()).sandbox
    for target in wanted:
        builder = default_builder_image(target)
        for image in (builder, bare_image(builder, target.spec)):
            sandbox.prepare(image, Progress(print_log_line), whole=True)
            typer.echo(image.tag)


@app.command()
def refresh(
    layers: Annotated[str, typer.Argument(help="A glob of layer names, as in 'python-*'.")] = "*",
    out: Annotated[Path | None, typer.Option(help="Write the locks here, and not over Wheelyard's own.")] = None,
) -> None:
    """Solve layers again, and rewrite their locks."""
    from wheelyard.core.settings import load_settings
    from wheelyard.images.conda import Solver
    from wheelyard.images.debian import DebianMirror
    from wheelyard.images.layers import LOCKS
    from wheelyard.images.refresh import refresh_locks
    from wheelyard.workers.runtime.resources import WorkerResources

    settings = load_settings()
    mirror = DebianMirror(settings.debian_mirror, WorkerResources(settings).downloader)
    solver = Solver(settings.conda_channel, settings.cache / "repodata")
    for layer, changed in refresh_locks(out or LOCKS, layers, solver, mirror, Progress(print_log_line)):
        typer.echo(f"{layer.name}: {len(layer.packages)} packages, {'changed' if changed else 'unchanged'}")
