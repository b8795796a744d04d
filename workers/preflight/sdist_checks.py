"""Checks that an sdist can be made of a source."""

from collections.abc import Iterator

from wheelyard.core.errors import InputError
from wheelyard.workers.builder.preparing import PlannedSource
from wheelyard.workers.lock.model import ArchiveSource, GitSource
from wheelyard.workers.preflight.problems import PreflightProblem
from wheelyard.workers.sources.project_files import BuildSystem


def unchanged_sdist(planned: PlannedSource) -> ArchiveSource | None:
    """Return the source if it is an sdist that the recipe does not patch. None has to be made then."""
    source = planned.source
    return source if isinstance(source, ArchiveSource) and source.kind == "sdist" and not planned.plan.patches else None


def sdist_problems(planned: PlannedSource, system: BuildSystem) -> Iterator[PreflightProblem]:
    plan, source = planned.plan, planned.source
    if unchanged_sdist(planned):
        return
    if not plan.uses_backend:
        key = "[cmake]" if plan.cmake else "its own `command`"
        yield _refusal(
            f"The recipe builds with {key}, and only a PEP 517 backend can make an sdist.",
            "Build without an sdist. Or name a backend, such as scikit-build-core, under [build-system] in "
            "pyproject.toml, and remove that key from the recipe.",
        )
    elif system.backend.startswith("mesonpy"):
        said, hint = "meson-python makes an sdist from the last commit", "Commit the files, or build without an sdist."
        if plan.patches or not isinstance(source, GitSource):
            yield _refusal(f"{said}, so it {'would lose the patches' if plan.patches else 'needs git'}.", hint)
        elif source.snapshot:
            message = f"{said}, so it and the wheels may lack your uncommitted changes."
            yield PreflightProblem("sdist-of-commit", None, message, hint, certain=False)


def _refusal(message: str, hint: str) -> PreflightProblem:
    return PreflightProblem.of(InputError("cannot-make-sdist", message, hint))
