"""Access rules. Each route declares one, as a parameter of a type such as Anyone, Reader or Builder."""

import base64
import hmac
import ipaddress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Annotated

from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool

from wheelyard.core.limits import LARGEST_WHEELHOUSE_BODY
from wheelyard.core.settings import Settings
from wheelyard.service.access.principals import ForbiddenError, Principal, Role, UnauthorisedError
from wheelyard.service.access.sign_ins import principal_for_session
from wheelyard.service.access.throttle import Throttle, ThrottledError
from wheelyard.service.access.tokens import hash_secret, principal_for_token
from wheelyard.service.audit.drafts import note, want_entry
from wheelyard.service.audit.entries import Actor
from wheelyard.service.audit.subjects import named_in_path
from wheelyard.service.context import Service

_SAFE_METHODS = ("GET", "HEAD")
_PROXY_HEADERS = ("forwarded", "via", "x-forwarded-", "x-real-ip")


@dataclass(frozen=True)
class AccessRule:
    role: Role | None
    whole_service: bool = False

    async def __call__(self, request: Request) -> Principal:
        # A read may use POST to send a long query. Only writes need CSRF protection.
        writes = request.method not in _SAFE_METHODS and self.role is not Role.READ
        _begin_audit_entry(request, writes)
        needs_database = sends_credentials(request)
        principal = (
            await run_in_threadpool(_identify, request, writes) if needs_database else _identify(request, writes)
        )
        request.state.principal = principal
        # A command that opens the data folder itself sends the admin token, which says nothing of who ran it.
        local_user: Actor | None = getattr(request.app.state, "local_user", None)
        note(actor=local_user or principal.actor, address=None if local_user else client_address(request))
        if self.role and not (principal.may(self.role, None) if self.whole_service else principal.has(self.role)):
            raise principal.refusal(self.role)
        if writes and not _is_bearer(request):
            _require_same_origin(request)
        if writes and principal.csrf_token and self.role:
            await _require_csrf_token(request, principal.csrf_token)
        return principal


Anyone = Annotated[Principal, Depends(AccessRule(None))]
# These three accept a token that is limited to one project, so the route must also check the project that it serves.
Reader = Annotated[Principal, Depends(AccessRule(Role.READ))]
Builder = Annotated[Principal, Depends(AccessRule(Role.BUILD))]
Admin = Annotated[Principal, Depends(AccessRule(Role.ADMIN))]
Monitor = Annotated[Principal, Depends(AccessRule(Role.READ, whole_service=True))]
Operator = Annotated[Principal, Depends(AccessRule(Role.BUILD, whole_service=True))]
Owner = Annotated[Principal, Depends(AccessRule(Role.ADMIN, whole_service=True))]


def cookie_name(request: Request) -> str:
    """Return the session cookie's name. It includes the port, because browsers share cookies across a host's ports."""
    return f"wheelyard_{request.url.port or 'session'}"


def client_address(request: Request) -> str:
    return request.client.host if request.client else ""


def sends_credentials(request: Request) -> bool:
    return "authorization" in request.headers or "cookie" in request.headers


def reads_are_open(request: Request, settings: Settings) -> bool:
    """Return whether this request may read every project without a token."""
    # A proxy can expose a service that listens on loopback, so a proxied request never counts as local.
    proxied = any(name.startswith(_PROXY_HEADERS) for name in request.headers)
    local = not proxied and all(map(is_loopback, (settings.host, request.url.hostname or "", client_address(request))))
    return settings.open_reads or local


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def may_still_read(request: Request) -> bool:
    """Check read access again during a long response, since the token may have expired or been revoked."""
    try:
        return _identify(request, writes=False).has(Role.READ)
    except UnauthorisedError:
        return False
    except ThrottledError:
        return True  # wrong tokens from the same address must not end a stream whose token was valid


def _begin_audit_entry(request: Request, writes: bool) -> None:
    """The action is the name of the route's function, so give a form's function the name of the API's."""
    route = request.scope["route"]
    project, subject = named_in_path(route.path_format, request.path_params)
    note(action=route.name.replace("_", "-"), project=project, subject=subject, address=client_address(request))
    want_entry(writes)


def _identify(request: Request, writes: bool) -> Principal:
    service: Service = request.app.state.service
    settings, holder = service.settings, None
    # The session cookie wins over Basic credentials, which browsers resend automatically: forms belong to the session.
    if not _is_bearer(request) and (cookie := request.cookies.get(cookie_name(request))):
        with service.db.reading() as session:
            holder = principal_for_session(session, settings, cookie)
    if holder is None and (token := _sent_token(request, writes)):
        throttle: Throttle = request.app.state.throttle
        throttle.check(client_address(request))
        with service.db.reading() as session:
            holder = principal_for_token(session, settings, hash_secret(token))
        if holder is None:
            throttle.record(client_address(request), hash_secret(token))
            raise UnauthorisedError(
                "bad-token", "The token is unknown, expired or revoked.", "Ask an admin for a new one."
            )
    return replace(holder or Principal(), reads_open=reads_are_open(request, settings))


def _is_bearer(request: Request) -> bool:
    return request.headers.get("authorization", "").lower().startswith("bearer ")


def _sent_token(request: Request, writes: bool) -> str:
    scheme, _, value = request.headers.get("authorization", "").partition(" ")
    # Browsers resend Basic credentials even for another site's form, so they are accepted only for reading.
    if scheme.lower() == "basic" and not writes:
        try:
            user, _, password = base64.b64decode(value).decode().partition(":")
        except ValueError:
            return value
        return password or user
    return value.strip() if scheme.lower() == "bearer" else ""


def _require_same_origin(request: Request) -> None:
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if site in ("same-origin", "none") or (
        site is None and origin in (None, f"{request.url.scheme}://{request.url.netloc}")
    ):
        return
    raise ForbiddenError(
        "cross-site-request",
        "The request came from a page of another site.",
        "Use Wheelyard's own pages. Behind a proxy, set WHEELYARD_PUBLIC_URL.",
    )


async def _require_csrf_token(request: Request, expected: str) -> None:
    sent: object = request.headers.get("x-csrf-token")
    sent = sent or (await request.form(max_part_size=LARGEST_WHEELHOUSE_BODY)).get("csrf")
    if not isinstance(sent, str) or not hmac.compare_digest(hash_secret(sent), hash_secret(expected)):
        raise ForbiddenError(
            "bad-csrf-token",
            "The form's CSRF token is missing, or belongs to another session.",
            "Reload the page and try again.",
        )
