"""`wheelyard recipe`: lists and shows the ready recipes, checks a recipe, and prints the schema."""

from pathlib import Path
from typing import Annotated

import typer

from wheelyard.cli.output import print_json
from wheelyard.cli.paths import read_text_file

app = typer.Typer(no_args_is_help=True, help="List, show and check recipes.")


def recipe_text(given: Path) -> str:
    """Return the text of a recipe file or, if there is no such file, of the ready recipe with that name."""
    from wheelyard.recipes.ready import is_recipe_name, ready_recipe

    named = not given.is_file() and given.suffix != ".toml" and is_recipe_name(str(given))
    return ready_recipe(str(given)) if named else read_text_file(given)


@app.command("list")
def list_recipes() -> None:
    """List the ready recipes. Pass one's name to --recipe to use it."""
    from wheelyard.recipes.ready import ready_recipes

    for name, summary in ready_recipes().items():
        typer.echo(f"{name:18} {summary}")


@app.command()
def show(name: str) -> None:
    """Print a ready recipe, as a starting point for your own."""
    from wheelyard.recipes.ready import ready_recipe

    typer.echo(ready_recipe(name), nl=False)


@app.command()
def check(file: Annotated[Path, typer.Argument()] = Path("wheelyard.toml")) -> None:
    """Check a recipe, and print each error with its line number."""
    from wheelyard.workers.preflight.recipe_checks import check_recipe

    notes = check_recipe(recipe_text(file), str(file), in_pyproject=file.name.lower() == "pyproject.toml")
    typer.echo(f"{file} is a valid recipe.")
    for note in notes:
        typer.echo(f"note: {note}")


@app.command()
def schema() -> None:
    """Print the JSON Schema of recipes, for editors."""
    from wheelyard.recipes.model import json_schema

    print_json(json_schema())
