"""Decides when a build may go on without a step of the project's [tool.cibuildwheel] that has failed."""

from collections.abc import Sequence
from dataclasses import dataclass

from wheelyard.core.records import Diagnosis, Finding
from wheelyard.workers.downloads.errors import how_to_allow

# Such a step was written for another machine. One that fails for any other cause has found a fault of the project's.
_NOT_THE_PROJECTS_FAULT = {
    "git-failed": "it needs a git repository that the source lacks",
    "missing-file": "it needs a file that the source lacks",
    "missing-submodule": "it needs a submodule that the source lacks",
    "missing-tool": "it runs a program that the image lacks",
    "network": "it cannot download a file",
    "no-version-from-git": "it needs git history, which the source lacks",
    "permission-denied": "it writes outside the source",
}
_SCRIPTS = frozenset({"before-all", "before-build"})


@dataclass(frozen=True)
class SkippedStep:
    options: frozenset[str]
    finding: Finding


def skipping_scripts(diagnosis: Diagnosis, refused_hosts: Sequence[str]) -> SkippedStep | None:
    if (reason := _NOT_THE_PROJECTS_FAULT.get(diagnosis.cause)) is None:
        return None
    subject = f" ({diagnosis.subject})" if diagnosis.subject else ""
    message = f"before-all or before-build in [tool.cibuildwheel] failed, as {reason}{subject}. Both are left out."
    if refused_hosts:
        message += f" {how_to_allow(refused_hosts)}"
    return SkippedStep(_SCRIPTS, Finding.warning("step-skipped", message))
