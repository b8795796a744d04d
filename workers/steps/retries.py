"""The two failures after which a build is tried again at once: a network error, and running out of memory."""

from collections.abc import Callable
from typing import TypeVar

import tenacity

from wheelyard.core.errors import BuildFailedError
from wheelyard.workers.builder.network import NetworkFaultError
from wheelyard.workers.diagnosis.failures import diagnose_log
from wheelyard.workers.runtime.budget import JobBudget
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.runtime.recorder import Recorder

T = TypeVar("T")


def retry_network_errors(context: BuildContext, attempt: Callable[[bool], T]) -> T:
    """Wait 2, 8, 32... seconds between attempts. `attempt` is told whether it is a retry."""
    is_retry = False

    def announce(state: tenacity.RetryCallState) -> None:
        nonlocal is_retry
        is_retry = True
        context.progress.say(f"{state.outcome and state.outcome.exception()} Trying again")

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(NetworkFaultError),
        stop=tenacity.stop_after_attempt(context.settings.most_attempts),
        wait=tenacity.wait_exponential(multiplier=2, exp_base=4),
        sleep=context.progress.sleep,  # ends early if the build is cancelled
        before_sleep=announce,
        reraise=True,
    )
    return retrying(lambda: attempt(is_retry))


def retry_with_fewer_jobs(budget: JobBudget, recorder: Recorder, attempt: Callable[[bool], T]) -> T:
    """Halve the job count each time the memory runs out. `attempt` is told whether it is a retry."""
    is_retry = False
    while True:
        try:
            return attempt(is_retry)
        except BuildFailedError as error:
            if budget.jobs == 1:
                raise
            # The log is only a hint, but a refused allocation shows nowhere else, and another try does no harm.
            found = diagnose_log(error, recorder, None)
            if "out-of-memory" not in (error.code, found and found.cause):
                raise
            before, is_retry = budget.jobs, True
            budget.halve_jobs()
            jobs = f"{budget.jobs} job{'s' * (budget.jobs > 1)}"
            surely = "ran" if error.code == "out-of-memory" else "may have run"
            recorder.say(f"The memory {surely} out with {before} jobs. Trying again with {jobs}")
