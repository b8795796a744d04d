"""Picks the parts of a long log that are worth matching against the rules, which read only about 0.5 MB a second."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from wheelyard.core.limits import DIAGNOSED_END, DIAGNOSED_PASSAGES
from wheelyard.workers.diagnosis.rulebook import formats
from wheelyard.workers.diagnosis.text import NumberedLine, numbered, without_colours

# A passage is kept with its two neighbours. They hold any hint before an error, and the rest of its message.
_PASSAGE_LINES = 50
# Only the ends of a long line are matched, so it costs no more than this.
_LARGEST_WEIGHT = _PASSAGE_LINES * 1000


@dataclass(slots=True)
class _Passage:
    first_number: int
    lines: list[str]
    weight: int
    has_cue: bool
    is_near_cue: bool = False


class _Latest:
    """The latest passages that together weigh at most `room`."""

    def __init__(self, room: int) -> None:
        self._room = room
        self.passages: deque[_Passage] = deque()

    def add(self, passage: _Passage) -> list[_Passage]:
        """Return the passages that no longer fit."""
        self.passages.append(passage)
        self._room -= passage.weight
        dropped = []
        while self._room < 0:
            dropped.append(self.passages.popleft())
            self._room += dropped[-1].weight
        return dropped


def excerpt_of(lines: Iterable[str], first_number: int = 1) -> list[NumberedLine]:
    """Return the cleaned lines of the log's end, and of the first and last passages before it that have a cue."""
    first: list[_Passage] = []
    room, last, end = DIAGNOSED_PASSAGES, _Latest(DIAGNOSED_PASSAGES), _Latest(DIAGNOSED_END)
    for passage in _passages(iter(lines), first_number):
        for earlier in end.add(passage):
            if not (earlier.has_cue or earlier.is_near_cue):
                continue
            if room > 0:
                first.append(earlier)
                room -= earlier.weight
            else:
                last.add(earlier)
    kept = (*first, *last.passages, *end.passages)
    return [line for passage in kept for line in numbered(passage.lines, passage.first_number)]


def _passages(lines: Iterator[str], number: int) -> Iterator[_Passage]:
    cues, previous = formats().cues, _Passage(0, [], 0, False)
    while batch := list(itertools.islice(lines, _PASSAGE_LINES)):
        text = "\n".join([*batch, ""])
        has_cue = any(map(without_colours(text).__contains__, cues))
        passage = _Passage(number, batch, min(len(text), _LARGEST_WEIGHT), has_cue, previous.has_cue)
        previous.is_near_cue |= has_cue
        yield (previous := passage)
        number += len(batch) - (sum(line.endswith("\r") for line in batch) if "\r" in text else 0)
