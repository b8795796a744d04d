"""Turns every error into an RFC 9457 problem document with a `code` and a `hint`."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from http import HTTPStatus

from fastapi import Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from wheelyard.core.errors import WheelyardError


@dataclass(frozen=True)
class HttpProblem:
    status: int
    code: str
    detail: str
    hint: str
    headers: Mapping[str, str] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return HTTPStatus(self.status).phrase

    def response(self) -> Response:
        body = {"type": "about:blank", "title": self.title, "status": self.status}
        body |= {"detail": self.detail, "code": self.code, "hint": self.hint}
        return Response(json.dumps(body), self.status, self.headers, "application/problem+json")


def problem_of(error: Exception) -> HttpProblem:
    if isinstance(error, WheelyardError):
        # Basic, so that pip and browsers know to ask for credentials.
        headers = {"WWW-Authenticate": 'Basic realm="Wheelyard"'} if error.http_status == 401 else {}
        return HttpProblem(error.http_status, error.code, error.message, error.hint, headers)
    if isinstance(error, RequestValidationError):
        faults = "; ".join(map(_describe, error.errors()[:5]))
        return HttpProblem(422, "malformed-request", f"{faults}.", "/docs describes each route's fields.")
    if isinstance(error, HTTPException):
        code = HTTPStatus(error.status_code).phrase.lower().replace(" ", "-")
        return HttpProblem(error.status_code, code, f"{error.detail}.", "/docs lists every route.", error.headers or {})
    return HttpProblem(500, "internal-error", "Wheelyard hit a fault of its own.", "The server's log has the details.")


def _describe(fault: Mapping[str, object]) -> str:
    location = fault["loc"]
    assert isinstance(location, tuple | list)
    if fault["type"] == "json_invalid":
        return f"The body is not valid JSON at character {location[-1]}"
    if tuple(location) == ("body",):
        return "The body must be a JSON object, sent with `Content-Type: application/json`"
    return f"{str(location[1] if len(location) > 1 else location[0])[:80]}: {fault['msg']}"
