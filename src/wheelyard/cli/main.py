"""The commands, and the one place where an error becomes text and an exit code.

Each command imports what it needs when it runs, so that `--help` and the client commands start quickly.
"""

import os
import sys
from typing import Annotated

import typer

from wheelyard import __version__
from wheelyard.cli import (
    administer,
    audit,
    build,
    calls,
    doctor,
    explain,
    image,
    key,
    matrix,
    people,
    provenance,
    pulls,
    rebuild,
    recipe,
    releases,
    server,
    shell,
    submit,
    upkeep,
    wheelhouse,
)
from wheelyard.cli.output import print_json, print_problem
from wheelyard.cli.repeated_flags import CheckedGroup
from wheelyard.core.errors import as_wheelyard_error

app = typer.Typer(cls=CheckedGroup, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (
    server.up,
    server.serve,
    server.worker,
    build.build,
    wheelhouse.wheelhouse,
    rebuild.rebuild,
    rebuild.bundle,
    provenance.provenance,
    submit.submit,
    releases.upload,
    explain.explain,
    calls.calls,
    shell.shell,
    doctor.doctor,
    audit.audit,
):
    app.command()(command)
for upkeep_command in (upkeep.gc, upkeep.backup, upkeep.restore, upkeep.check, upkeep.migrate):
    app.command()(upkeep_command)
app.add_typer(matrix.app, name="matrix")
app.add_typer(pulls.app, name="pull")
app.add_typer(releases.app, name="release")
app.add_typer(administer.fleet, name="fleet")
app.add_typer(administer.project, name="project")
app.add_typer(administer.token, name="token")
app.add_typer(key.app, name="key")
app.add_typer(people.app, name="people")
app.add_typer(recipe.app, name="recipe")
app.add_typer(image.app, name="image")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"wheelyard {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Build tested, reproducible wheels for Linux and Windows, and serve them to pip."""


def main() -> None:
    status = _run()
    if "rattler" in sys.modules:
        # rattler's native threads can crash an interpreter that is shutting down, which would replace the exit code.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    sys.exit(status)


def _run() -> int:
    try:
        app(prog_name="wheelyard")
    except SystemExit as exit_request:
        return int(exit_request.code or 0)
    except Exception as exception:
        if os.environ.get("WHEELYARD_DEBUG"):
            raise
        error = as_wheelyard_error(exception)
        print_problem(error.problem)
        if "--json" in sys.argv:
            print_json(
                {"packages" if sys.argv[1] == "wheelhouse" else "builds": [], "error": error.problem.model_dump()}
            )
        return error.exit_code
    return 0
