"""What people can do to builds: queue, cancel and retry them."""

from typing import Annotated, Any

from pydantic import BaseModel, Field, StrictBool, WithJsonSchema
from sqlmodel import Session

from wheelyard.core import targets
from wheelyard.core.addresses import parse_ref
from wheelyard.core.errors import CancelledError, ConflictError, InputError, NotFoundError
from wheelyard.core.records import Status
from wheelyard.service.builds.views import find_build
from wheelyard.service.database.tables import BuildRow, now
from wheelyard.service.projects import find_project

_TEXT = {"type": "string"}
# Read by `parse_python`, which explains a number better than a type error would.
_Pythons = Annotated[Any, WithJsonSchema({"anyOf": [_TEXT, {"type": "array", "items": _TEXT, "minItems": 1}]})]


class BuildRequest(BaseModel, extra="forbid"):
    project: str
    branch: str | None = Field(default=None, description="A branch, tag or commit; by default, the default branch.")
    ref: str | None = Field(default=None, description="The same as `branch`.")
    python: _Pythons
    gpu: StrictBool | list[StrictBool] = False
    platform: str | None = None
    verify: StrictBool = False

    def wanted_ref(self) -> str | None:
        names = {parse_ref(name) for name in (self.branch, self.ref) if name}
        if len(names) > 1:
            raise InputError("two-refs", "`branch` and `ref` name different things.", "Send only one of them.")
        return names.pop() if names else None

    def matrix(self) -> list[targets.Target]:
        pythons = dict.fromkeys(map(targets.parse_python, _as_list(self.python)))
        variants = dict.fromkeys(map(targets.parse_variant, _as_list(self.gpu)))
        if not pythons or not variants:
            raise InputError(
                "empty-matrix",
                f"The request names no {'choice of GPU on or off' if pythons else 'Python version'}.",
                f"Name at least one. The Python versions are {', '.join(targets.PYTHONS)}.",
            )
        platform = targets.parse_platform(self.platform)
        return [targets.Target(python, variant, platform) for python in pythons for variant in variants]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def queue_builds(session: Session, request: BuildRequest) -> list[BuildRow]:
    ref, matrix = request.wanted_ref(), request.matrix()
    targets.refuse_verification(request.verify)
    try:
        project = find_project(session, request.project)
    except NotFoundError as error:  # the route exists; it is the request that is wrong
        raise InputError(error.code, error.message, error.hint) from None
    rows = [
        BuildRow(project_id=project.id, ref=ref, python=target.python, variant=target.variant, platform=target.platform)
        for target in matrix
    ]
    session.add_all(rows)
    session.flush()
    return rows


def cancel_build(session: Session, build_id: int) -> BuildRow:
    """A queued build ends now. A running one ends when its worker has stopped the sandbox."""
    row = find_build(session, build_id)
    if row.status == Status.QUEUED:
        row.status, row.finished_at, row.error = Status.CANCELLED, now(), CancelledError().problem.model_dump()
    elif row.status == Status.RUNNING:
        row.cancel_requested = True
    elif row.status != Status.CANCELLED:
        raise ConflictError("build-ended", f"Build {row.id} has already {row.status}.", "There is nothing to cancel.")
    return row


def retry_build(session: Session, build_id: int) -> BuildRow:
    """Queue another attempt, which reads the ref and the project's recipe anew."""
    row = find_build(session, build_id)
    if not Status(row.status).ended:
        raise ConflictError("build-not-ended", f"Build {row.id} is still {row.status}.", "Wait for it, or cancel it.")
    if row.status == Status.SUCCEEDED:
        raise ConflictError("build-succeeded", f"Build {row.id} has succeeded.", "Queue a new build instead.")
    row.status, row.error, row.finished_at = Status.QUEUED, None, None
    row.cancel_requested, row.lost_attempts = False, 0
    return row
