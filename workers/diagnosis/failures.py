"""The diagnosis of a failed build, from its error and its log."""

from wheelyard.core.errors import WheelyardError
from wheelyard.core.records import Diagnosis, StepName
from wheelyard.recipes.changes import render_change
from wheelyard.recipes.plans import Plan
from wheelyard.workers.downloads.errors import TAKE_NEW_CONTENT, DownloadError, how_to_allow, shown
from wheelyard.workers.runtime.failure import FailureContext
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
# What a tool reports when it goes on without the file that it asked for.
_AFTER_A_LOST_DOWNLOAD = {
    *("bad-archive", "cmake-error", "configure-error", "git-failed", "hash-mismatch", "missing-file"),
    *("missing-submodule", "network", "unknown", "unsatisfiable-requirements"),
}


def diagnose(error: WheelyardError, recorder: Recorder, known: FailureContext) -> Diagnosis:
    if error.diagnosis:
        return error.diagnosis
    logged = diagnose_log(error, recorder, known.lock.recipe if known.lock else None)
    if isinstance(error, DownloadError) and is_for_lack_of_a_download(error, logged):
        return _of_download(error, logged, recorder)
    found = _most_exact(error, logged, recorder)
    return _with_download_advice(found, known) if _is_explained_by_log(error) and not found.recipe else found


def is_for_lack_of_a_download(error: WheelyardError, logged: Diagnosis | None) -> bool:
    """What the proxy saw is surer than the log, unless that shows a failure of another kind."""
    return isinstance(error, DownloadError) and (logged is None or logged.cause in _AFTER_A_LOST_DOWNLOAD)


def _with_download_advice(found: Diagnosis, known: FailureContext) -> Diagnosis:
    """No log can tell whether a file that was refused, or one that has gone stale, is behind its error."""
    fix, recipe = found.fix, None
    if hosts := known.hosts_to_allow:
        fix += f" The build was also refused a download, which may be why it failed. {how_to_allow(hosts)}"
        recipe = render_change({"download-hosts": hosts})
    if earlier := [url for url, is_earlier in known.was_recorded_earlier.items() if is_earlier]:
        more = f" and {len(earlier) - 1} more" if len(earlier) > 1 else ""
        fix += f" The build got {shown(earlier[-1])}{more} as an earlier build recorded it. {TAKE_NEW_CONTENT}"
    return found.model_copy(update={"fix": fix, "recipe": recipe})


def _most_exact(error: WheelyardError, found: Diagnosis | None, recorder: Recorder) -> Diagnosis:
    if found and (found.cause != "unknown" or error.code in _GENERIC_CODES):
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
    logged = logged if logged and logged.cause == error.cause else None
    return Diagnosis(
        cause=error.cause,
        subject=hosts[0] if hosts else None,
        line=logged.line if logged else recorder.error_line,
        fix=error.hint,
        error=logged.error if logged else error.message,
        recipe=render_change({"download-hosts": hosts}) if hosts else None,
    )


def _is_explained_by_log(error: WheelyardError) -> bool:
    return error.code in _CODES_EXPLAINED_BY_LOG or (isinstance(error, DownloadError) and not error.stops_build)


def diagnose_log(error: WheelyardError, recorder: Recorder, plan: Plan | None) -> Diagnosis | None:
    if not _is_explained_by_log(error):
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
