"""The rows of the chart of where a build's time went."""

from collections.abc import Iterator
from typing import NamedTuple

from wheelyard.core.records import Build, StepName, StepStatus
from wheelyard.core.timings import Timings

# A remainder that is shorter gets no row.
_LEAST_REMAINDER = 0.5


class Bar(NamedTuple):
    label: str
    seconds: float
    # The class that colours it: a status, `step`, or `part` for a part of the build step.
    style: str


def bars_of(build: Build) -> list[Bar]:
    """Return no rows until the build has ended, or if it never ran a step."""
    steps = [step for step in build.steps if step.seconds is not None]
    if not (steps and build.started_at and build.finished_at):
        return []
    bars = []
    if build.attempt == 1:  # when a later attempt was queued is not stored
        bars.append(Bar("in the queue", max((build.started_at - build.created_at).total_seconds(), 0), "queued"))
    for step in steps:
        bars.append(Bar(step.name, step.seconds or 0, "step" if step.status is StepStatus.SUCCEEDED else step.status))
        if step.name is StepName.BUILD and build.timings:
            bars += _parts(build.timings, step.seconds or 0)
    rest = (build.finished_at - build.started_at).total_seconds() - sum(step.seconds or 0 for step in steps)
    return [*bars, Bar("the rest", rest, "queued")] if rest >= _LEAST_REMAINDER else bars


def _parts(timings: Timings, step_seconds: float) -> Iterator[Bar]:
    yield from (Bar(name, seconds, "part") for name, seconds in timings.parts.items())
    yield Bar("other", max(step_seconds - sum(timings.parts.values()), 0), "part")
