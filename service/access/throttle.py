"""Limits how many wrong tokens one address may try."""

import math
import threading
import time
from collections.abc import Callable, Hashable

from wheelyard.core.errors import InputError
from wheelyard.core.limits import MOST_WRONG_TOKENS, WRONG_TOKEN_SECONDS

_MOST_ADDRESSES = 10_000


class ThrottledError(InputError):
    http_status = 429

    def __init__(self, seconds: int) -> None:
        super().__init__(
            "too-many-failures",
            f"Too many wrong tokens have come from this address: {MOST_WRONG_TOKENS} in {WRONG_TOKEN_SECONDS} seconds.",
            f"Try again in {seconds} seconds.",
        )
        self.seconds = seconds


class Throttle:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._failures: dict[str, dict[Hashable, float]] = {}
        self._lock = threading.Lock()

    def check(self, address: str) -> None:
        """Raise if the address is blocked.

        Call this before checking a token, so that a correct guess is refused too.
        """
        with self._lock:
            recent = self._recent(address)
        if len(recent) >= MOST_WRONG_TOKENS:
            raise ThrottledError(math.ceil(min(recent.values()) + WRONG_TOKEN_SECONDS - self._clock()))

    def record(self, address: str, guess: Hashable) -> None:
        """Count a wrong token. Repeats count once, so a job that keeps sending an expired token locks nobody out."""
        with self._lock:
            recent = self._recent(address) | {guess: self._clock()}
            self._failures.pop(address, None)
            self._failures[address] = recent
            if len(self._failures) > _MOST_ADDRESSES:
                del self._failures[next(iter(self._failures))]

    def _recent(self, address: str) -> dict[Hashable, float]:
        oldest = self._clock() - WRONG_TOKEN_SECONDS
        return {guess: when for guess, when in self._failures.get(address, {}).items() if when > oldest}
