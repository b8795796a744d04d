"""The part of the inspect step that compares a release's wheel with the one on the package index."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from wheelyard.core.records import Finding
from wheelyard.core.targets import Target
from wheelyard.workers.inspection.comparison import (
    Comparison,
    compare,
    missing_modules_finding,
    size_finding,
    unlinked_libraries_finding,
    with_unlinked_libraries,
)
from wheelyard.workers.inspection.contents import compiled_names, read_contents
from wheelyard.workers.inspection.switches import find_switches
from wheelyard.workers.lock.model import Lock
from wheelyard.workers.runtime.build_cache import CachedBuild
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.steps.published import NotComparedError, find_published, read_published, release_of

# The comparison is only advice, so a build does not wait long for it.
_PATIENCE_SECONDS = 30.0
_LARGEST_RATIO = 2
# MinGW links in a runtime that the platform's own compiler finds on the user's machine.
_CROSS_RUNTIME_BYTES = 1_000_000


def compare_with_published(
    context: BuildContext, lock: Lock, built: CachedBuild
) -> tuple[Comparison | None, list[Finding]]:
    if (release := release_of(lock)) is None:
        return None, []
    # The fetch step has read the index's page, and the index remembers it.
    file = find_published(context.index, release, lock.target)
    has_binaries = any(wheel.binaries for wheel in built.survey.wheels)
    if file is None or (has_binaries and file.filename.endswith("-any.whl")):
        return None, []
    scratch = context.folders.new("published")
    try:
        published = read_published(file, context.resources.downloader, scratch, context.progress, _PATIENCE_SECONDS)
    except NotComparedError as error:
        return None, [Finding.info("not-compared", f"The published {file.filename} could not be read: {error}.")]

    paths = {wheel: context.resources.artifacts.path(wheel.sha256) for wheel in built.wheels}
    largest = max(paths, key=lambda wheel: wheel.size)
    comparison = compare(published, (name for path in paths.values() for name in compiled_names(path)), largest.size)
    own = (binary for wheel in built.survey.wheels for binary in wheel.binaries if binary.path not in wheel.bundled)
    comparison = with_unlinked_libraries(comparison, (library for binary in own for library in binary.needed))
    findings = [unlinked_libraries_finding(comparison)] if comparison.unlinked_libraries else []
    if comparison.missing_modules:
        with context.tree_of(lock.source) as tree:
            comparison = _with_switches(comparison, tree, lock)
        findings.append(missing_modules_finding(comparison))
    if _size_matters(comparison, lock.target):
        with suppress(ValueError):  # the test step refuses a damaged wheel
            findings.append(size_finding(published, read_contents(paths[largest], largest.filename, scratch)))
    if not findings:
        context.progress.say(f"The wheel has every compiled module of the published {file.filename}")
    return comparison, findings


def _size_matters(comparison: Comparison, target: Target) -> bool:
    if target.gpu:  # the index's wheel is seldom one for GPUs
        return False
    allowance = 0 if target.spec.is_linux else _CROSS_RUNTIME_BYTES
    return comparison.size - allowance > _LARGEST_RATIO * comparison.published.size


def _with_switches(comparison: Comparison, tree: Path, lock: Lock) -> Comparison:
    missing = [*comparison.missing_modules, *comparison.missing_libraries]
    installed = (pin.name for pin in lock.requirements)
    return replace(comparison, switches=find_switches(tree, lock.recipe, installed, missing))
