"""What the ways of signing in share: the page, and the session's cookie."""

import re
from datetime import timedelta
from urllib.parse import urlsplit

from fastapi import Request, Response

from wheelyard.core.errors import WheelyardError
from wheelyard.service.access.rules import cookie_name
from wheelyard.service.audit.drafts import note
from wheelyard.web.rendering import redirect, render

# A path on this site. Browsers read `//host` and `/\host` as other sites.
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")


def sign_in_page(request: Request, back: str, error: WheelyardError | None = None) -> Response:
    note(code=error.code if error else None)
    provider = urlsplit(request.app.state.service.settings.oidc_issuer or "").hostname
    status = error.http_status if error else 200
    return render(request, "sign_in.html", status=status, error=error, next=back, provider=provider)


def signed_in(request: Request, back: str, cookie: str, lifetime: timedelta) -> Response:
    response = redirect(request, back if _OWN_PATH.fullmatch(back) else "/")
    set_cookie(request, response, cookie_name(request), cookie, lifetime)
    return response


def set_cookie(
    request: Request, response: Response, name: str, value: str, lifetime: timedelta, path: str = ""
) -> None:
    """A lifetime of zero removes the cookie."""
    response.set_cookie(
        name,
        value,
        max_age=int(lifetime.total_seconds()),
        path=request.scope["root_path"] + path or "/",
        secure=request.url.scheme == "https",
        httponly=True,
        samesite="lax",
    )
