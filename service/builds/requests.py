"""User actions on builds: queue, cancel, retry and pin."""

from typing import Annotated, Any

from pydantic import BaseModel, Field, StrictBool, StrictInt, WithJsonSchema
from sqlmodel import Session

from wheelyard.core.addresses import parse_commit, parse_ref, split_ref
from wheelyard.core.errors import CancelledError, ConflictError, InputError, NotFoundError
from wheelyard.core.grids import ALL_OPEN, Axes
from wheelyard.core.limits import LARGEST_ID
from wheelyard.core.records import Status, Task
from wheelyard.core.settings import Settings
from wheelyard.core.targets import ANY_PLATFORM
from wheelyard.recipes.values import one_or_many
from wheelyard.service.access.principals import Principal, Role
from wheelyard.service.access.project_lookup import find_requested_project
from wheelyard.service.builds.downloads import forget_downloads
from wheelyard.service.builds.ending import end_build
from wheelyard.service.builds.follow_ups import queue_follow_up
from wheelyard.service.builds.grids import queue_grid, rows_of_matrix
from wheelyard.service.builds.logs import append_lines
from wheelyard.service.builds.pull_statuses import report_change
from wheelyard.service.builds.scheduling import estimate_needs
from wheelyard.service.builds.views import find_build
from wheelyard.service.database.tables import BuildRow, ProjectRow, columns_of
from wheelyard.service.releases.holding import refuse_lone_copy
from wheelyard.service.releases.settling import advance_releases

_TEXT = {"type": "string"}
# Typed Any, so that a wrong value reaches `Axes.parse`, whose message is clearer than a type error.
_Pythons = Annotated[Any, WithJsonSchema({"anyOf": [_TEXT, {"type": "array", "items": _TEXT, "minItems": 1}]})]
_Cudas = Annotated[Any, one_or_many({"type": ["string", "number"]})]
_Frameworks = Annotated[Any, one_or_many(_TEXT)]


class BuildRequest(BaseModel, extra="forbid"):
    project: str
    branch: str | None = Field(default=None, description="A branch, tag or commit; by default, the default branch.")
    ref: str | None = Field(default=None, description="The same as `branch`.")
    commit: str | None = Field(
        default=None,
        description="The full hash of the commit to build under the name of `ref`, even if `ref` has moved.",
    )
    python: _Pythons | None = Field(
        default=None, description="A version as a string, or a list. By default, the [matrix]'s, or else the project's."
    )
    gpu: StrictBool | list[StrictBool] | None = Field(
        default=False, description="`[false, true]` builds both. If it is left out, `cuda` or the [matrix] can set it."
    )
    cuda: _Cudas | None = Field(default=None, description="A CUDA version, or a list. It implies `gpu`.")
    against: _Frameworks | None = Field(
        default=None,
        description="Frameworks to compile against, as in `torch==2.11`. Versions of one name are alternatives, and "
        "different names multiply. `[]` sets the [matrix]'s aside.",
    )
    platform: str | list[str] | None = Field(default=None, description=f"{ANY_PLATFORM}, or a list.")
    verify: StrictBool | None = Field(
        default=None,
        description="True verifies as a step of the build. False skips verification, whatever the project's `verify`.",
    )
    dry_run: StrictBool = Field(default=False, description="Stop after preflight, whose report is in `findings`.")
    refresh: StrictBool = Field(
        default=False, description="Resolve the Python requirements again, and take what downloads hold now."
    )
    sdist: StrictBool = Field(default=False, description="Also make an sdist, and build the wheels from it.")
    priority: StrictInt = Field(default=0, ge=-10, le=10, description="Higher goes first. Above 0 needs an admin.")

    def wanted_ref(self) -> str | None:
        names = {parse_ref(name) for name in (self.branch, self.ref) if name}
        if len(names) > 1:
            raise InputError(
                "two-refs", "`branch` and `ref` are both set, to different values.", "Send only one of them."
            )
        return names.pop() if names else None

    def axes(self) -> Axes:
        return Axes.parse(**{name: getattr(self, name) for name in vars(ALL_OPEN) if name in self.model_fields_set})


