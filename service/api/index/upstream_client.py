"""Asks the upstream indexes on behalf of installers. A request that waits for one holds no thread."""

import hashlib
import ssl
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from http import HTTPStatus

import anyio
import httpx

from wheelyard import __version__
from wheelyard.core.addresses import hide_credentials
from wheelyard.core.downloads import with_credentials_of
from wheelyard.core.errors import ServiceError
from wheelyard.core.limits import (
    LARGEST_PASSED_PAGE,
    MOST_PASSED_FILES,
    MOST_PASSED_PAGES,
    MOST_REDIRECTS,
    PASSED_PAGE_SECONDS,
)
from wheelyard.core.settings import Settings
from wheelyard.core.upstreams import main_index_url
from wheelyard.service.api.index import pages
from wheelyard.service.api.index.upstream_pages import UpstreamPage, read_files

_ACCEPT = f"{pages.JSON}, {pages.HTML};q=0.2, {pages.PLAIN_HTML};q=0.01"
_CONNECT_SECONDS = 4
_SILENT_SECONDS = 60
# A link may be signed, and expire.
_LINK_SECONDS = 60
_MOST_REMEMBERED_FILES = 50_000
_HINT = "Try again. If it lasts, have an admin run `wheelyard doctor` on the server."


class UpstreamDownError(ServiceError):
    # pip asks again for several seconds after a 502 or a 503.
    http_status = 504

    def __init__(self, index: str, reason: str) -> None:
        super().__init__("upstream-down", f"{_subject(index)} {reason}.", _HINT)


class UpstreamRefusedError(ServiceError):
    http_status = 502

    def __init__(self, index: str, reason: str) -> None:
        super().__init__("upstream-refused", f"{_subject(index)} {reason}.", _HINT)


class _Turns:
    """The turns to read one index's pages. Waiting behind pages that do arrive is no sign that the index is down."""

    def __init__(self) -> None:
        self._free = anyio.Semaphore(MOST_PASSED_PAGES)
        self._waiting: set[anyio.CancelScope] = set()

    @asynccontextmanager
    async def take(self, deadline: anyio.CancelScope) -> AsyncIterator[None]:
        self._waiting.add(deadline)
        try:
            await self._free.acquire()
        finally:
            self._waiting.remove(deadline)
        try:
            yield
            for each in self._waiting:
                each.deadline = anyio.current_time() + PASSED_PAGE_SECONDS
        finally:
            self._free.release()


