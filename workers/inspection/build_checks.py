"""Checks of what the build did."""

from collections.abc import Iterator

from wheelyard.core.errors import list_choices
from wheelyard.core.records import Finding
from wheelyard.workers.inspection.facts import BuildFacts
from wheelyard.workers.lock.model import GitSource


def compiled_parts(facts: BuildFacts) -> Iterator[Finding]:
    report, advice = facts.report, "Look for the compiler's error in the log."
    has_binaries = any(wheel.binaries for wheel in facts.wheels)
    tagged = [wheel.filename for wheel in facts.wheels if not wheel.filename.endswith("-any.whl")]
    if failed := report.failed_modules or (() if has_binaries else report.failed_sources):
        yield Finding.error(
            "compiled-part-missing",
            f"{list_choices(failed)} failed to compile, and the build went on without that extension. {advice}",
        )
    elif tagged and not has_binaries:
        yield Finding.error(
            "compiled-part-missing",
            f"{tagged[0]} is tagged for one platform but holds no compiled file, as when an optional extension "
            f"fails or is skipped. {advice}",
        )


def changed_files(facts: BuildFacts) -> Iterator[Finding]:
    if facts.report.changed_files and isinstance(facts.lock.source, GitSource) and not facts.lock.sdist:
        changed = list_choices(facts.report.changed_files)
        yield Finding.info(
            "tree-changed", f"The build wrote to {changed}. That does not mark the wheel's version as dirty."
        )
