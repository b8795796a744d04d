"""Signing in and out, and the page of tokens."""

from collections.abc import Callable
from http import HTTPStatus

from fastapi import APIRouter, Request, Response
from sqlmodel import Session

from wheelyard.core.errors import InputError
from wheelyard.service.access import sign_ins, tokens
from wheelyard.service.access.principals import Principal, UnauthorisedError
from wheelyard.service.access.rules import Anyone, Owner, client_address, cookie_name
from wheelyard.service.access.throttle import Throttle
from wheelyard.service.api.dependencies import ServiceDep
from wheelyard.service.audit.drafts import note, want_entry
from wheelyard.service.context import Service
from wheelyard.service.database.queries import NamePage
from wheelyard.web.forms import Form, FormDep, Refusal, catching_refusal
from wheelyard.web.paging import FIRST_PAGE, PageDep
from wheelyard.web.rendering import redirect, render
from wheelyard.web.sessions import sign_in_page, signed_in

router = APIRouter()


@router.get("/sign-in")
def show_sign_in(request: Request, who: Anyone, next: str = "/") -> Response:  # noqa: A002
    return sign_in_page(request, next)


@router.post("/sign-in")
def sign_in(request: Request, who: Anyone, form: FormDep, service: ServiceDep) -> Response:
    token_sha256 = tokens.hash_secret(form.text("token").strip())
    refusal = UnauthorisedError("bad-token", "That token is unknown, expired or revoked.", "Check it, or ask an admin.")
    throttle: Throttle = request.app.state.throttle
    throttle.check(client_address(request))
    response = _start_session(request, service, lambda _: token_sha256, form.text("next"), refusal)
    if response.status_code == HTTPStatus.UNAUTHORIZED:
        throttle.record(client_address(request), token_sha256)
    return response


@router.get("/sign-in/link")
def sign_in_by_link(request: Request, who: Anyone, service: ServiceDep, code: str = "") -> Response:
    want_entry()
    note(action="sign-in", detail="By the one-time link.")
    # Not throttled: a code cannot be guessed, and another site could lock a user out by making their browser try many.
    refusal = UnauthorisedError(
        "bad-link", "That link was used already, or is over an hour old.", "Sign in with a token instead."
    )
    return _start_session(request, service, lambda session: sign_ins.redeem_link(session, code), "/", refusal)


@router.post("/sign-out")
def sign_out(request: Request, who: Anyone, service: ServiceDep) -> Response:
    with service.db.writing() as session:
        sign_ins.end_session(session, request.cookies.get(cookie_name(request), ""))
    response = redirect(request, "/sign-in")
    response.delete_cookie(cookie_name(request), path=request.scope["root_path"] or "/")
    return response


def _start_session(
    request: Request, service: Service, find_token: Callable[[Session], str | None], back: str, refusal: InputError
) -> Response:
    with service.db.writing() as session:
        token_sha256 = find_token(session)
        holder = tokens.principal_for_token(session, service.settings, token_sha256) if token_sha256 else None
        note(actor=(holder or Principal()).actor)
        if token_sha256 is None or holder is None:
            return sign_in_page(request, back, refusal)
        cookie = sign_ins.start_session(session, token_sha256)
    return signed_in(request, back, cookie, sign_ins.SESSION_LIFETIME)


@router.get("/tokens")
def list_tokens(request: Request, page: PageDep, who: Owner, service: ServiceDep) -> Response:
    return _tokens_page(request, service, Form(), Refusal(), None, page)


@router.post("/tokens")
def create_token(request: Request, who: Owner, form: FormDep, service: ServiceDep) -> Response:
    issued = None
    with catching_refusal() as refusal:
        given = {name: value for name in tokens.NewToken.model_fields if (value := form.text(name).strip())}
        projects = " ".join(form.all("project")).replace(",", " ").split()
        new = tokens.NewToken.model_validate({**given, "project": projects or None})
        with service.db.writing() as session:
            issued = tokens.issue_token(session, who, new)
    return _tokens_page(request, service, Form() if issued else form, refusal, issued, FIRST_PAGE)


@router.post("/tokens/{name}/revoke")
def revoke_token(request: Request, name: str, who: Owner, service: ServiceDep) -> Response:
    with service.db.writing() as session:
        tokens.revoke_token(session, name)
    return redirect(request, "/tokens")


def _tokens_page(
    request: Request, service: Service, form: Form, refusal: Refusal, issued: tokens.IssuedToken | None, page: NamePage
) -> Response:
    with service.db.reading() as session:
        known, next_after = tokens.list_tokens(session, page)
    return render(
        request,
        "tokens.html",
        status=refusal.status,
        error=refusal.error,
        form=form,
        issued=issued,
        tokens=known,
        next_after=next_after,
    )
