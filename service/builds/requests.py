"""User actions on builds: queue, cancel, retry and pin."""

from typing import Annotated, Any

from pydantic import BaseModel, Field, StrictBool, StrictInt, WithJsonSchema
from sqlmodel import Session

from wheelyard.core import targets
from wheelyard.core.addresses import parse_commit, parse_ref, split_ref
from wheelyard.core.errors import CancelledError, ConflictError, InputError
from wheelyard.core.limits import LARGEST_MATRIX
from wheelyard.core.records import Status, Task
from wheelyard.core.settings import Settings
from wheelyard.service.access.principals import Principal, Role
from wheelyard.service.access.project_lookup import find_requested_project
from wheelyard.service.builds.downloads import forget_downloads
from wheelyard.service.builds.ending import end_build
from wheelyard.service.builds.follow_ups import queue_follow_up
from wheelyard.service.builds.logs import append_lines
from wheelyard.service.builds.scheduling import estimate_needs
from wheelyard.service.builds.views import find_build
from wheelyard.service.database.tables import BuildRow, ProjectRow, columns_of

_TEXT = {"type": "string"}
# Typed Any, so that a number reaches `parse_python`, whose message is clearer than a type error.
_Pythons = Annotated[Any, WithJsonSchema({"anyOf": [_TEXT, {"type": "array", "items": _TEXT, "minItems": 1}]})]


class BuildRequest(BaseModel, extra="forbid"):
    project: str
    branch: str | None = Field(default=None, description="A branch, tag or commit; by default, the default branch.")
    ref: str | None = Field(default=None, description="The same as `branch`.")
    commit: str | None = Field(
        default=None,
        description="The full hash of the commit to build under the name of `ref`, even if `ref` has moved.",
    )
    python: _Pythons = Field(description="A version as a string, or a list of them.")
    gpu: StrictBool | list[StrictBool] = False
    cuda: str | list[str] | None = Field(default=None, description="A CUDA version, or a list. It implies `gpu`.")
    against: list[str] = Field(default=[], description="Frameworks to compile against, as in `torch==2.11`.")
    platform: str | list[str] | None = Field(default=None, description=f"{' or '.join(targets.PLATFORMS)}, or a list.")
    verify: StrictBool | None = Field(
        default=None,
        description="True verifies as a step of the build. False skips verification, whatever the project's `verify`.",
    )
    dry_run: StrictBool = Field(default=False, description="Stop after preflight, whose report is in `findings`.")
    refresh: StrictBool = Field(
        default=False, description="Resolve the Python requirements again, and take what downloads hold now."
    )
    priority: StrictInt = Field(default=0, ge=-10, le=10, description="Higher goes first. Above 0 needs an admin.")

    def wanted_ref(self) -> str | None:
        names = {parse_ref(name) for name in (self.branch, self.ref) if name}
        if len(names) > 1:
            raise InputError(
                "two-refs", "`branch` and `ref` are both set, to different values.", "Send only one of them."
            )
        return names.pop() if names else None

    def matrix(self) -> list[targets.Target]:
        if len(_as_list(self.python)) * len(_as_list(self.gpu)) * len(_as_list(self.platform)) > LARGEST_MATRIX:
            raise InputError(
                "matrix-too-large", f"The request asks for over {LARGEST_MATRIX} builds.", "Split it into several."
            )
        pythons = dict.fromkeys(map(targets.parse_python, _as_list(self.python)))
        variants = list(map(targets.parse_cuda, _as_list(self.cuda))) if self.cuda else _as_list(self.gpu)
        if not pythons or not variants:
            raise InputError(
                "empty-matrix",
                f"The request names no {'choice of GPU on or off' if pythons else 'Python version'}.",
                f"Name at least one. The Python versions are {', '.join(targets.PYTHONS)}.",
            )
        if self.platform == []:
            choices = " or ".join(targets.PLATFORMS)
            raise InputError("empty-matrix", "The request names no platform.", f"Name {choices}, or both.")
        return targets.matrix_of(pythons, variants, map(targets.parse_platform, _as_list(self.platform)), self.against)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def queue_builds(session: Session, who: Principal, request: BuildRequest) -> list[BuildRow]:
    ref, matrix = request.wanted_ref(), request.matrix()
    project = find_requested_project(session, who, request.project, Role.ADMIN if request.priority > 0 else Role.BUILD)
    commit = None if request.commit is None else parse_commit(request.commit)
    namespace, name = split_ref(ref) if ref else (None, commit)
    rows = [
        BuildRow(project_id=project.id, ref=name, ref_namespace=namespace, requested_by=who.name, **columns_of(target))
        for target in matrix
    ]
    for row in rows:
        row.priority, row.verify, row.refresh = request.priority, request.verify, request.refresh
        row.wanted_commit = row.commit = commit
        row.task = Task.PREFLIGHT if request.dry_run else Task.BUILD
        estimate_needs(project, row)
    session.add_all(rows)
    session.flush()
    for row in rows if len(rows) > 1 else []:
        row.matrix = rows[0].id
    return rows


