"""Middleware that gives each request a draft for the audit log, and stores those that no transaction has stored."""

import math
import time
from contextlib import suppress
from dataclasses import replace
from http import HTTPStatus

from fastapi.concurrency import run_in_threadpool
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from wheelyard.core.limits import REFUSED_STRANGERS_PER_MINUTE
from wheelyard.service.api.problems import problem_of
from wheelyard.service.audit.drafts import Draft, drafting
from wheelyard.service.audit.entries import ActorKind, Outcome, record_afterwards
from wheelyard.service.database.connection import PASSING_ERRORS, Database


class Auditing:
    def __init__(self, app: ASGIApp, db: Database) -> None:
        self._app = app
        self._db = db
        self._minute_ends = -math.inf
        self._strangers = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with drafting() as draft:

            async def record_and_send(message: Message) -> None:
                if message["type"] == "http.response.start":
                    await self._finish(draft, scope, message["status"])
                await send(message)

            try:
                await self._app(scope, receive, record_and_send)
            except Exception as error:
                problem = problem_of(error)
                draft.entry = replace(draft.entry, code=problem.code)
                await self._finish(draft, scope, problem.status)
                raise

    async def _finish(self, draft: Draft, scope: Scope, status: int) -> None:
        who = scope.get("state", {}).get("principal")
        is_forbidden_page = status == HTTPStatus.FORBIDDEN and who and who.csrf_token
        if not (draft.is_wanted or is_forbidden_page):
            return
        draft.is_wanted = False
        # A browser that must sign in first is refused with a redirect, so only the code tells.
        if status >= HTTPStatus.BAD_REQUEST or draft.entry.code:
            failed = status >= HTTPStatus.INTERNAL_SERVER_ERROR
            draft.entry = replace(draft.entry, outcome=Outcome.FAILED if failed else Outcome.REFUSED)
        # Another attempt on a database that is down would only double the client's wait.
        if draft.entry == draft.stored or draft.entry.code == "database-down":
            return
        is_known = draft.entry.actor.kind is ActorKind.WEBHOOK or (who and who.name)
        if draft.stored or is_known or self._admits_stranger():
            await run_in_threadpool(self._store, draft)

    def _admits_stranger(self) -> bool:
        """Those who have no role must not be able to keep the database's one writer busy."""
        if (now := time.monotonic()) >= self._minute_ends:
            self._minute_ends, self._strangers = now + 60, 0
        self._strangers += 1
        return self._strangers <= REFUSED_STRANGERS_PER_MINUTE

    def _store(self, draft: Draft) -> None:
        with suppress(*PASSING_ERRORS), self._db.reading() as session:
            draft.complete(session)
        record_afterwards(self._db, draft.entry, replacing=draft.stored_id)
