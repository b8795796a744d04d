"""What the commands print about a wheelhouse."""

import typer

from wheelyard.cli.output import print_json, print_problem
from wheelyard.core.wheelhouses import Wheelhouse


def print_wheelhouse(wheelhouse: Wheelhouse, *, as_json: bool) -> None:
    if as_json:
        print_json(wheelhouse.model_dump(mode="json"))
    for package in () if as_json else wheelhouse.packages:
        typer.echo(
            f"{package}: {package.origin}, {package.state}. {package.error.message if package.error else package.why}"
        )
    if wheelhouse.error:
        print_problem(wheelhouse.error)
