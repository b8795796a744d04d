"""What every index has in common: choosing a page's format, and answering with a page or a stored file."""

import hashlib
from typing import Annotated
from urllib.parse import quote

from fastapi import Depends, Request, Response
from fastapi.responses import RedirectResponse
from packaging.utils import canonicalize_name

from wheelyard.core.errors import InputError
from wheelyard.service.api.index import pages
from wheelyard.service.api.index.files import file_response
from wheelyard.storage.interface import Entry
from wheelyard.storage.store import ArtifactStore

METHODS = ["GET", "HEAD"]

_MEDIA_TYPES = {"": "application/octet-stream", ".metadata": "text/plain; charset=utf-8"}


class NotAcceptableError(InputError):
    http_status = 406


async def _media_type(request: Request) -> str:
    media_type = pages.negotiate(
        request.query_params.get("format", "").replace(" ", "+") or request.headers.get("accept")
    )
    if media_type is None:
        raise NotAcceptableError(
            "not-acceptable", "The index supports none of the requested formats.", f"Accept {pages.JSON} or text/html."
        )
    return media_type


MediaType = Annotated[str, Depends(_media_type)]


def spelling_redirect(name: str) -> Response | None:
    """Return a redirect to the page of the normalised name, unless `name` is that."""
    normal = canonicalize_name(name)
    return RedirectResponse(f"../{quote(normal, safe='')}/", 301) if normal != name else None


def page_response(request: Request, text: str, media_type: str) -> Response:
    digest = hashlib.sha256((media_type + text).encode()).hexdigest()
    etag = f'"{digest[:32]}"'
    # Any max-age would hide a new build from pip and uv.
    headers = {"ETag": etag, "Cache-Control": "no-cache", "Vary": "Accept"}
    if _matches_etag(request, etag):
        return Response(status_code=304, headers=headers)
    return Response(text, media_type=media_type, headers=headers)


def stored_response(request: Request, store: ArtifactStore, intact: Entry, filename: str, companion: str) -> Response:
    """Serve a wheel or, if `companion` is a suffix, that companion file."""
    headers = {"ETag": f'"{intact.name}"', "Cache-Control": "private, max-age=31536000, immutable"}
    if _matches_etag(request, headers["ETag"]):
        return Response(status_code=304, headers=headers)
    headers["Content-Type"] = _MEDIA_TYPES.get(companion, "application/json")
    return file_response(request, store, intact, headers, None if companion else filename)


def _matches_etag(request: Request, etag: str) -> bool:
    known = {tag.strip().removeprefix("W/") for tag in request.headers.get("if-none-match", "").split(",")}
    return etag in known or "*" in known