def queue_with_new_content(session: Session, who: Principal, build_id: int) -> BuildRow:
    """Queue the same commit and target as a new build, with `refresh`."""
    earlier = find_build(session, who, build_id, Role.BUILD)
    if earlier.task != Task.BUILD:
        raise ConflictError("not-a-build", f"Build {earlier.id} is a {earlier.task} task.", "Queue a build instead.")
    same = earlier.model_dump(include={"project_id", "ref", "ref_namespace", "verify"}) | columns_of(earlier.target)
    row = BuildRow(refresh=True, requested_by=who.name, commit=earlier.commit, wanted_commit=earlier.commit, **same)
    estimate_needs(session.get_one(ProjectRow, row.project_id), row)
    session.add(row)
    session.flush()
    return row


def cancel_build(session: Session, settings: Settings, who: Principal, build_id: int) -> BuildRow:
    """A queued build ends now. A running one ends when its worker has stopped the sandbox."""
    row = find_build(session, who, build_id, Role.BUILD)
    if row.status == Status.QUEUED:
        end_build(session, settings, row, CancelledError())
    elif row.status == Status.RUNNING:
        row.cancel_requested = True
    elif row.status != Status.CANCELLED:
        raise ConflictError("build-ended", f"Build {row.id} has already {row.status}.", "There is nothing to cancel.")
    return row


def retry_build(session: Session, who: Principal, build_id: int) -> BuildRow:
    """Queue another attempt, which reads the project's recipe again and, unless it has a wanted commit, the ref."""
    row = find_build(session, who, build_id, Role.BUILD)
    if not Status(row.status).ended:
        raise ConflictError("build-not-ended", f"Build {row.id} is still {row.status}.", "Wait for it, or cancel it.")
    if row.status == Status.SUCCEEDED:
        raise ConflictError("build-succeeded", f"Build {row.id} has succeeded.", "Queue a new build instead.")
    row.status, row.error, row.started_at, row.finished_at = Status.QUEUED, None, None, None
    row.cancel_requested, row.lost_attempts, row.diagnosis, row.files = False, 0, None, []
    forget_downloads(session, row)
    if row.of_build is None:
        row.built_on = None
        estimate_needs(session.get_one(ProjectRow, row.project_id), row)
    append_lines(session, row, [f"{who.name} asked for another attempt."])
    return row


def ask_for_follow_up(session: Session, who: Principal, build_id: int, task: Task) -> BuildRow:
    return queue_follow_up(session, find_build(session, who, build_id, Role.BUILD), task, who.name)


def pin_build(session: Session, who: Principal, build_id: int, pinned: bool) -> BuildRow:
    row = find_build(session, who, build_id, Role.ADMIN)
    row.pinned = pinned
    return row
