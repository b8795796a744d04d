"""Signs a person in at the OpenID Connect provider, by the code flow with PKCE.

Nothing of the provider is cached. So the server starts without it, new signing keys work at once, and nobody is sent
to a provider that is down.
"""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import StarletteIntegration, StarletteOAuth2App
from joserfc.errors import JoseError

from wheelyard.core.downloads import trusted_certificates
from wheelyard.core.errors import ServiceError
from wheelyard.core.limits import PROVIDER_SECONDS
from wheelyard.core.settings import Settings
from wheelyard.service.access.people import Person
from wheelyard.service.access.tokens import hash_secret

_trust = cache(trusted_certificates)


class ProviderError(ServiceError):
    http_status = 502


@dataclass(frozen=True)
class Attempt:
    """One attempt to sign in. Only the browser keeps its secret, so any API process can finish it."""

    secret: str = field(default_factory=lambda: secrets.token_hex(32))

    @property
    def state(self) -> str:
        return hash_secret(f"state {self.secret}")

    @property
    def nonce(self) -> str:
        return hash_secret(f"nonce {self.secret}")

    @property
    def code_verifier(self) -> str:
        return hash_secret(f"verifier {self.secret}")


async def authorization_url(settings: Settings, attempt: Attempt, redirect_uri: str) -> str:
    async with _talking_to_provider(settings) as client:
        # Some providers send groups only for this scope, and others refuse a scope that they do not know.
        groups = ["groups"] if "groups" in client.server_metadata.get("scopes_supported", ()) else []
        scopes = dict.fromkeys(["openid", *(settings.oidc_scopes or ["profile", "email", *groups])])
        request = await client.create_authorization_url(
            redirect_uri,
            scope=" ".join(scopes),
            state=attempt.state,
            nonce=attempt.nonce,
            code_verifier=attempt.code_verifier,
        )
        return str(request["url"])


async def redeem_code(settings: Settings, attempt: Attempt, redirect_uri: str, code: str) -> Person:
    """Exchange the code that the browser brought back, and check the ID token that it gives."""
    async with _talking_to_provider(settings) as client:
        token = await client.fetch_access_token(redirect_uri, code=code, code_verifier=attempt.code_verifier)
        audience: Any = {"aud": {"essential": True, "value": settings.oidc_client_id}}
        claims = await client.parse_id_token(token, attempt.nonce, audience)
        if claims is None:
            raise ValueError("it sent no ID token")
        if "userinfo_endpoint" in client.server_metadata and not Person.is_complete(settings, claims):
            further: Mapping[str, Any] = await client.userinfo(token={**token, "userinfo": claims})
            return Person.from_claims(settings, {**further, **claims})
        return Person.from_claims(settings, claims)


@asynccontextmanager
async def _talking_to_provider(settings: Settings) -> AsyncIterator[StarletteOAuth2App]:
    secret = settings.oidc_client_secret
    client = StarletteOAuth2App(
        StarletteIntegration("provider"),
        client_id=settings.oidc_client_id,
        client_secret=secret.get_secret_value().strip() if secret else None,
        server_metadata_url=f"{settings.oidc_issuer}/.well-known/openid-configuration",
        client_kwargs={"code_challenge_method": "S256", "verify": _trust(settings.ca_bundle), "timeout": None},
    )
    try:
        async with asyncio.timeout(PROVIDER_SECONDS):
            methods = (await client.load_server_metadata()).get("token_endpoint_auth_methods_supported", ())
            if secret and "client_secret_post" in methods and "client_secret_basic" not in methods:
                client.client_kwargs["token_endpoint_auth_method"] = "client_secret_post"
            yield client
    except (httpx2.HTTPError, TimeoutError, *_BAD_ANSWERS) as error:
        explained = _explain(settings, error)
        logging.getLogger(__name__).warning("%s", explained.message)
        raise explained from error


# Authlib raises the built-in ones for a document that lacks a field, or has one of another type.
_BAD_ANSWERS = (AuthlibBaseError, JoseError, ValueError, LookupError, TypeError, AttributeError, RuntimeError)


def _explain(settings: Settings, error: Exception) -> ProviderError:
    provider, cause = f"The sign-in provider at {settings.oidc_issuer}", str(error)[:300]
    is_down = isinstance(error, httpx2.TransportError | TimeoutError)
    if isinstance(error, httpx2.HTTPStatusError):
        cause, is_down = f"HTTP {error.response.status_code} for {error.request.url}", error.response.is_server_error
    if is_down:
        return ProviderError(
            "provider-down",
            f"{provider} is not available: {(cause or f'no answer in {PROVIDER_SECONDS} seconds').rstrip('.')}.",
            "Try again in a moment. Tokens still work, and so do the sessions of people who are signed in.",
        )
    return ProviderError(
        "provider-mismatch",
        f"{provider} gave an answer that cannot be used: {cause.rstrip('.')}.",
        "Try again. If it repeats, ask an admin to compare WHEELYARD_OIDC_ISSUER, WHEELYARD_OIDC_CLIENT_ID and "
        "WHEELYARD_OIDC_CLIENT_SECRET with the provider's settings, and to check both clocks.",
    )
