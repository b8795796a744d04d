"""/api/v1/audit"""

from typing import Annotated

from fastapi import APIRouter, Query

from wheelyard.service.access.rules import Owner
from wheelyard.service.api.dependencies import ServiceDep
from wheelyard.service.audit.views import AuditFilter, AuditPage, list_entries

router = APIRouter(prefix="/api/v1/audit", tags=["Audit log"])


@router.get("")
def read_audit_log(wanted: Annotated[AuditFilter, Query()], who: Owner, service: ServiceDep) -> AuditPage:
    """List who did what, the newest first. Each filter must match exactly."""
    with service.db.reading() as session:
        return list_entries(session, wanted)
