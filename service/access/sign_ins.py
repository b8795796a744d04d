"""Dashboard sessions, and the one-time links that start them."""

import secrets
from dataclasses import replace
from datetime import timedelta

from sqlmodel import Session, col, delete

from wheelyard.core.installation import admin_token
from wheelyard.core.settings import Settings
from wheelyard.service.access.people import end_person_session, principal_for_person
from wheelyard.service.access.principals import Principal
from wheelyard.service.access.tokens import hash_secret, principal_for_token
from wheelyard.service.database.tables import SignInRow, now

SESSION_LIFETIME = timedelta(days=14)
_LINK_LIFETIME = timedelta(hours=1)


def start_session(session: Session, token_sha256: str) -> str:
    """Start a dashboard session for a token, and return its cookie's value."""
    return _add(session, token_sha256, SESSION_LIFETIME, is_link=False)


def end_session(session: Session, cookie: str) -> None:
    session.exec(delete(SignInRow).where(col(SignInRow.sha256) == hash_secret(cookie)))
    end_person_session(session, cookie)


def principal_for_session(session: Session, settings: Settings, cookie: str) -> Principal | None:
    """Return the caller that a session cookie belongs to, or None if the session or its token has ended."""
    row = _find(session, cookie, is_link=False)
    if row:
        holder = principal_for_token(session, settings, row.token_sha256)
    else:
        holder = principal_for_person(session, settings, cookie)
    return replace(holder, csrf_token=hash_secret(f"csrf {cookie}")) if holder else None


def make_admin_link(session: Session, settings: Settings) -> str:
    code = _add(session, hash_secret(admin_token(settings)), _LINK_LIFETIME, is_link=True)
    return f"{settings.own_url}/sign-in/link?code={code}"


def redeem_link(session: Session, code: str) -> str | None:
    """Use up a one-time link. Return the hash of its token, or None if the link is unknown or expired."""
    row = _find(session, code, is_link=True)
    if row is None:
        return None
    session.delete(row)
    return row.token_sha256


def _add(session: Session, token_sha256: str, life: timedelta, *, is_link: bool) -> str:
    session.exec(delete(SignInRow).where(col(SignInRow.expires_at) < now()))
    secret = secrets.token_urlsafe(32)
    session.add(
        SignInRow(sha256=hash_secret(secret), token_sha256=token_sha256, is_link=is_link, expires_at=now() + life)
    )
    return secret


def _find(session: Session, secret: str, *, is_link: bool) -> SignInRow | None:
    row = session.get(SignInRow, hash_secret(secret))
    return row if row and row.is_link == is_link and row.expires_at > now() else None
