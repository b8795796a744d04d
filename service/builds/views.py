"""Finds and lists builds, and converts their rows to the API's models."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, Field, field_validator
from sqlalchemy.orm import aliased
from sqlmodel import Session, col, select

from wheelyard.core.addresses import split_ref
from wheelyard.core.channels import file_path, index_path, install_command
from wheelyard.core.errors import NotFoundError
from wheelyard.core.limits import LARGEST_ID
from wheelyard.core.records import Build, FollowUp, Status, Step, StepName, StepStatus, Task, Wheel, wheels_and_sdist
from wheelyard.core.targets import cuda_of
from wheelyard.core.timings import Timings
from wheelyard.service.access.principals import Principal, Role
from wheelyard.service.access.project_lookup import allowed_to
from wheelyard.service.builds.downloads import all_downloads
from wheelyard.service.builds.follow_ups import has_bundle
from wheelyard.service.builds.outlook import Outlook
from wheelyard.service.database.tables import BuildRow, ProjectRow, StepRow, WheelRow
from wheelyard.service.outbox.calls import calls_of
from wheelyard.service.releases.views import states_of

_STEPS = {
    Task.BUILD: tuple(StepName),
    Task.PREFLIGHT: (StepName.FETCH, StepName.PREFLIGHT),
    Task.VERIFY: (StepName.FETCH, StepName.VERIFY),
    Task.BUNDLE: (StepName.FETCH, StepName.PUBLISH),
    Task.WHEELHOUSE: (StepName.LOCK, StepName.PUBLISH, StepName.TEST),
    Task.PACKAGE: tuple(StepName),
}


class BuildFilter(BaseModel, frozen=True):
    project: str | None = None
    status: Status | None = None
    ref: str | None = None
    python: str | None = None
    variant: str | None = None
    task: Task | Literal["any"] = Task.BUILD
    matrix: int | None = Field(default=None, ge=1, le=LARGEST_ID)
    before: int | None = Field(default=None, ge=1, le=LARGEST_ID, description="The previous page's `next_before`.")
    limit: int = Field(default=50, ge=1, le=200)

    @field_validator("status", "matrix", "before", mode="before")
    @classmethod
    def _blank_is_any(cls, value: object) -> object:
        return value or None  # a form sends "" for an empty field


def find_build(session: Session, who: Principal, build_id: int, role: Role = Role.READ) -> BuildRow:
    row = session.get(BuildRow, build_id) if 0 < build_id <= LARGEST_ID else None
    if row is None or not who.may(Role.READ, row.project_id) or session.get_one(ProjectRow, row.project_id).removed_at:
        raise NotFoundError("unknown-build", f"There is no build {build_id}.", "The list of builds shows every id.")
    who.require(role, row.project_id)
    return row


def list_builds(session: Session, who: Principal, wanted: BuildFilter) -> tuple[list[BuildRow], int | None]:
    """Return a page of builds, newest first, and the next page's `before`. New builds do not shift the pages."""
    limit = wanted.limit
    query = select(BuildRow).where(allowed_to(who, BuildRow.project_id))
    query = query.order_by(col(BuildRow.id).desc()).limit(limit + 1)
    if wanted.project:
        project_id = select(ProjectRow.id).where(ProjectRow.name == wanted.project).scalar_subquery()
        query = query.where(BuildRow.project_id == project_id)
    if wanted.ref:
        query = query.where(BuildRow.ref == split_ref(wanted.ref)[1])
    for name in ("status", "python", "variant", "matrix"):
        if value := getattr(wanted, name):
            query = query.where(getattr(BuildRow, name) == value)
    if wanted.task != "any" and not wanted.matrix:
        query = query.where(BuildRow.task == wanted.task)
    if wanted.before:
        query = query.where(BuildRow.id < wanted.before)
    rows = list(session.exec(query))
    return rows[:limit], rows[limit - 1].id if len(rows) > limit else None


def oldest_active_builds(session: Session, who: Principal, limit: int) -> list[BuildRow]:
    """Return the running builds and tasks, then the queued ones."""
    query = select(BuildRow).where(allowed_to(who, BuildRow.project_id)).order_by(col(BuildRow.id)).limit(limit)
    running, queued = (session.exec(query.where(BuildRow.status == each)) for each in (Status.RUNNING, Status.QUEUED))
    return [*running, *queued][:limit]


def newest_builds(session: Session, project_ids: Sequence[int]) -> dict[int, BuildRow]:
    """Return the newest build of each project that has one."""
    own = aliased(BuildRow)
    newest = select(own.id).where(own.task == Task.BUILD, own.project_id == ProjectRow.id)
    newest = newest.order_by(col(own.id).desc()).limit(1)
    ids = select(newest.scalar_subquery()).select_from(ProjectRow).where(col(ProjectRow.id).in_(project_ids))
    return {row.project_id: row for row in session.exec(select(BuildRow).where(col(BuildRow.id).in_(ids)))}


