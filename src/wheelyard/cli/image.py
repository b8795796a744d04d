"""`wheelyard image`: list, assemble and refresh builder images."""

from pathlib import Path
from typing import Annotated

import typer

from wheelyard.cli.output import print_log_line
from wheelyard.core.progress import Progress
from wheelyard.core.targets import DEFAULT_PYTHON, PYTHONS, Target, parse_python

app = typer.Typer(no_args_is_help=True, help="List, assemble and refresh builder images.")


@app.command("list")
def list_images() -> None:
    """Print the builder image of each Python."""
    from wheelyard.images.layers import Role, builder_image

    for python in PYTHONS:
        image = builder_image(Target(python))
        typer.echo(f"{image.layer(Role.PYTHON).version_of('python'):9} {image.tag}")


@app.command("build")
def build_images(
    python: Annotated[
        list[str] | None, typer.Option(help="A Python version; repeat it for several.", show_default=DEFAULT_PYTHON)
    ] = None,
) -> None:
    """Assemble the builder and test images now, and not at their first build."""
    from wheelyard.images.layers import bare_image, builder_image
    from wheelyard.service.settings import load_settings
    from wheelyard.workers.workshop import Workshop

    builders = [builder_image(Target(parse_python(version))) for version in python or [DEFAULT_PYTHON]]
    sandbox = Workshop(load_settings()).sandbox
    for builder in builders:
        for image in (builder, bare_image(builder)):
            sandbox.prepare(image, Progress(print_log_line))
            typer.echo(image.tag)


@app.command()
def refresh(
    out: Annotated[Path | None, typer.Option(help="Write the locks here, and not over Wheelyard's own.")] = None,
) -> None:
    """Solve every layer against the conda channel again, and rewrite its lock."""
    from wheelyard.images.layers import LOCKS
    from wheelyard.images.refresh import refresh_locks
    from wheelyard.service.settings import load_settings

    settings = load_settings()
    for layer, changed in refresh_locks(out or LOCKS, settings.conda_channel, settings.cache / "repodata"):
        typer.echo(f"{layer.name}: {len(layer.packages)} packages, {'changed' if changed else 'unchanged'}")
