"""Signing in at the OpenID Connect provider: the way there, and the way back."""

import hmac
from datetime import timedelta
from urllib.parse import quote, unquote

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse

from wheelyard.core.errors import InputError, NotFoundError, WheelyardError
from wheelyard.service.access import people
from wheelyard.service.access.principals import ForbiddenError
from wheelyard.service.access.provider import Attempt, authorization_url, redeem_code
from wheelyard.service.access.rules import Anyone
from wheelyard.service.access.tokens import hash_secret
from wheelyard.service.api.dependencies import BaseUrl, ServiceDep
from wheelyard.service.audit.drafts import note, want_entry
from wheelyard.service.audit.entries import Actor, ActorKind
from wheelyard.service.context import Service
from wheelyard.web.sessions import set_cookie, sign_in_page, signed_in

router = APIRouter()

_CALLBACK = "/sign-in/callback"
_ATTEMPT_LIFETIME = timedelta(minutes=15)
# Browsers drop a cookie of over 4 KiB.
_LONGEST_WAY_BACK = 2000


# Both routes are async, so that a provider that hangs holds none of the threads that serve other requests.
@router.get("/sign-in/provider")
async def go_to_provider(
    request: Request,
    who: Anyone,
    service: ServiceDep,
    base_url: BaseUrl,
    next: str = "/",  # noqa: A002
) -> Response:
    attempt, back = Attempt(), quote(next, safe="")
    try:
        _require_provider(service)
        response = RedirectResponse(await authorization_url(service.settings, attempt, base_url + _CALLBACK), 303)
    except WheelyardError as error:
        return sign_in_page(request, next, error)
    kept = f"{attempt.secret}.{back if len(back) <= _LONGEST_WAY_BACK else ''}"
    set_cookie(request, response, _cookie_of(attempt.state), kept, _ATTEMPT_LIFETIME, _CALLBACK)
    return response


@router.get(_CALLBACK)
async def sign_in(request: Request, who: Anyone, service: ServiceDep, base_url: BaseUrl, state: str = "") -> Response:
    want_entry()
    secret, _, back = request.cookies.get(_cookie_of(state), "").partition(".")
    attempt, back = Attempt(secret), unquote(back)
    try:
        _require_provider(service)
        person = await redeem_code(service.settings, attempt, base_url + _CALLBACK, _code_for(request, attempt))
        note(actor=Actor(ActorKind.PERSON, person.name), detail=f"Account {person.subject} at the provider.")
        people.require_a_role(service.settings, person)
        cookie = await run_in_threadpool(_start_session, service, person)
        response = signed_in(request, back, cookie, people.session_lifetime(service.settings))
    except WheelyardError as error:
        response = sign_in_page(request, back, error)
    set_cookie(request, response, _cookie_of(state), "", timedelta(0), _CALLBACK)
    return response


def _cookie_of(state: str) -> str:
    """Each attempt has its own cookie, so that several tabs can sign in at once."""
    return f"wheelyard_attempt_{hash_secret(state)[:12]}"


def _require_provider(service: Service) -> None:
    if service.settings.oidc_issuer is None:
        raise NotFoundError(
            "no-provider", "This service has no sign-in provider.", "Use a token, or set WHEELYARD_OIDC_ISSUER."
        )


def _code_for(request: Request, attempt: Attempt) -> str:
    query = request.query_params
    if not attempt.secret or not hmac.compare_digest(query.get("state", "").encode(), attempt.state.encode()):
        raise InputError(
            "sign-in-expired",
            "This sign-in is over 15 minutes old, was finished already, or began in another browser.",
            "Sign in again, with cookies allowed for this site.",
        )
    if "error" in query or not query.get("code"):
        reason = query.get("error_description") or query.get("error") or "it sent no code"
        raise ForbiddenError(
            "provider-refused",
            f"The provider did not sign you in: {reason[:300].rstrip('.')}.",
            "Try again, or ask the provider's admin for access to Wheelyard.",
        )
    return query["code"]


def _start_session(service: Service, person: people.Person) -> str:
    with service.db.writing() as session:
        return people.start_person_session(session, service.settings, person)
