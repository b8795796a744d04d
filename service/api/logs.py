"""A build's log, as text and as server-sent events."""

import json
import time
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse, StreamingResponse
from fastapi.sse import EventSourceResponse

from wheelyard.core.errors import NotFoundError
from wheelyard.core.limits import LARGEST_ID
from wheelyard.core.records import Status
from wheelyard.service.access.rules import Reader, may_still_read
from wheelyard.service.api.dependencies import BaseUrl, ServiceDep
from wheelyard.service.api.feeds import Feeds
from wheelyard.service.builds import logs, views
from wheelyard.service.database.tables import KeptFileRow

router = APIRouter(prefix="/api/v1/builds/{build_id}", tags=["Builds"])

_TOKEN_CHECK_SECONDS = 2
# Its `submit --wait` crashes on a status that it does not know. Later clients name their HTTP library too.
_CLIENT_WITHOUT_SKIPPED = "wheelyard/0.1.0"

After = Annotated[int, Query(ge=0, le=LARGEST_ID, description="Skip this many lines.")]


@router.get("/log", response_class=PlainTextResponse)
def read_log(build_id: int, who: Reader, service: ServiceDep, after: After = 0) -> StreamingResponse:
    """Get the log so far, including earlier attempts."""
    with service.db.reading() as session:
        last = views.find_build(session, who, build_id).log_lines
    text = ("\n".join(lines) + "\n" for lines in logs.iterate_lines(service.db, build_id, after, last))
    return StreamingResponse(text, media_type="text/plain")


@router.get("/files/{name}", response_class=PlainTextResponse)
def read_kept_file(build_id: int, name: str, who: Reader, service: ServiceDep) -> str:
    """Get one of the `files` that a failed build kept for debugging."""
    with service.db.reading() as session:
        if name not in views.find_build(session, who, build_id).files:
            raise NotFoundError(
                "unknown-file", f"Build {build_id} has no file {name[:80]!r}.", "Choose one from the build's `files`."
            )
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
    """Stream the build.

    A `log` event has lines, and its id is the last line's number. `build` and `end` events have the Build.
    """
    with service.db.reading() as session:
        views.find_build(session, who, build_id)
    events = _while_allowed(request, build_id, after if last_event_id is None else last_event_id, base_url)
    return EventSourceResponse(events, headers={"Cache-Control": "no-cache", "X-Accel-Buffering": "no"})


async def _while_allowed(request: Request, build_id: int, position: int, base_url: str) -> AsyncIterator[bytes]:
    """Yield the build's events, and stop if the caller's token expires or is revoked."""
    feeds: Feeds = request.app.state.feeds
    checked, knows_skipped = time.monotonic(), request.headers.get("user-agent") != _CLIENT_WITHOUT_SKIPPED
    with feeds.of(build_id, base_url) as feed:
        async for event in feed.events(position):
            if time.monotonic() - checked > _TOKEN_CHECK_SECONDS:
                if not await run_in_threadpool(may_still_read, request):
                    return
                checked = time.monotonic()
            yield event if knows_skipped else _skipped_as_cancelled(event)


def _skipped_as_cancelled(event: bytes) -> bytes:
    if not event.startswith(b"event: end\n"):
        return event
    head, data, text = event.partition(b"data: ")
    build = json.loads(text)
    if build["status"] != Status.SKIPPED:
        return event
    return b"%s%s%s\n\n" % (head, data, json.dumps(build | {"status": Status.CANCELLED}).encode())
