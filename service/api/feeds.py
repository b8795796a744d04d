"""Streams a build's events. All readers of a build share one database poll and one encoded copy of its log."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress

from fastapi.concurrency import run_in_threadpool
from sqlalchemy import bindparam
from sqlmodel import select

from wheelyard.core.records import Status
from wheelyard.service.builds import logs, views
from wheelyard.service.context import Service
from wheelyard.service.database.tables import BuildRow

_POLL_SECONDS = 0.25
# A queued build has no output, and a worker announces its start. Its place in the queue matters even less.
_QUEUED_POLL_SECONDS = 1
_PLACE_SECONDS = 5
_KEEP_ALIVE_SECONDS = 15
# Events are small, so that a connection that drops often still delivers whole ones.
_EVENT_BYTES = 16 << 10
# A block is about a megabyte. A reader that falls further behind causes database reads of its own.
_CACHED_BLOCKS = 12
_STATE = select(BuildRow.status, BuildRow.log_lines).where(BuildRow.id == bindparam("id"))


class Feed:
    def __init__(self, service: Service, build_id: int, base_url: str) -> None:
        self.readers = 0
        self._service = service
        self._build_id = build_id
        self._base_url = base_url
        self._lines, self._build, self._ended = 0, b"", False
        self._error: Exception | None = None
        self._seen_queued_at: float | None = None
        self._changed, self._notified = asyncio.Event(), asyncio.Event()
        self._blocks: OrderedDict[int, asyncio.Future[tuple[bytes, int]]] = OrderedDict()
        self.watching = asyncio.ensure_future(self._watch())

    async def events(self, position: int) -> AsyncIterator[bytes]:
        """Yield server-sent events, starting after log line `position`, until the build ends."""
        known = b""
        while True:
            changed = self._changed
            if self._error:
                raise self._error
            if not self._ended and self._build != known:
                known = self._build
                yield _event(b"build", position, known)
            elif position < self._lines and (block := await self._block_after(position))[1] > position:
                position = block[1]
                yield block[0]
            elif self._ended:
                yield _event(b"end", position, self._build)
                return
            else:
                try:
                    await asyncio.wait_for(changed.wait(), _KEEP_ALIVE_SECONDS)
                except TimeoutError:
                    yield b": still here\n\n"

    async def _watch(self) -> None:
        loop = asyncio.get_running_loop()
        with self._service.broker.listening(self._build_id, lambda: loop.call_soon_threadsafe(self._notified.set)):
            while not (self._ended or self._error):
                self._notified.clear()
                try:
                    seen = await run_in_threadpool(self._poll)
                except Exception as error:  # raised in each reader's stream; the clients then reconnect
                    self._error, seen = error, (0, b"", True)
                if seen != (self._lines, self._build, self._ended):
                    self._lines, self._build, self._ended = seen
                    self._changed.set()
                    self._changed = asyncio.Event()
                pause = _POLL_SECONDS if self._seen_queued_at is None else _QUEUED_POLL_SECONDS
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._notified.wait(), 0 if self._ended else pause)

    def _poll(self) -> tuple[int, bytes, bool]:
        """Return the build's number of log lines, its JSON, and whether it has ended."""
        # One transaction, so that the line count of an ended build is final.
        with self._service.db.reading() as session:
            if self._seen_queued_at is not None and time.monotonic() - self._seen_queued_at < _PLACE_SECONDS:
                state = session.connection().execute(_STATE, {"id": self._build_id}).one()
                if tuple(state) == (Status.QUEUED, self._lines):
                    return self._lines, self._build, False
            row = session.get_one(BuildRow, self._build_id)
            self._seen_queued_at = time.monotonic() if row.status == Status.QUEUED else None
            describe = views.describe_in_full if Status(row.status).ended else views.describe_build
            build = describe(session, row, self._base_url)
            return row.log_lines, build.model_dump_json().encode(), build.status.ended

    async def _block_after(self, position: int) -> tuple[bytes, int]:
        if position not in self._blocks:
            self._blocks[position] = asyncio.ensure_future(run_in_threadpool(self._encode, position))
            if len(self._blocks) > _CACHED_BLOCKS:
                self._blocks.popitem(last=False)
        try:
            return await asyncio.shield(self._blocks[position])
        except Exception:
            self._blocks.pop(position, None)  # so that the next reader tries again
            raise

    def _encode(self, position: int) -> tuple[bytes, int]:
        """Encode the log after line `position` as events. Return them with the number of their last line."""
        with self._service.db.reading() as session:
            text = logs.read_text(session, self._build_id, position).encode()
        events, start = [], 0
        while start < len(text):
            end = text.index(b"\n", min(start + _EVENT_BYTES, len(text) - 1))
            position += text.count(b"\n", start, end + 1)
            events.append(_event(b"log", position, text[start:end]))
            start = end + 1
        return b"".join(events), position


class Feeds:
    """The open feeds. Each is shared by its readers, and closed when the last one leaves."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._open: dict[tuple[object, int, str], Feed] = {}

    @contextmanager
    def of(self, build_id: int, base_url: str) -> Iterator[Feed]:
        key = (asyncio.get_running_loop(), build_id, base_url)
        # A new reader never joins an ended feed, since the build may have been retried.
        if key not in self._open or self._open[key].watching.done():
            self._open[key] = Feed(self._service, build_id, base_url)
        (feed := self._open[key]).readers += 1
        try:
            yield feed
        finally:
            feed.readers -= 1
            if not feed.readers:
                feed.watching.cancel()
                if self._open.get(key) is feed:
                    del self._open[key]


def _event(name: bytes, position: int, lines: bytes) -> bytes:
    return b"event: %s\nid: %d\ndata: %s\n\n" % (name, position, lines.replace(b"\n", b"\ndata: "))