def queue_builds(session: Session, who: Principal, request: BuildRequest, defaults: Axes = ALL_OPEN) -> list[BuildRow]:
    """`defaults` fill the axes that both the request and the recipe's [matrix] leave open."""
    ref, asked = request.wanted_ref(), request.axes()
    project = find_requested_project(session, who, request.project, Role.ADMIN if request.priority > 0 else Role.BUILD)
    commit = None if request.commit is None else parse_commit(request.commit)
    namespace, name = split_ref(ref) if ref else (None, commit)
    shared = request.model_dump(include={"priority", "verify", "refresh"})
    shared |= {"with_sdist": request.sdist}
    shared |= {"ref": name, "ref_namespace": namespace, "wanted_commit": commit, "commit": commit}
    shared |= {"requested_by": who.name, "task": Task.PREFLIGHT if request.dry_run else Task.BUILD}
    return queue_grid(session, project, shared, asked, defaults)


def queue_with_new_content(session: Session, who: Principal, build_id: int) -> BuildRow:
    """Queue the same commit and target as a new build, with `refresh`."""
    earlier = find_build(session, who, build_id, Role.BUILD)
    if earlier.task != Task.BUILD:
        raise ConflictError("not-a-build", f"Build {earlier.id} is a {earlier.task} task.", "Queue a build instead.")
    if earlier.pull_request:
        raise ConflictError(
            "part-of-pull-request",
            f"Build {earlier.id} is part of pull request {earlier.pull_request}, so it cannot be copied.",
            "To take the new content, build one of the project's branches with `refresh`. Then retry this build.",
        )
    refuse_lone_copy(session, earlier)
    same = earlier.model_dump(include={"project_id", "ref", "ref_namespace", "verify", "with_sdist"})
    same |= columns_of(earlier.target)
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
        raise ConflictError(
            "build-ended", f"Build {row.id} has already ended: {row.status}.", "There is nothing to cancel."
        )
    return row


def retry_build(session: Session, who: Principal, build_id: int) -> BuildRow:
    """Queue another attempt, which reads the project's recipe again and, unless it has a wanted commit, the ref."""
    row = find_build(session, who, build_id, Role.BUILD)
    if not Status(row.status).ended:
        raise ConflictError("build-not-ended", f"Build {row.id} is still {row.status}.", "Wait for it, or cancel it.")
    if row.status == Status.SUCCEEDED:
        raise ConflictError("build-succeeded", f"Build {row.id} has succeeded.", "Queue a new build instead.")
    if row.task in (Task.WHEELHOUSE, Task.PACKAGE):
        hint = "Ask for the wheelhouse again, which builds only what is missing."
        raise ConflictError("part-of-wheelhouse", f"Build {row.id} is part of a wheelhouse.", hint)
    row.status, row.error, row.started_at, row.finished_at = Status.QUEUED, None, None, None
    row.cancel_requested, row.lost_attempts, row.diagnosis, row.files = False, 0, None, []
    forget_downloads(session, row)
    if row.of_build is None:
        row.built_on = None
        estimate_needs(session.get_one(ProjectRow, row.project_id), row)
    append_lines(session, row, [f"{who.name} asked for another attempt."])
    advance_releases(session, row)
    report_change(session, row)
    return row


def find_matrix(session: Session, who: Principal, matrix_id: int, role: Role = Role.READ) -> list[BuildRow]:
    """Return the builds of one request, the oldest first. There may be only one."""
    first = session.get(BuildRow, matrix_id) if 0 < matrix_id <= LARGEST_ID else None
    if not first or first.of_build or first.matrix not in (None, first.id) or not who.may(Role.READ, first.project_id):
        hint = "Give the id of a request's first build."
        raise NotFoundError("unknown-matrix", f"There is no matrix {matrix_id}.", hint)
    who.require(role, first.project_id)
    return rows_of_matrix(session, first.id) if first.matrix else [first]


def retry_failed(session: Session, who: Principal, matrix_id: int) -> list[BuildRow]:
    """Retry the builds of a matrix that failed or errored, and return them. They keep the matrix's commit."""
    rows = find_matrix(session, who, matrix_id, Role.BUILD)
    if not (failed := [row for row in rows if row.status in (Status.FAILED, Status.ERRORED)]):
        raise ConflictError(
            "nothing-failed",
            f"No build of matrix {matrix_id} has failed.",
            "A build that was skipped or cancelled can be retried by itself.",
        )
    return [retry_build(session, who, row.id) for row in failed]


def ask_for_follow_up(session: Session, who: Principal, build_id: int, task: Task) -> BuildRow:
    return queue_follow_up(session, find_build(session, who, build_id, Role.BUILD), task, who.name)


def pin_build(session: Session, who: Principal, build_id: int, pinned: bool) -> BuildRow:
    row = find_build(session, who, build_id, Role.ADMIN)
    row.pinned = pinned
    return row