class UpstreamClient:
    """It belongs to one event loop. Each index has its own connections, so a slow one holds up no other."""

    def __init__(self, settings: Settings, trust: ssl.SSLContext) -> None:
        self._settings = settings
        self._clients: defaultdict[tuple[str, str], httpx.AsyncClient] = defaultdict(lambda: _new_client(trust))
        self._page_turns: defaultdict[str, _Turns] = defaultdict(_Turns)
        # Parsing and rendering hold the interpreter's lock, so more threads would only slow the rest of the server.
        self.one_thread = anyio.CapacityLimiter(1)
        self._remembered: dict[str, tuple[float, UpstreamPage]] = {}

    async def close(self) -> None:
        for client in self._clients.values():
            await client.aclose()

    async def page(self, name: str, headers: Mapping[str, str]) -> UpstreamPage | None:
        """Return the page of the name's one source as it is now, or None if no index has the name."""
        for index in self._settings.upstream_indexes.to_ask(name, main_index_url(self._settings.python_index)):
            if page := await self._page_on(index, name, headers):
                self._remember(page)
                return page
        self._remembered.pop(name, None)
        return None

    def recent_page(self, name: str) -> UpstreamPage | None:
        read_at, page = self._remembered.get(name, (0, None))
        return page if time.monotonic() - read_at < _LINK_SECONDS else None

    async def open_file(self, index: str, url: str, headers: Mapping[str, str]) -> httpx.Response | None:
        """Return the open response for a link on one of the index's pages, or None if the file is gone."""
        return await self._open("files", index, url, {**headers, "Accept-Encoding": "identity"}, (200, 206, 416))

    async def _page_on(self, index: str, name: str, headers: Mapping[str, str]) -> UpstreamPage | None:
        with anyio.move_on_after(PASSED_PAGE_SECONDS) as deadline:
            # The turn lasts until the page is parsed, which bounds the pages that are in memory.
            async with self._page_turns[index].take(deadline):
                response = await self._open("pages", index, f"{index}{name}/", {**headers, "Accept": _ACCEPT}, (200,))
                if response is None:
                    return None
                content = await _content_of(response, index)
                deadline.deadline = float("inf")
                return await self._parsed(index, name, content, response)
        raise UpstreamDownError(index, f"sent no page within {PASSED_PAGE_SECONDS} seconds")

    async def _parsed(self, index: str, name: str, content: bytes, response: httpx.Response) -> UpstreamPage:
        url, content_type = hide_credentials(str(response.url)), response.headers.get("content-type", "")

        def parse() -> UpstreamPage:
            digest = hashlib.sha256(url.encode() + content).hexdigest()
            _, earlier = self._remembered.get(name, (0, None))
            files = earlier.files if earlier and earlier.digest == digest else None
            return UpstreamPage(name, index, digest, files or read_files(name, content, content_type, url))

        try:
            return await anyio.to_thread.run_sync(parse, limiter=self.one_thread)
        except ValueError:
            raise UpstreamRefusedError(index, "sent something that is not an index page") from None

    async def _open(
        self, pool: str, index: str, url: str, headers: Mapping[str, str], expected: tuple[int, ...]
    ) -> httpx.Response | None:
        client = self._clients[pool, index]
        try:
            address = httpx.URL(with_credentials_of(index, url))
            # As a header, the credential is in no logged URL. httpx drops it on a redirect to another host.
            auth = (address.username, address.password) if address.userinfo else None
            request = client.build_request("GET", address.copy_with(userinfo=b""), headers=headers)
            response = await client.send(request, auth=auth, stream=True)
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            raise _unreachable(index, error) from None
        if (status := response.status_code) in expected:
            return response
        await response.aclose()
        if status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
            return None
        is_down = status >= 500 or status == HTTPStatus.TOO_MANY_REQUESTS
        raise (UpstreamDownError if is_down else UpstreamRefusedError)(index, f"answered HTTP {status}")

    def _remember(self, page: UpstreamPage) -> None:
        self._remembered.pop(page.name, None)
        self._remembered[page.name] = (time.monotonic(), page)
        excess = sum(len(each.files) + 10 for _, each in self._remembered.values()) - _MOST_REMEMBERED_FILES
        while excess > 0 and (oldest := next(iter(self._remembered))) != page.name:
            excess -= len(self._remembered.pop(oldest)[1].files) + 10


def _new_client(trust: ssl.SSLContext) -> httpx.AsyncClient:
    return httpx.AsyncClient(
        verify=trust,
        timeout=httpx.Timeout(_SILENT_SECONDS, connect=_CONNECT_SECONDS, pool=PASSED_PAGE_SECONDS),
        limits=httpx.Limits(max_connections=MOST_PASSED_FILES, max_keepalive_connections=MOST_PASSED_PAGES),
        follow_redirects=True,
        max_redirects=MOST_REDIRECTS,
        headers={"User-Agent": f"wheelyard/{__version__}"},
    )


async def _content_of(response: httpx.Response, index: str) -> bytes:
    content = bytearray()
    try:
        async for chunk in response.aiter_bytes():
            content += chunk
            if len(content) > LARGEST_PASSED_PAGE:
                raise UpstreamRefusedError(index, f"sent a page larger than {LARGEST_PASSED_PAGE >> 20} MiB")
    except httpx.HTTPError as error:
        raise _unreachable(index, error) from None
    finally:
        with anyio.CancelScope(shield=True):
            await response.aclose()
    return bytes(content)


def _unreachable(index: str, error: Exception) -> UpstreamDownError:
    """The error's own text is left out, since it may quote an address."""
    if isinstance(error, httpx.PoolTimeout):
        return UpstreamDownError(index, f"is busy with {MOST_PASSED_FILES} downloads through this server")
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return UpstreamDownError(index, "has a certificate that this server does not trust; see WHEELYARD_CA_BUNDLE")
    return UpstreamDownError(index, f"cannot be reached ({type(error).__name__})")


def _subject(index: str) -> str:
    """Only the host is shown: some indexes have a token in their path."""
    host = index.partition("://")[2].rpartition("@")[2].partition("/")[0]
    return f"The upstream index at {host}"
