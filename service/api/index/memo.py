"""Caches index pages in memory until the next write to the database. Used with SQLite only."""

import sqlite3
import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from wheelyard.core.settings import Settings
from wheelyard.service.database.connection import database_file

# The header of a page that is passed on. Such a page can change without a database write, and can be large.
FROM_UPSTREAM = "wheelyard-upstream"
# A token can expire without a database write, so cached pages expire too.
_LONGEST_SECONDS = 2
_MOST_BYTES = 16 << 20


class IndexMemo:
    """The cache key includes the client's address and all headers, so a cached page never bypasses access control."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._settings = settings
        self._database: sqlite3.Connection | None = None
        self._responses: dict[object, list[Message]] = {}
        self._state = (0, 0)
        self._size = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "GET" or "/simple/" not in scope["path"] or self._settings.database_url:
            await self._app(scope, receive, send)
            return
        client = scope.get("client") or ("",)
        key = (scope["raw_path"], scope["query_string"], client[0], tuple(map(tuple, scope["headers"])))
        responses = self._current_responses()
        if key in responses:
            for message in responses[key]:
                await send(message)
            return
        sent: list[Message] = []

        async def send_and_keep(message: Message) -> None:
            # Cache only index pages, which have a Vary header. A file could be too large for memory.
            names = {name for name, _ in message.get("headers", ())}
            if sent or (b"vary" in names and FROM_UPSTREAM.encode() not in names):
                sent.append(message)
            await send(message)

        await self._app(scope, receive, send_and_keep)
        if len(sent) == 2 and self._size < _MOST_BYTES:
            self._size += len(sent[1].get("body", b"")) + len(str(key))
            responses[key] = sent

    def _current_responses(self) -> dict[object, list[Message]]:
        # data_version changes when another connection commits, and this connection never writes.
        self._database = self._database or sqlite3.connect(database_file(self._settings), check_same_thread=False)
        state = (self._database.execute("PRAGMA data_version").fetchone()[0], int(time.monotonic() // _LONGEST_SECONDS))
        if state != self._state:
            self._state, self._responses, self._size = state, {}, 0
        return self._responses
