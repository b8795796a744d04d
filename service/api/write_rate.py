"""Limits how many requests that may write one client sends in a minute."""

import math
import time
from collections import Counter
from collections.abc import Callable

from starlette.datastructures import Headers
from starlette.types import Scope

from wheelyard.service.api.problems import HttpProblem


class WriteRate:
    def __init__(self, limit: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._limit = limit
        self._clock = clock
        self._minute_ends = -math.inf
        self._counts: Counter[int] = Counter()

    def check(self, scope: Scope) -> HttpProblem | None:
        """Clients behind one address are told apart by their credentials, so that none can use up another's share."""
        if scope["method"] in ("GET", "HEAD"):
            return None
        if (now := self._clock()) >= self._minute_ends:
            self._minute_ends, self._counts = now + 60, Counter()
        headers = Headers(scope=scope)
        credential = headers.get("authorization") or headers.get("cookie") or scope["path"]
        client = hash((scope.get("client") and scope["client"][0], credential))
        self._counts[client] += 1
        if self._counts[client] <= self._limit:
            return None
        seconds = math.ceil(self._minute_ends - now)
        detail = f"This client has sent over {self._limit:,} write requests in a minute."
        hint = f"Try again in {seconds} seconds, or raise WHEELYARD_WRITES_PER_MINUTE."
        return HttpProblem(429, "too-many-requests", detail, hint, {"Retry-After": str(seconds)})
