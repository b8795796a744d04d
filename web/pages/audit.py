"""The audit log."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from wheelyard.service.access.rules import Owner
from wheelyard.service.api.dependencies import ServiceDep
from wheelyard.service.audit.entries import ActorKind, Outcome
from wheelyard.service.audit.views import AuditFilter, list_entries
from wheelyard.web.rendering import render

router = APIRouter()


@router.get("/audit")
def read_audit_log(
    request: Request, wanted: Annotated[AuditFilter, Query()], who: Owner, service: ServiceDep
) -> Response:
    with service.db.reading() as session:
        page = list_entries(session, wanted)
    filtered = bool(wanted.model_dump(exclude={"limit", "before"}, exclude_none=True))
    days = service.settings.audit_days
    return render(request, "audit.html", page=page, filtered=filtered, days=days, kinds=ActorKind, outcomes=Outcome)
