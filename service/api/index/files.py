"""HTTP responses for stored files, with support for range requests."""

import re
from email.utils import formatdate
from urllib.parse import quote

from fastapi import Request, Response
from fastapi.responses import StreamingResponse

from wheelyard.core.files import CHUNK
from wheelyard.storage.interface import Entry
from wheelyard.storage.store import ArtifactStore

_ONE_RANGE = re.compile(r"bytes=(?:([0-9]{1,18})-([0-9]{0,18})|-([0-9]{1,18}))")


def file_response(
    request: Request, store: ArtifactStore, intact: Entry, headers: dict[str, str], filename: str | None
) -> Response:
    """Serve a file that the store has checked. If it is damaged meanwhile, the response breaks off before that byte.

    A file in a bucket is proxied, so the bucket's address and credentials stay private.
    """
    start, end, status = 0, intact.size, 200
    headers = headers | {"Last-Modified": formatdate(intact.written_at, usegmt=True)}
    wanted = _ONE_RANGE.fullmatch(request.headers.get("range", ""))
    if wanted and request.headers.get("if-range") in (None, headers["ETag"], headers["Last-Modified"]):
        start = int(wanted[1]) if wanted[1] else max(intact.size - int(wanted[3]), 0)
        end, status = min(int(wanted[2]) + 1, intact.size) if wanted[2] else intact.size, 206
        if start >= end:
            return Response(status_code=416, headers={"Content-Range": f"bytes */{intact.size}"})
        headers["Content-Range"] = f"bytes {start}-{end - 1}/{intact.size}"
    headers |= {"Accept-Ranges": "bytes", "Content-Length": str(end - start)}
    if filename:
        name = f'filename="{filename}"' if quote(filename) == filename else f"filename*=utf-8''{quote(filename)}"
        headers["Content-Disposition"] = f"attachment; {name}"
    if request.method == "HEAD":
        return Response(status_code=status, headers=headers)
    if end - start <= CHUNK:
        return Response(b"".join(store.read_entry(intact, start, end)), status, headers)
    return StreamingResponse(store.read_entry(intact, start, end), status, headers)
