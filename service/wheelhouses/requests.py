"""User actions on wheelhouses: ask for one, cancel it, ask again, pin and delete."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, Field, WithJsonSchema
from sqlmodel import Session, col, delete, select, update

from wheelyard.core import targets
from wheelyard.core.addresses import AllowedAddresses
from wheelyard.core.errors import CancelledError, ConflictError, InputError
from wheelyard.core.records import Finding, Problem, Status
from wheelyard.core.settings import Settings
from wheelyard.core.wheelhouses import FromSource, PackageState
from wheelyard.recipes.requirement_sets.model import RequirementSet
from wheelyard.recipes.requirement_sets.reading import read_uploaded
from wheelyard.service.access.principals import Principal, Role
from wheelyard.service.builds.ending import end_build
from wheelyard.service.builds.wheelhouse_order import end_wheelhouse, package_rows, queue_planning
from wheelyard.service.database.tables import BuildRow, PackageJobRow, PackageRow, UploadRow, WheelhouseRow
from wheelyard.service.wheelhouses.views import find_wheelhouse

_Name = Annotated[str, Field(pattern=r"^[^\x00-\x1f\x7f]+$", max_length=200)]
_CANCELLED = Problem(
    code="cancelled", message="The wheelhouse was cancelled.", hint="Ask again, which builds only what is missing."
)


class WheelhouseRequest(BaseModel, extra="forbid"):
    requirements: str = Field(description="The text of a requirements.txt, a pylock.toml or a pyproject.toml.")
    file: _Name = Field(default="requirements.txt", description="That file's name or path, which gives its format.")
    files: dict[_Name, str] = Field(default={}, description="The text of each file that it includes, by path.")
    # Typed Any, so that a number reaches `parse_python`, whose message is clearer than a type error.
    python: Annotated[Any, WithJsonSchema({"type": "string"})] = targets.DEFAULT_PYTHON
    platform: str = Field(default=targets.LINUX, description=f"{targets.ANY_PLATFORM}.")
    from_source: str | list[str] = Field(
        default=[], description="Packages to build even if they have a wheel, or `all`."
    )
    extras: list[_Name] = Field(default=[], max_length=100, description="Of a pyproject.toml or a pylock.toml.")
    groups: list[_Name] = Field(default=[], max_length=100, description="Dependency groups of such a file.")


@dataclass(frozen=True)
class CheckedRequest:
    request: WheelhouseRequest
    target: targets.Target
    from_source: FromSource
    findings: tuple[Finding, ...]


def may_create(who: Principal, settings: Settings) -> bool:
    return who.may(Role(settings.wheelhouse_role), None)


def check_request(settings: Settings, who: Principal, request: WheelhouseRequest) -> CheckedRequest:
    """Read the files, and raise if they cannot be used. That takes time, so call it outside a write transaction."""
    who.require(Role(settings.wheelhouse_role), None)
    target = targets.Target(targets.parse_python(request.python), platform=targets.parse_platform(request.platform))
    if refusal := target.refusal:
        raise InputError(refusal.code, refusal.message, refusal.hint)
    names = FromSource.parse([request.from_source] if isinstance(request.from_source, str) else request.from_source)
    return CheckedRequest(request, target, names, read_upload(settings, request.file, _upload_of(request)).findings)


def read_upload(settings: Settings, main: str, upload: UploadRow) -> RequirementSet:
    allowed = AllowedAddresses(settings.allowed_hosts, local_paths=False)
    return read_uploaded(upload.files, main, allowed, upload.extras, upload.groups)


def create_wheelhouse(session: Session, who: Principal, checked: CheckedRequest) -> WheelhouseRow:
    """Call `broker.wake` after the commit."""
    row = WheelhouseRow(
        file=checked.request.file,
        python=checked.target.python,
        platform=checked.target.platform,
        from_source=list(checked.from_source.names),
        findings=[each.model_dump(mode="json") for each in checked.findings],
    )
    return _add(session, who, row, _upload_of(checked.request))


def repeat_wheelhouse(session: Session, who: Principal, wheelhouse_id: int) -> WheelhouseRow:
    """Ask again, and call `broker.wake` after the commit. One that succeeded never changes, so it gives a new one."""
    row = find_wheelhouse(session, who, wheelhouse_id, Role.BUILD)
    _require_ended(row)
    if row.status == Status.SUCCEEDED:
        again = WheelhouseRow(**row.model_dump(include={"file", "python", "platform", "from_source"}))
        return _add(session, who, again, UploadRow(**session.get_one(UploadRow, row.id).model_dump()))
    session.exec(delete(PackageRow).where(col(PackageRow.wheelhouse_id) == row.id))
    row.status, row.error, row.finished_at, row.rounds, row.findings = Status.QUEUED, None, None, 0, []
    queue_planning(session, row)
    return row


def cancel_wheelhouse(session: Session, settings: Settings, who: Principal, wheelhouse_id: int) -> WheelhouseRow:
    """End it now, and cancel those of its builds that no other wheelhouse is waiting for."""
    row = find_wheelhouse(session, who, wheelhouse_id, Role.BUILD)
    if row.status == Status.CANCELLED:
        return row
    if Status(row.status).ended:
        message = f"Wheelhouse {row.id} has already ended: {row.status}."
        raise ConflictError("wheelhouse-ended", message, "There is nothing to cancel.")
    builds = {row.planner} if row.planner else set()
    for package in package_rows(session, row.id):
        if package.awaits:
            builds.add(package.awaits)
            package.facts, package.awaits = package.facts | {"state": PackageState.WAITING, "build": None}, None
    end_wheelhouse(row, Status.CANCELLED, _CANCELLED.model_dump())
    for build in (session.get_one(BuildRow, each) for each in sorted(builds)):
        if other := session.exec(select(PackageRow.wheelhouse_id).where(PackageRow.awaits == build.id)).first():
            build.wheelhouse = other
        elif build.status == Status.QUEUED:
            end_build(session, settings, build, CancelledError())
        else:
            build.cancel_requested = True
    return row


def pin_wheelhouse(session: Session, who: Principal, wheelhouse_id: int, pinned: bool) -> WheelhouseRow:
    row = find_wheelhouse(session, who, wheelhouse_id, Role.ADMIN)
    row.pinned = pinned
    return row


def delete_wheelhouse(session: Session, who: Principal, wheelhouse_id: int) -> WheelhouseRow:
    _require_ended(row := find_wheelhouse(session, who, wheelhouse_id, Role.ADMIN))
    remove_rows(session, row)
    return row


def remove_rows(session: Session, row: WheelhouseRow) -> None:
    """Its builds stay, with their logs and wheels, which retention then treats like any others."""
    ended = select(BuildRow.id).where(BuildRow.wheelhouse == row.id, col(BuildRow.finished_at).is_not(None))
    session.exec(delete(PackageJobRow).where(col(PackageJobRow.build_id).in_(ended)))
    session.exec(update(BuildRow).where(col(BuildRow.wheelhouse) == row.id).values(wheelhouse=None))
    session.exec(delete(PackageRow).where(col(PackageRow.wheelhouse_id) == row.id))
    session.exec(delete(UploadRow).where(col(UploadRow.wheelhouse_id) == row.id))
    session.delete(row)


def _upload_of(request: WheelhouseRequest) -> UploadRow:
    return UploadRow(
        files=request.files | {request.file: request.requirements}, extras=request.extras, groups=request.groups
    )


def _add(session: Session, who: Principal, row: WheelhouseRow, upload: UploadRow) -> WheelhouseRow:
    row.requested_by = who.name
    session.add(row)
    session.flush()
    upload.wheelhouse_id = row.id
    session.add(upload)
    queue_planning(session, row)
    return row


def _require_ended(row: WheelhouseRow) -> None:
    if not Status(row.status).ended:
        raise ConflictError("wheelhouse-not-ended", f"Wheelhouse {row.id} has not ended.", "Wait for it, or cancel it.")
