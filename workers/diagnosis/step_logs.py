"""Finds the first error in a step's log. Retries, automatic fixes and the diagnosis all ask, and it is read once."""

from weakref import WeakKeyDictionary

from wheelyard.core.records import Step
from wheelyard.workers.diagnosis.excerpts import Excerpt
from wheelyard.workers.diagnosis.exhaustion import first_error_despite_claims
from wheelyard.workers.diagnosis.matching import Sighting
from wheelyard.workers.runtime.recorder import Recorder

_LATEST: WeakKeyDictionary[Recorder, tuple[Excerpt, Sighting | None]] = WeakKeyDictionary()


def first_error_of(recorder: Recorder, step: Step, first_line: int) -> Sighting | None:
    excerpt, sighting = _LATEST.pop(recorder, (None, None))
    if excerpt is None or excerpt.first_number != first_line:
        excerpt, sighting = Excerpt(first_line), None
    recorder.release_held_lines()
    if excerpt.next_number <= (step.last_line or recorder.next_line - 1):
        excerpt.read(recorder.lines_of(step.model_copy(update={"first_line": excerpt.next_number})))
        sighting = first_error_despite_claims(excerpt.lines())
    _LATEST[recorder] = excerpt, sighting
    return sighting
