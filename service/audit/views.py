"""Reads the audit log."""

from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field, field_validator
from sqlmodel import Session, col, select

from wheelyard.core.limits import LARGEST_ID
from wheelyard.service.audit.entries import ActorKind, Outcome
from wheelyard.service.database.queries import PageSize
from wheelyard.service.database.tables import AuditRow


def _in_utc(moment: datetime) -> datetime:
    if not 1970 <= moment.year < 9999:
        raise ValueError("the year must be from 1970 to 9998")
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


_Moment = Annotated[datetime, AfterValidator(_in_utc)]
_Name = Annotated[str, Field(max_length=300)]


class AuditFilter(BaseModel, frozen=True):
    actor: _Name | None = None
    actor_kind: ActorKind | None = None
    action: _Name | None = Field(default=None, examples=["change-project"])
    project: _Name | None = None
    subject: _Name | None = Field(default=None, examples=["build 7"])
    outcome: Outcome | None = None
    since: _Moment | None = Field(default=None, description="The earliest time. With no zone, it is UTC.")
    until: _Moment | None = Field(default=None, description="Only entries from before this time.")
    before: int | None = Field(default=None, ge=1, le=LARGEST_ID, description="The previous page's `next_before`.")
    limit: PageSize = 50

    @field_validator("*", mode="before")
    @classmethod
    def _blank_is_absent(cls, value: object) -> object:
        """A form sends its empty fields too."""
        return value.strip() or None if isinstance(value, str) else value


class AuditEntry(BaseModel, frozen=True):
    id: int
    at: datetime
    actor_kind: ActorKind
    actor: str | None = Field(description="The name of the person, token, forge or local user.")
    address: str | None = Field(description="The client's IP address.")
    action: str
    project: str | None
    subject: str | None = Field(description="The build, wheel, token or other thing that was acted on.")
    fields: list[str] = Field(description="The names of the project's settings that changed. Values are not kept.")
    detail: str | None
    outcome: Outcome
    code: str | None = Field(description="The error's code, unless the outcome is `done`.")


class AuditPage(BaseModel, frozen=True):
    entries: list[AuditEntry]
    next_before: int | None


def list_entries(session: Session, wanted: AuditFilter) -> AuditPage:
    exact = wanted.model_dump(exclude={"since", "until", "before", "limit"}, exclude_none=True)
    query = select(AuditRow).filter_by(**exact)
    if wanted.before:
        query = query.where(AuditRow.id < wanted.before)
    # Times become ids, by which the pages and each filter's index are ordered.
    if wanted.since:
        query = query.where(AuditRow.id >= _first_id(AuditRow.at >= wanted.since, col(AuditRow.at)))
    if wanted.until:
        query = query.where(AuditRow.id <= _first_id(AuditRow.at < wanted.until, col(AuditRow.at).desc()))
    rows = session.exec(query.order_by(col(AuditRow.id).desc()).limit(wanted.limit + 1)).all()
    entries = [AuditEntry.model_validate(row.model_dump()) for row in rows[: wanted.limit]]
    return AuditPage(entries=entries, next_before=entries[-1].id if len(rows) > len(entries) else None)


def _first_id(condition: Any, order: Any) -> Any:
    return select(AuditRow.id).where(condition).order_by(order).limit(1).correlate(None).scalar_subquery()
