"""The diagnosis of a failed build, from its error and its log."""

from collections.abc import Callable
from contextlib import suppress

from wheelyard.core.errors import WheelyardError
from wheelyard.core.records import Diagnosis, StepName
from wheelyard.recipes.changes import pin_downloads, render_change
from wheelyard.recipes.plans import Plan
from wheelyard.workers.downloads.errors import DownloadError
from wheelyard.workers.runtime.recorder import Recorder

# For these error codes, the cause is in the output of a tool in the sandbox.
_CODES_EXPLAINED_BY_LOG = {
    *("backend-failed", "before-build-failed", "build-failed", "compiled-part-missing", "needs-network"),
    *("network-failed", "no-wheel", "repair-failed", "requirements-not-installed", "test-failed"),
}
_GENERIC_CODES = {
    "backend-failed",
    "before-build-failed",
    "build-failed",
    "repair-failed",
    "requirements-not-installed",
}
_RECIPE_CHANGES = {"executable-stack": 'ldflags = ["-Wl,-z,noexecstack"]\n'}


def diagnose(error: WheelyardError, recorder: Recorder, plan: Plan | None, hash_of: Callable[[str], str]) -> Diagnosis:
    if error.diagnosis:
        return error.diagnosis
    found = diagnose_log(error, recorder, plan)
    # What the proxy saw is surer than the log, unless that shows something else which a recipe can mend.
    if isinstance(error, DownloadError) and not (found and found.cause != "network" and found.recipe):
        return _of_download(error, found, recorder)
    if found and (found.cause != "unknown" or error.code in _GENERIC_CODES):
        with suppress(WheelyardError):  # if the host is not allowed, leave the hash for an admin to fill in
            found = found.model_copy(update={"recipe": found.recipe and pin_downloads(found.recipe, hash_of)})
        return found
    return Diagnosis(
        cause="unknown" if error.code in _GENERIC_CODES else error.cause,
        subject=error.code if error.code in _RECIPE_CHANGES else None,
        line=found.line if found else recorder.error_line,
        fix=error.hint,
        error=found.error if found else error.message,
        recipe=_RECIPE_CHANGES.get(error.code),
    )


def _of_download(error: DownloadError, logged: Diagnosis | None, recorder: Recorder) -> Diagnosis:
    hosts = list(error.hosts_to_allow)
    return Diagnosis(
        cause=error.cause,
        subject=hosts[0] if hosts else None,
        line=logged.line if logged and logged.cause == error.cause else recorder.error_line,
        fix=error.hint,
        error=error.message,
        recipe=render_change({"download-hosts": hosts}) if hosts else None,
    )


def diagnose_log(error: WheelyardError, recorder: Recorder, plan: Plan | None) -> Diagnosis | None:
    if error.code not in _CODES_EXPLAINED_BY_LOG:
        return None
    # The rules take a while to load, and most builds never need them.
    from wheelyard.workers.diagnosis.exhaustion import UNCONFIRMED
    from wheelyard.workers.diagnosis.fixes import diagnosis_of
    from wheelyard.workers.diagnosis.step_logs import first_error_of

    begun = [step for step in recorder.steps.values() if step.first_line]
    step = recorder.steps[StepName.BUILD] if error.code == "compiled-part-missing" else begun[-1]
    if step.first_line is None:
        return None
    sighting = first_error_of(recorder, step, step.first_line)
    found = diagnosis_of(sighting, plan, in_test=step.name is StepName.TEST) if sighting else None
    if found and found.cause in UNCONFIRMED:
        # A refused allocation leaves no trace on the machine, but a full disk would have.
        cause = "unknown" if found.cause == "disk-full" else found.cause
        return found.model_copy(update={"cause": cause, "fix": UNCONFIRMED[found.cause]})
    return found
