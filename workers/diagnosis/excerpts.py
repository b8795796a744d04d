"""Picks the parts of a long log that are worth matching against the rules, which read only about 0.5 MB a second."""

import itertools
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from wheelyard.core.limits import DIAGNOSED_END, DIAGNOSED_PASSAGES
from wheelyard.workers.diagnosis.rulebook import formats
from wheelyard.workers.diagnosis.text import NumberedLine, numbered, without_colours

# A passage is kept with its two neighbours. They hold any hint before an error, and the rest of its message.
_PASSAGE_LINES = 50
# What a passage costs to match, in characters. Only the ends of a long line are matched.
_LEAST_WEIGHT, _LARGEST_WEIGHT = _PASSAGE_LINES * 20, _PASSAGE_LINES * 1000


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


class Excerpt:
    """The end of a log, and the first and last passages before it that have a cue."""

    def __init__(self, first_number: int = 1) -> None:
        self.first_number = self.next_number = first_number
        self._first: list[_Passage] = []
        self._room = DIAGNOSED_PASSAGES
        self._last, self._end = _Latest(DIAGNOSED_PASSAGES), _Latest(DIAGNOSED_END)
        self._previous = _Passage(0, [], 0, has_cue=False)

    def read(self, lines: Iterable[str]) -> None:
        """Take the log's next lines."""
        cues, unread = formats().cues, iter(lines)
        while batch := list(itertools.islice(unread, _PASSAGE_LINES)):
            text = "\n".join([*batch, ""])
            has_cue = any(map(without_colours(text).__contains__, cues))
            weight = min(max(len(text), _LEAST_WEIGHT), _LARGEST_WEIGHT)
            self._add(_Passage(self.next_number, batch, weight, has_cue, self._previous.has_cue))
            redraws = sum(line.endswith("\r") for line in batch) if "\r" in text else 0
            self.next_number += len(batch) - redraws

    def _add(self, passage: _Passage) -> None:
        self._previous.is_near_cue |= passage.has_cue
        self._previous = passage
        for earlier in self._end.add(passage):
            if not (earlier.has_cue or earlier.is_near_cue):
                continue
            if self._room > 0:
                self._first.append(earlier)
                self._room -= earlier.weight
            else:
                self._last.add(earlier)

    def lines(self) -> list[NumberedLine]:
        kept = (*self._first, *self._last.passages, *self._end.passages)
        return [line for passage in kept for line in numbered(passage.lines, passage.first_number)]
