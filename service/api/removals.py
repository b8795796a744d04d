"""Removing a project, and the names that stay reserved afterwards."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel
from sqlmodel import Session

from wheelyard.service.access.project_lookup import find_project, look_up_project
from wheelyard.service.access.rules import Owner
from wheelyard.service.api.dependencies import ServiceDep
from wheelyard.service.api.idempotency import OnceDep
from wheelyard.service.database.queries import NamePage
from wheelyard.service.removal import reserved_names
from wheelyard.service.removal.finishing import delete_first_rows
from wheelyard.service.removal.reserved_names import ReservedName
from wheelyard.service.removal.starting import require_confirmation, start_removal
from wheelyard.service.removal.summary import RemovalSummary, summarise_removal

router = APIRouter(prefix="/api/v1", tags=["Projects"])


class ReservedNameList(BaseModel):
    names: list[ReservedName]
    next_after: str | None


@router.get("/projects/{name}/removal")
def preview_removal(name: str, who: Owner, service: ServiceDep) -> RemovalSummary:
    """Say what removing the project would take away. This changes nothing."""
    with service.db.reading() as session:
        return summarise_removal(session, find_project(session, who, name))


@router.delete("/projects/{name}")
def remove_project(
    name: str,
    who: Owner,
    service: ServiceDep,
    once: OnceDep,
    confirm: Annotated[str | None, Query(description="The project's name again.", examples=["mylib"])] = None,
) -> RemovalSummary:
    """Remove a project with its builds and files. Without `confirm`, the answer is 409 and says what would go."""
    with service.db.reading() as session:  # counting a large project would hold up other writers
        project = look_up_project(session, name)
        counted = project and summarise_removal(session, project)

    def start(session: Session) -> RemovalSummary:
        row = find_project(session, who, name)
        summary = counted or summarise_removal(session, row)
        require_confirmation(summary, confirm, f"Repeat the request with ?confirm={name}.")
        start_removal(session, row)
        return summary

    reply = once.run(who.name, None, RemovalSummary, start)
    delete_first_rows(service, name)
    return reply


@router.get("/reserved-names")
def list_reserved_names(page: Annotated[NamePage, Query()], who: Owner, service: ServiceDep) -> ReservedNameList:
    """List the distribution names of removed projects. They are not passed on to the upstream index."""
    with service.db.reading() as session:
        names, next_after = reserved_names.list_reserved_names(session, page)
    return ReservedNameList(names=names, next_after=next_after)


@router.delete("/reserved-names/{name}")
def free_name(name: str, who: Owner, service: ServiceDep) -> ReservedName:
    """Pass this name on to the upstream index again. pip then gets whatever has that name there."""
    with service.db.writing() as session:
        return reserved_names.free_name(session, name)
