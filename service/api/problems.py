"""Turns every error into an RFC 9457 problem document with a `code` and a `hint`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Self

from fastapi import Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from sqlalchemy.exc import DataError
from starlette.exceptions import HTTPException

from wheelyard.core.errors import WheelyardError
from wheelyard.service.access.throttle import ThrottledError
from wheelyard.service.database.connection import PASSING_ERRORS


class ProblemDocument(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str = Field(description="The cause.")
    code: str = Field(description="A stable identifier of the cause, for programs.")
    hint: str = Field(description="The next step.")


@dataclass(frozen=True)
class HttpProblem:
    status: int
    code: str
    detail: str
    hint: str
    headers: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def too_large(cls, limit: int) -> Self:
        detail = f"The request is larger than {limit >> 20} MiB."
        return cls(
            413,
            "request-too-large",
            detail,
            "Send a smaller request; docs/limits.md lists the limits.",
            {"Connection": "close"},
        )

    @property
    def title(self) -> str:
        return HTTPStatus(self.status).phrase

    def response(self) -> Response:
        # A message may quote a value of any length.
        detail = self.detail if len(self.detail) <= 2500 else f"{self.detail[:1500]}…{self.detail[-500:]}"
        body = ProblemDocument(title=self.title, status=self.status, detail=detail, code=self.code, hint=self.hint)
        return Response(json.dumps(body.model_dump()), self.status, self.headers, "application/problem+json")


class BodyError(HTTPException):
    """Raised while a body is read. FastAPI turns any other kind of exception there into a bare 400."""

    def __init__(self, problem: HttpProblem) -> None:
        super().__init__(problem.status)
        self.problem = problem


def problem_of(error: Exception) -> HttpProblem:
    if isinstance(error, WheelyardError):
        # Basic, so that pip and browsers know to ask for credentials.
        headers = {"WWW-Authenticate": 'Basic realm="Wheelyard"'} if error.http_status == 401 else {}
        if isinstance(error, ThrottledError):
            headers["Retry-After"] = str(error.seconds)
        return HttpProblem(error.http_status, error.code, error.message, error.hint, headers)
    if isinstance(error, DataError):
        return HttpProblem(
            422, "malformed-request", "The database rejected a value.", "Remove any NUL characters from the request."
        )
    if isinstance(error, PASSING_ERRORS):
        detail, hint = "The database does not answer, or its disk is full.", "Try again, or see the server's log."
        return HttpProblem(503, "database-down", detail, hint, {"Retry-After": "5"})
    if isinstance(error, RequestValidationError):
        return HttpProblem(
            422, "malformed-request", describe_validation_errors(error.errors()), "/docs describes each field."
        )
    if isinstance(error, BodyError):
        return error.problem
    if isinstance(error, HTTPException):
        code = HTTPStatus(error.status_code).phrase.lower().replace(" ", "-")
        return HttpProblem(error.status_code, code, f"{error.detail}.", "/docs lists every route.", error.headers or {})
    return HttpProblem(500, "internal-error", "Wheelyard had an internal error.", "The server's log has the details.")


def describe_validation_errors(faults: Sequence[Mapping[str, object]]) -> str:
    """Describe up to five validation errors by field name. Values are left out, since one may be a secret."""
    return "; ".join(map(_describe, faults[:5])) + "."


def _describe(fault: Mapping[str, object]) -> str:
    location = fault["loc"]
    assert isinstance(location, tuple | list)
    if fault["type"] == "json_invalid":
        return f"The body is not valid JSON at character {location[-1]}"
    if tuple(location) == ("body",):
        return "The body must be a JSON object, sent with `Content-Type: application/json`"
    names = [str(part)[:80] for part in location if isinstance(part, str) and "[" not in part]
    field_name = ".".join(names[1:] if location[0] in ("body", "query", "path", "header") else names)
    reason = (
        "it contains characters that are not allowed"
        if fault["type"] == "string_pattern_mismatch"
        else str(fault["msg"])
    )
    return f"{field_name}: {reason.removeprefix('Value error, ')}"
