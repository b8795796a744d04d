"""Blames a failure on the sdist, if the log complains about a file that the source has and the sdist has not."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import filterfalse

from wheelyard.core.errors import BuildFailedError
from wheelyard.core.records import StepName
from wheelyard.workers.diagnosis.failures import diagnose_log
from wheelyard.workers.diagnosis.forgotten_files import find_forgotten_file
from wheelyard.workers.steps.request import BuildRun

_IS_OF_TESTS = re.compile(r"(?:^|/)(?:conf)?test")


@contextmanager
def blaming_the_sdist(run: BuildRun) -> Iterator[None]:
    """This comes before automatic fixes, which would add a package for a header that is the project's own."""
    try:
        yield
    except BuildFailedError as error:
        omissions, recorder = run.context.failure.omissions, run.recorder
        if omissions and not error.diagnosis and (logged := diagnose_log(error, recorder, None)):
            begun = [step for step in recorder.steps.values() if step.first_line]
            step = recorder.steps[StepName.BUILD] if error.code == "compiled-part-missing" else begun[-1]
            # What was missing before the first real error did not stop the build.
            first = logged.line if logged.line and logged.cause != "unknown" else step.first_line or 0
            lines = recorder.lines_of(step.model_copy(update={"first_line": first}))
            if step.name is StepName.TEST:  # its own files come from the source
                omissions = replace(omissions, paths=frozenset(filterfalse(_IS_OF_TESTS.search, omissions.paths)))
            error.diagnosis = find_forgotten_file(omissions, lines, first)
        raise
