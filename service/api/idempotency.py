"""Makes a POST safe to repeat: a request with a known Idempotency-Key gets the first response and changes nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, TypeVar

from fastapi import Depends, Header, Request
from pydantic import BaseModel
from sqlmodel import Session, col, delete

from wheelyard.core.errors import InputError
from wheelyard.core.files import digest_of
from wheelyard.service.api.dependencies import ServiceDep
from wheelyard.service.audit.drafts import note
from wheelyard.service.database.connection import Database
from wheelyard.service.database.tables import ReplyRow, now

Reply = TypeVar("Reply", bound=BaseModel)

_KEY_LIFETIME = timedelta(hours=24)


@dataclass(frozen=True)
class Once:
    """Runs a request's action at most once for each Idempotency-Key."""

    db: Database
    key: str | None
    path: str

    def run(
        self, sender: str | None, request: BaseModel | None, kind: type[Reply], act: Callable[[Session], Reply]
    ) -> Reply:
        """Run `act`, or return the response stored for this key. The work and its response commit together."""
        with self.db.writing() as session:
            if self.key is None:
                return act(session)
            session.exec(delete(ReplyRow).where(col(ReplyRow.created_at) < now() - _KEY_LIFETIME))
            key = digest_of([sender, self.key])
            request_digest = digest_of([self.path, repr(request)])
            if (earlier := session.get(ReplyRow, key)) is None:
                reply = act(session)
                session.add(ReplyRow(key=key, request_digest=request_digest, body=reply.model_dump_json()))
                return reply
            if earlier.request_digest != request_digest:
                raise InputError(
                    "idempotency-key-reused",
                    "This Idempotency-Key was already used for a different request.",
                    "Use a new key for each new request.",
                )
            note(detail="A repeat of an earlier request, which changed nothing.")
            return kind.model_validate_json(earlier.body)


async def _once(
    request: Request,
    service: ServiceDep,
    key: Annotated[
        str | None,
        Header(
            alias="Idempotency-Key", max_length=255, description="A repeat within 24 hours gets the first response."
        ),
    ] = None,
) -> Once:
    return Once(service.db, key or None, request.scope["path"])


OnceDep = Annotated[Once, Depends(_once)]
