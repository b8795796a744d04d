"""Authenticates and parses the push webhooks of GitHub, Gitea and GitLab."""

import binascii
import hmac
import json
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from wheelyard.core.addresses import parse_commit
from wheelyard.core.errors import InputError
from wheelyard.core.nesting import TooDeepError, check_json_nesting
from wheelyard.core.signatures import standard_signature
from wheelyard.service.access.principals import UnauthorisedError
from wheelyard.service.audit.drafts import note
from wheelyard.service.audit.entries import Actor, ActorKind
from wheelyard.service.database.tables import ProjectRow
from wheelyard.service.forges.repositories import Forge

_SEND_UNCHANGED = "Send the forge's payload unchanged."
_OLDEST_SIGNATURE_SECONDS = 300


_PUSH_EVENTS = {Forge.GITHUB: ("push",), Forge.GITEA: ("push",), Forge.GITLAB: ("Push Hook", "Tag Push Hook")}
_SIGNATURE_HEADERS = {Forge.GITHUB: "x-hub-signature-256", Forge.GITEA: "x-gitea-signature"}
_DELIVERY_HEADERS = {
    Forge.GITHUB: "x-github-delivery",
    Forge.GITEA: "x-gitea-delivery",
    Forge.GITLAB: "idempotency-key",
}


@dataclass(frozen=True)
class Push:
    ref: str
    commit: str
    # The forge's delivery id, which stays the same when it redelivers this push.
    delivery: str | None


@dataclass(frozen=True)
class Ignored:
    reason: str


def authenticate(forge: Forge, project: ProjectRow | None, headers: Mapping[str, str], body: bytes) -> ProjectRow:
    """Return the project if the request has its secret.

    An unknown project gets the same error as a wrong secret, so that outsiders cannot discover project names.
    """
    if project and project.webhook_secret and _is_signed(forge, project.webhook_secret, headers, body):
        note(actor=Actor(ActorKind.WEBHOOK, forge.value), subject=None)
        return project
    raise UnauthorisedError(
        "bad-webhook-secret",
        "The webhook is not authenticated with this project's secret.",
        "Set the same secret on the project and in the forge, and check the project's name in the URL.",
    )


def _is_signed(forge: Forge, secret: str, headers: Mapping[str, str], body: bytes) -> bool:
    if forge is not Forge.GITLAB:
        sent = headers.get(_SIGNATURE_HEADERS[forge], "").removeprefix("sha256=")

        def signs(content: bytes) -> bool:
            return _same(sent, hmac.digest(secret.encode(), content, "sha256").hex())

        # GitHub signs a form as a whole. Gitea and Forgejo sign its payload, also in their copy of GitHub's header.
        return signs(body) or (len(sent) == 64 and signs(_payload_of(headers, body)))
    if _same(headers.get("x-gitlab-token", ""), secret):
        return True
    stamp = headers.get("webhook-timestamp", "")
    expected = standard_signature(secret, headers.get("webhook-id", ""), stamp, body)
    fresh = stamp.isdecimal() and len(stamp) < 13 and abs(time.time() - int(stamp)) < _OLDEST_SIGNATURE_SECONDS
    return fresh and any(_same(signature, expected) for signature in headers.get("webhook-signature", "").split())


def _same(sent: str, expected: str) -> bool:
    return hmac.compare_digest(sent.encode(), expected.encode())


def read_push(forge: Forge, project: ProjectRow, headers: Mapping[str, str], body: bytes) -> Push | Ignored:
    event = headers.get(f"x-{forge}-event", "")
    if event not in _PUSH_EVENTS[forge]:
        return Ignored(f"The event {event[:40]!r} is neither a push nor a pull request.")
    payload = read_json(headers, body)
    try:
        ref, after = payload["ref"], payload["after"]
        if not isinstance(ref, str) or not isinstance(after, str):
            raise TypeError
    except (KeyError, TypeError):
        raise InputError(
            "bad-webhook", "The push payload is not JSON with `ref` and `after`.", _SEND_UNCHANGED
        ) from None
    if not after.strip("0"):
        return Ignored("The push deleted its ref.")
    for prefix, globs in (("refs/heads/", project.push_branches), ("refs/tags/", project.push_tags)):
        name = ref.removeprefix(prefix)
        if ref.startswith(prefix) and any(fnmatchcase(name, glob) for glob in globs):
            return Push(ref, _pushed_commit(payload), headers.get(_DELIVERY_HEADERS[forge]))
    return Ignored("The ref matches neither push_branches nor push_tags of the project.")


def read_json(headers: Mapping[str, str], body: bytes) -> Any:
    try:
        check_json_nesting(content := _payload_of(headers, body))
        return json.loads(content)
    except TooDeepError as error:
        raise InputError("bad-webhook", f"The payload is refused: {error}.", _SEND_UNCHANGED) from None
    except ValueError:
        raise InputError("bad-webhook", "The payload is not JSON.", _SEND_UNCHANGED) from None


def _pushed_commit(payload: dict[str, Any]) -> str:
    """For an annotated tag, `after` is the hash of the tag itself, and each forge names the commit elsewhere."""
    head = payload.get("head_commit")
    tagged = head.get("id") if isinstance(head, dict) else payload.get("checkout_sha")
    return parse_commit(
        tagged if payload["ref"].startswith("refs/tags/") and isinstance(tagged, str) else payload["after"]
    )


def _payload_of(headers: Mapping[str, str], body: bytes) -> bytes:
    """Return the JSON: the body, or the `payload` field of a form."""
    if not headers.get("content-type", "").lower().startswith("application/x-www-form-urlencoded"):
        return body
    field = re.search(rb"(?:^|&)payload=([^&]*)", body)
    # This runs before the sender is authenticated, and urllib would take seconds for the largest body.
    # Quoted-printable is the same encoding with = for %, and its decoder is written in C.
    return binascii.a2b_qp(field[1].replace(b"=", b"=3D").translate(bytes.maketrans(b"%+", b"= "))) if field else b""
