"""The admin token guards every write, and every read unless the service listens only on loopback."""

import base64
import hmac
import ipaddress

from fastapi import Request

from wheelyard.core.errors import InputError
from wheelyard.service.api.dependencies import ServiceDep
from wheelyard.service.installation import admin_token
from wheelyard.service.settings import Settings


class UnauthorisedError(InputError):
    http_status = 401


def reads_are_open(settings: Settings) -> bool:
    try:
        return settings.open_reads or settings.host == "localhost" or ipaddress.ip_address(settings.host).is_loopback
    except ValueError:
        return False


def check_token(settings: Settings, token: str) -> None:
    if not hmac.compare_digest(token.encode(), admin_token(settings).encode()):
        raise UnauthorisedError(
            "bad-token" if token else "no-token",
            "The token is not valid." if token else "This needs a token.",
            "Send `Authorization: Bearer TOKEN`. The admin token is in the data folder, as `admin-token`.",
        )


def may_read(request: Request, service: ServiceDep) -> None:
    if not reads_are_open(service.settings):
        check_token(service.settings, _sent_token(request, basic=True))


def may_write(request: Request, service: ServiceDep) -> None:
    # A browser repeats basic credentials by itself, also for another site's form.
    check_token(service.settings, _sent_token(request, basic=False))


def _sent_token(request: Request, *, basic: bool) -> str:
    scheme, _, value = request.headers.get("authorization", "").partition(" ")
    if basic and scheme.lower() == "basic":
        try:
            user, _, password = base64.b64decode(value).decode().partition(":")
        except ValueError:
            return ""
        return password or user
    return value.strip() if scheme.lower() == "bearer" else ""