def describe_build(session: Session, row: BuildRow, base_url: str) -> Build:
    return describe_builds(session, [row], base_url)[0]


def timings_of(row: BuildRow) -> Timings | None:
    return Timings.model_validate(row.timings) if row.timings and row.status != Status.QUEUED else None


def describe_in_full(session: Session, row: BuildRow, base_url: str) -> Build:
    """Only this has the timings and the downloads, which would make a list of builds heavy."""
    downloads = all_downloads(session, row.id) if row.download_totals else []
    details = {"downloads": downloads, "timings": timings_of(row)}
    return describe_build(session, row, base_url).model_copy(update=details)


def describe_builds(session: Session, rows: Sequence[BuildRow], base_url: str) -> list[Build]:
    # A requeued build shows no steps, wheels, additions or findings of its previous attempt.
    current = {row.id: row.attempt for row in rows if row.status != Status.QUEUED}
    projects = select(ProjectRow.id, ProjectRow.name).where(col(ProjectRow.id).in_({row.project_id for row in rows}))
    names = dict(session.exec(projects).all())
    steps: defaultdict[int, dict[str, Step]] = defaultdict(dict)
    for step in session.exec(select(StepRow).where(col(StepRow.build_id).in_(current))):
        if step.attempt == current[step.build_id]:
            steps[step.build_id][step.name] = Step.model_validate(step, from_attributes=True)
    wheels: defaultdict[int, list[Wheel]] = defaultdict(list)
    for wheel in session.exec(select(WheelRow).where(col(WheelRow.build_id).in_(current)).order_by(col(WheelRow.id))):
        if wheel.attempt == current[wheel.build_id]:
            wheels[wheel.build_id].append(describe_wheel(wheel, base_url))
    tasks: defaultdict[int | None, dict[str, BuildRow]] = defaultdict(dict)
    for task in session.exec(select(BuildRow).where(col(BuildRow.of_build).in_(current)).order_by(col(BuildRow.id))):
        tasks[task.of_build][task.task] = task
    outlook = Outlook(session, rows)
    releases = states_of(session, rows)
    calls = calls_of(session, [row.id for row in rows])
    return [
        Build.model_validate(
            {
                **row.model_dump(exclude={"timings"}),
                "project": names[row.project_id],
                "cuda": cuda_of(row.variant),
                "steps": [steps[row.id].get(name) or _not_run(name, row) for name in _STEPS[Task(row.task)]],
                "follow_ups": [FollowUp.model_validate(each, from_attributes=True) for each in tasks[row.id].values()],
                "bundle_url": f"{base_url}/api/v1/builds/{row.of_build or row.id}/bundle"
                if any(map(has_bundle, [row, *tasks[row.id].values()]))
                else None,
                **wheels_and_sdist(wheels[row.id]),
                "release": releases.get(row.matrix or row.id),
                "calls": calls.get(row.id, []),
                "files": [
                    {"name": name, "url": f"{base_url}/api/v1/builds/{row.id}/files/{name}"} for name in row.files
                ],
                "worker": row.worker if row.id in current else None,
                "added": row.added if row.id in current else [],
                "findings": row.findings if row.id in current else [],
                "waiting_reason": outlook.waiting_reason(row),
                "estimated_seconds": outlook.estimated_seconds(row),
                "index_url": row.channel and base_url + index_path(row.channel, row.variant),
            }
        )
        for row in rows
    ]


def describe_wheel(row: WheelRow, base_url: str) -> Wheel:
    url = base_url + file_path(row.sha256, row.filename)
    return Wheel(
        id=row.id,
        filename=row.filename,
        sha256=row.sha256,
        size=row.size,
        url=url,
        lock_url=f"{url}.lock.json",
        provenance_url=row.provenance_sha256 and f"{url}.intoto.json",
        sbom_url=row.sbom_sha256 and f"{url}.cdx.json",
        install_command=install_command(row.filename, f"{url}#sha256={row.sha256}"),
        rebuild_command=shlex.join(["wheelyard", "rebuild", f"{url}.lock.json", *row.rebuild_flags]),
        unlisted_reason=row.unlisted_reason,
        held=row.held,
        yanked=row.yanked,
        rejected=row.rejected,
        expired=row.removed_at is not None,
        needs=row.needs,
        architectures=row.architectures,
        against=row.against,
    )


def _not_run(name: StepName, build: BuildRow) -> Step:
    return Step(name=name, status=StepStatus.SKIPPED if Status(build.status).ended else StepStatus.PENDING)
