"""Answers for the names that no project here owns, with the upstream index's pages and files.

The files go through this server, so a client needs no route to the upstream and never sees its credential. Only what
an upstream page links to is fetched: a request names no address.
"""

import logging
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
import httpx
from anyio.lowlevel import RunVar
from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from wheelyard.core.downloads import trusted_certificates
from wheelyard.core.errors import NotFoundError
from wheelyard.service.api.index.upstream_client import UpstreamClient, UpstreamDownError, UpstreamRefusedError
from wheelyard.service.api.index.upstream_pages import NO_HASH, UpstreamPage
from wheelyard.service.catalogue.own_wheels import owner_of_name
from wheelyard.service.context import Service

_NAME = re.compile(r"(?=.{1,200}$)[a-z0-9]+(?:-[a-z0-9]+)*")
# Counts the Wheelyard servers that a request has passed, so that it ends even if they are each other's upstream.
_HOPS, _MOST_HOPS = "wheelyard-hops", 3
_REQUEST_HEADERS = ("range", "if-range")
_RESPONSE_HEADERS = ("content-length", "content-range", "accept-ranges", "etag", "last-modified")
_CLIENT = RunVar[UpstreamClient | None]("upstream client", None)
_log = logging.getLogger(__name__)


@asynccontextmanager
async def closing_connections(_app: FastAPI) -> AsyncIterator[None]:
    yield
    if client := _CLIENT.get():
        await client.close()


async def passed_page(request: Request, service: Service, name: str, root: str, media_type: str) -> str | None:
    """Return the page of a name that is passed on, or None if it is not, or no upstream index has it."""
    if not await _is_passed_on(request, service, name):
        return None
    client = _client(service)
    if (page := await _current_page(request, service, name)) is None:
        return None
    text = await anyio.to_thread.run_sync(page.render, root, media_type, limiter=client.one_thread)
    # A project may have published the name while the upstream was answering.
    return text if await _is_passed_on(request, service, name) else None


async def passed_file(request: Request, service: Service, name: str, sha256: str, filename: str) -> Response | None:
    """Return the response for a file that the name's upstream page lists, or for its `.metadata`."""
    if not await _is_passed_on(request, service, name):
        return None
    client, key = _client(service), (sha256, filename.removesuffix(".metadata"))
    if (page := client.recent_page(name)) is None or key not in page.files:
        page = await _current_page(request, service, name)
    if page is None or (file := page.files.get(key)) is None:
        return None
    headers = {each: value for each in _REQUEST_HEADERS if (value := request.headers.get(each)) and value.isascii()}
    url = file.url if filename == file.filename else file.metadata_url
    upstream = await client.open_file(page.index, url, headers | _next_hop(request))
    if upstream is None:
        return None
    return _Relay(upstream, is_head=request.method == "HEAD", never_changes=sha256 != NO_HASH)


class _Relay(StreamingResponse):
    """Sends a file on as it arrives. A HEAD is asked as a GET, the only method that a signed link allows."""

    def __init__(self, upstream: httpx.Response, *, is_head: bool, never_changes: bool) -> None:
        headers = {name: upstream.headers[name] for name in _RESPONSE_HEADERS if name in upstream.headers}
        is_kept = never_changes and upstream.is_success
        headers["cache-control"] = "private, max-age=31536000, immutable" if is_kept else "no-store"
        super().__init__(
            _nothing() if is_head else upstream.aiter_raw(), upstream.status_code, headers, "application/octet-stream"
        )
        self._upstream = upstream

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        except httpx.HTTPError as error:  # the response is left unfinished, which the client notices
            _log.warning("A download from %s broke off: %s", self._upstream.url.host, type(error).__name__)
        finally:
            with anyio.CancelScope(shield=True):
                await self._upstream.aclose()


async def _nothing() -> AsyncIterator[bytes]:
    yield b""


async def _is_passed_on(request: Request, service: Service, name: str) -> bool:
    def is_owned() -> bool:
        with service.db.reading() as session:
            return owner_of_name(session, name) is not None

    may_be = service.settings.pass_on_names and _NAME.fullmatch(name) and _hops(request) < _MOST_HOPS
    return bool(may_be) and not await run_in_threadpool(is_owned)


async def _current_page(request: Request, service: Service, name: str) -> UpstreamPage | None:
    settings = service.settings
    try:
        return await _client(service).page(name, _next_hop(request))
    except (UpstreamDownError, UpstreamRefusedError) as error:
        _log.warning("%s could not be passed on. %s", name, error.message)
        if settings.python_index or settings.upstream_indexes.entries:
            raise
        # Nobody chose an upstream, and the server may have no internet. After any other status, uv would not go on
        # to its next index, as it did before names were passed on.
        hint = "Have an admin set WHEELYARD_PYTHON_INDEX to an index that the server can reach."
        raise NotFoundError(error.code, error.message, hint) from None


def _client(service: Service) -> UpstreamClient:
    if (client := _CLIENT.get()) is None:
        settings = service.settings
        _CLIENT.set(client := UpstreamClient(settings, trusted_certificates(settings.ca_bundle)))
    return client


def _hops(request: Request) -> int:
    return int(hops) if re.fullmatch(r"[0-9]", hops := request.headers.get(_HOPS, "")) else 0


def _next_hop(request: Request) -> dict[str, str]:
    return {_HOPS: str(_hops(request) + 1)}
