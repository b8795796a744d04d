"""A build's log, as text and as server-sent events."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse, StreamingResponse
from fastapi.sse import EventSourceResponse

from wheelyard.core.errors import NotFoundError
from wheelyard.core.records import Build
from wheelyard.service.access.principals import Principal
from wheelyard.service.access.rules import Reader, may_still_read
from wheelyard.service.api.dependencies import BaseUrl, ServiceDep
from wheelyard.service.builds import logs, views
from wheelyard.service.context import Service
from wheelyard.service.database.tables import KeptFileRow
from wheelyard.service.limits import LARGEST_ID

router = APIRouter(prefix="/api/v1/builds/{build_id}", tags=["Builds"])

_POLL_SECONDS = 0.25
_KEEP_ALIVE_SECONDS = 15
_TOKEN_CHECK_SECONDS = 2
_EVENT_CHARACTERS = 16 << 10

After = Annotated[int, Query(ge=0, le=LARGEST_ID, description="Leave out this many lines.")]


@router.get("/log", response_class=PlainTextResponse)
def read_log(build_id: int, who: Reader, service: ServiceDep, after: After = 0) -> StreamingResponse:
    """The log as far as it goes now, every attempt included."""
    with service.db.reading() as session:
        last = views.find_build(session, who, build_id).log_lines
    text = ("\n".join(lines) + "\n" for lines in logs.iterate_lines(service.db, build_id, after, last))
    return StreamingResponse(text, media_type="text/plain")


@router.get("/files/{name}", response_class=PlainTextResponse)
def read_kept_file(build_id: int, name: str, who: Reader, service: ServiceDep) -> str:
    """One of the `files` of a failed build."""
    with service.db.reading() as session:
        if name not in views.find_build(session, who, build_id).files:
            raise NotFoundError("unknown-file", f"Build {build_id} has no {name[:80]!r}.", "Its `files` lists them.")
        return session.get_one(KeptFileRow, (build_id, name)).text


@router.get("/events", response_class=StreamingResponse, responses={200: {"content": {"text/event-stream": {}}}})
def follow_build(
    request: Request,
    build_id: int,
    who: Reader,
    service: ServiceDep,
    base_url: BaseUrl,
    after: After = 0,
    last_event_id: Annotated[int | None, Header(ge=0, le=LARGEST_ID)] = None,
) -> EventSourceResponse:
    """`log` events carry lines, and their id is the number of the last. `build` and `end` carry the Build."""
    with service.db.reading() as session:
        views.find_build(session, who, build_id)
    events = _events(service, who, build_id, after if last_event_id is None else last_event_id, base_url)
    return EventSourceResponse(
        _while_allowed(request, events), headers={"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    )


async def _while_allowed(request: Request, events: AsyncIterator[str]) -> AsyncIterator[str]:
    checked = time.monotonic()
    async for event in events:
        if time.monotonic() - checked > _TOKEN_CHECK_SECONDS:
            if not await run_in_threadpool(may_still_read, request):
                return
            checked = time.monotonic()
        yield event


async def _events(service: Service, who: Principal, build_id: int, position: int, base_url: str) -> AsyncIterator[str]:
    def look() -> tuple[list[str], Build]:
        # One transaction: a build that is seen to have ended has no line beyond those seen with it.
        with service.db.reading() as session:
            build = views.describe_build(session, views.find_build(session, who, build_id), base_url)
            return logs.read_lines(session, build_id, position), build

    known, last_sent = None, time.monotonic()
    while True:
        lines, build = await run_in_threadpool(look)
        if lines:
            # Small events: a connection that keeps breaking must still get whole ones through.
            for batch in logs.in_chunks(lines, _EVENT_CHARACTERS):
                position += len(batch)
                yield _event("log", position, batch)
        elif build.status.ended:
            yield _event("end", position, [build.model_dump_json()])
            return
        if build != known and not build.status.ended:
            known = build
            yield _event("build", position, [build.model_dump_json()])
        if time.monotonic() - last_sent > _KEEP_ALIVE_SECONDS:
            last_sent = time.monotonic()
            yield ": still here\n\n"
        if not lines:
            await asyncio.sleep(_POLL_SECONDS)


def _event(name: str, position: int, lines: Sequence[str]) -> str:
    data = "\ndata: ".join(lines)
    return f"event: {name}\nid: {position}\ndata: {data}\n\n"
