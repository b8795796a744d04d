"""Middleware for every request: proxy headers, the Host check, limits of size and rate, and security headers."""

import ipaddress
import re
import socket
from collections.abc import Collection
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from wheelyard.core.limits import LARGEST_BODY, LARGEST_HEADERS, LARGEST_PUSH_BODY, LARGEST_WHEELHOUSE_BODY
from wheelyard.core.nesting import TooDeepError, check_json_nesting
from wheelyard.core.settings import Settings
from wheelyard.service.api.problems import BodyError, HttpProblem
from wheelyard.service.api.proxies import trusted_networks
from wheelyard.service.api.write_rate import WriteRate

_HOST = re.compile(r"(?P<name>[A-Za-z0-9_.-]+|\[[0-9A-Fa-f:.]+\])(?::(?P<port>[0-9]{1,5}))?")
_PREFIX = re.compile(r"(/[A-Za-z0-9_~-][A-Za-z0-9_.~-]*)+")
_LARGER_BODIES = {
    re.compile(r"/api/v1/projects/[^/]+/webhooks/[^/]+$"): LARGEST_PUSH_BODY,
    re.compile(r"/wheelhouses$"): LARGEST_WHEELHOUSE_BODY,
}
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


class FrontDoor:
    def __init__(self, app: ASGIApp, settings: Settings, sections: Collection[str]) -> None:
        """`sections` are the first segments of the site's paths."""
        self._sections = sections
        self._app = app
        self._write_rate = WriteRate(settings.writes_per_minute)
        self._proxies = trusted_networks(settings)
        self._public = urlsplit(settings.public_url) if settings.public_url else None
        self._names = {"localhost", socket.gethostname().lower(), settings.host.lower(), *settings.host_names}
        # Most requests bring the same few addresses, and parsing one is slow.
        self._is_trusted_proxy = lru_cache(maxsize=64)(self._is_among_proxies)
        self._is_allowed_host = lru_cache(maxsize=64)(self._is_among_hosts)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        scope = dict(scope)
        limit = next((size for path, size in _LARGER_BODIES.items() if path.search(scope["path"])), LARGEST_BODY)
        problem = _check_headers(scope) or self._apply_proxy_headers(scope)
        if problem := problem or self._write_rate.check(scope) or _check_length(scope, limit):
            await problem.response()(scope, receive, send_with_headers)
            return
        receive = _limit_body(receive, limit)
        if limit != LARGEST_PUSH_BODY and "json" in Headers(scope=scope).get("content-type", "json").lower():
            receive = _limit_nesting(receive)
        await self._app(scope, receive, send_with_headers)

    def _apply_proxy_headers(self, scope: Scope) -> HttpProblem | None:
        """Set the request's host, scheme, prefix and client to what the client used, so that links are correct.

        Return a problem if the host is unknown.
        """
        headers = Headers(scope=scope)
        host, scheme, prefix = headers.get("host", "localhost"), scope["scheme"], ""
        if scope.get("client") and self._is_trusted_proxy(scope["client"][0]):
            host = _first_value(headers, "x-forwarded-host") or host
            scheme = proto if (proto := _first_value(headers, "x-forwarded-proto")) in ("http", "https") else scheme
            prefix = (
                given if _PREFIX.fullmatch(given := _first_value(headers, "x-forwarded-prefix").rstrip("/")) else ""
            )
            # Only the entries that trusted proxies appended are reliable.
            chain = [part.strip() for value in headers.getlist("x-forwarded-for") for part in value.split(",")]
            if client := next((address for address in reversed(chain) if not self._is_trusted_proxy(address)), None):
                scope["client"] = (client, 0)
        if not self._is_allowed_host(host):
            return HttpProblem(
                400,
                "unknown-host",
                f"This service does not answer to the name {host[:100]!r}.",
                "If the name is yours, add it to WHEELYARD_HOST_NAMES or set WHEELYARD_PUBLIC_URL.",
            )
        if self._public:
            host, scheme, prefix = self._public.netloc, self._public.scheme, self._public.path.rstrip("/")
        MutableHeaders(scope=scope)["host"] = host
        if prefix and not self._has_prefix(scope["path"], prefix):
            scope["path"] = prefix + scope["path"]
        scope.update(scheme=scheme, root_path=prefix)
        return None

    def _has_prefix(self, path: str, prefix: str) -> bool:
        """Return whether the proxy left its prefix on the path.

        Some proxies strip it and some do not, and a prefix such as /wheels can also be one of the site's own paths.
        """
        if path == prefix:
            return prefix[1:] not in self._sections
        return path.startswith(f"{prefix}/") and path.removeprefix(prefix).split("/")[1] in self._sections

    def _is_among_proxies(self, address: str) -> bool:
        try:
            return any(ipaddress.ip_address(address) in network for network in self._proxies)
        except ValueError:
            return False

    def _is_among_hosts(self, host: str) -> bool:
        """Accept the configured host names, and any IP address: DNS rebinding needs a host name."""
        found = _HOST.fullmatch(host)
        if found is None or int(found["port"] or 0) > 65535:
            return False
        name = found["name"].lower().strip("[]")
        try:
            ipaddress.IPv6Address(name) if host.startswith("[") else ipaddress.IPv4Address(name)
        except ValueError:
            return not host.startswith("[") and (
                name in self._names or name == (self._public and self._public.hostname)
            )
        return True


def _first_value(headers: Headers, name: str) -> str:
    return headers.get(name, "").partition(",")[0].strip()


def _check_headers(scope: Scope) -> HttpProblem | None:
    size = sum(len(name) + len(value) for name, value in scope["headers"])
    if size + len(scope["path"]) + len(scope["query_string"]) <= LARGEST_HEADERS:
        return None
    detail = f"The request's URL and headers are larger than {LARGEST_HEADERS >> 10} KiB."
    return HttpProblem(431, "request-too-large", detail, "Shorten the URL, or clear this site's cookies.")


def _check_length(scope: Scope, limit: int) -> HttpProblem | None:
    length = Headers(scope=scope).get("content-length", "")
    return HttpProblem.too_large(limit) if length.isdecimal() and (len(length) > 18 or int(length) > limit) else None


def _limit_body(receive: Receive, limit: int) -> Receive:
    """Enforce the size limit while the body is read, for requests that have no Content-Length."""
    received = 0

    async def receive_within_limit() -> Message:
        nonlocal received
        message = await receive()
        received += len(message.get("body", b""))
        if received > limit:
            raise BodyError(HttpProblem.too_large(limit))
        return message

    return receive_within_limit


def _limit_nesting(receive: Receive) -> Receive:
    body = bytearray()

    async def receive_within_limit() -> Message:
        message = await receive()
        body.extend(message.get("body", b""))
        if message["type"] == "http.request" and not message.get("more_body"):
            try:
                check_json_nesting(bytes(body))
            except TooDeepError as error:
                detail, hint = f"The body is refused: {error}.", "/docs describes each field."
                raise BodyError(HttpProblem(422, "malformed-request", detail, hint)) from None
            except UnicodeDecodeError as error:
                detail, hint = f"The body is not UTF-8 at byte {error.start}.", "Send JSON as UTF-8."
                raise BodyError(HttpProblem(400, "bad-request", detail, hint)) from None
        return message

    return receive_within_limit
