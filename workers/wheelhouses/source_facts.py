"""What a source says about itself without being run. Its dependencies are only a guess until it is built."""

from contextlib import suppress
from importlib.metadata import PathDistribution
from pathlib import Path

from packaging.metadata import parse_email
from packaging.version import InvalidVersion, Version
from pydantic import BaseModel

from wheelyard.core.errors import InputError
from wheelyard.recipes.plans import Plan
from wheelyard.workers.lock.model import Source
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.sources.project_files import read_build_system, read_text, read_toml, value_at


class SourceFacts(BaseModel, frozen=True):
    source: Source
    version: str | None
    requires: tuple[str, ...]
    requires_python: str | None
    build_requires: tuple[str, ...]


def read_facts(context: BuildContext, source: Source, plan: Plan) -> SourceFacts:
    with context.tree_of(source) as tree:
        build_requires, top = read_build_system(tree, plan).requires, plan.package_dir
        project = value_at(read_toml(tree, f"{top}/pyproject.toml"), "project")
        stated = parse_email(_optional_text(tree, f"{top}/PKG-INFO"))[0]
        requires = stated.get("requires_dist") or _requires_of_egg(tree, top) or _requires_of_project(project)
    return SourceFacts(
        source=source,
        version=_valid_version(stated.get("version") or value_at(project, "version")),
        requires=tuple(requires),
        requires_python=stated.get("requires_python") or _text(value_at(project, "requires-python")),
        build_requires=build_requires,
    )


def _requires_of_egg(tree: Path, top: str) -> list[str]:
    """Older setuptools wrote the dependencies only here."""
    for path in sorted(each for depth in ("", "*/") for each in (tree / top).glob(f"{depth}*.egg-info/requires.txt")):
        folder = str(path.parent.relative_to(tree))
        if all(_optional_text(tree, f"{folder}/{name}") for name in ("requires.txt", "PKG-INFO")):
            return PathDistribution(path.parent).requires or []
    return []


def _requires_of_project(project: object) -> list[str]:
    requires = _texts(value_at(project, "dependencies"))
    for extra, texts in (
        extras.items() if isinstance(extras := value_at(project, "optional-dependencies"), dict) else ()
    ):
        for text, _, marker in (text.partition(";") for text in _texts(texts)):
            requires.append(f"{text} ; extra == '{extra}'" + (f" and ({marker})" if marker else ""))
    return requires


def _optional_text(tree: Path, name: str) -> str:
    with suppress(InputError):
        return read_text(tree, name) or ""
    return ""


def _valid_version(value: object) -> str | None:
    try:
        return str(Version(_text(value) or ""))
    except InvalidVersion:
        return None


def _text(value: object) -> str | None:
    return value if isinstance(value, str) else None


def _texts(value: object) -> list[str]:
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []
