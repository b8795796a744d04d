"""What a kind of call provides. `workers/daemon/call_kinds.py` lists the kinds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import httpx

from wheelyard.service.context import Service
from wheelyard.service.database.tables import ProjectRow


class CallError(Exception):
    """A failed call. Its build's readers see the message, so that must hold no secret.

    `wait` is the seconds that the receiver asked for. A `final` failure is not tried again until someone asks.
    """

    def __init__(self, message: str, *, wait: float = 0, final: bool = False) -> None:
        super().__init__(message)
        self.wait = wait
        self.final = final


@dataclass(frozen=True)
class DueCall:
    service: Service
    client: httpx.Client
    project: ProjectRow
    build_id: int | None
    key: str
    payload: dict[str, Any]


@dataclass(frozen=True)
class Kind:
    name: str
    # It runs outside any transaction, for as long as it needs. After a crash it runs again, so it must be repeatable.
    send: Callable[[DueCall], None]
    most_tries: int = 8
