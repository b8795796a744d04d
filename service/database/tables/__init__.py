"""The tables that Wheelyard writes, a file for each subject. A change needs a migration in `alembic/versions`."""

from wheelyard.service.database.tables.access import ReplyRow, SignInRow, TokenRow
from wheelyard.service.database.tables.audit import AuditRow
from wheelyard.service.database.tables.base import now
from wheelyard.service.database.tables.builds import (
    BuildRow,
    DownloadRow,
    KeptFileRow,
    LogChunkRow,
    StepRow,
    columns_of,
)
from wheelyard.service.database.tables.installation import FactRow, SigningKeyRow, WorkerRow
from wheelyard.service.database.tables.outbox import CallRow
from wheelyard.service.database.tables.people import PersonSessionRow
from wheelyard.service.database.tables.projects import WHEELHOUSES, DistributionRow, ProjectRow, cache_scope
from wheelyard.service.database.tables.pulls import PullRow
from wheelyard.service.database.tables.releases import ReleaseRow
from wheelyard.service.database.tables.removals import FreedFileRow, RemovalRow, ReservedNameRow, RetiredFileRow
from wheelyard.service.database.tables.schedules import ScheduledRequestRow, ScheduleRow
from wheelyard.service.database.tables.wheelhouses import PackageJobRow, PackageRow, UploadRow, WheelhouseRow
from wheelyard.service.database.tables.wheels import ListingRow, WheelRow

__all__ = [
    "WHEELHOUSES",
    "AuditRow",
    "BuildRow",
    "CallRow",
    "DistributionRow",
    "DownloadRow",
    "FactRow",
    "FreedFileRow",
    "KeptFileRow",
    "ListingRow",
    "LogChunkRow",
    "PackageJobRow",
    "PackageRow",
    "PersonSessionRow",
    "ProjectRow",
    "PullRow",
    "ReleaseRow",
    "RemovalRow",
    "ReplyRow",
    "ReservedNameRow",
    "RetiredFileRow",
    "ScheduleRow",
    "ScheduledRequestRow",
    "SignInRow",
    "SigningKeyRow",
    "StepRow",
    "TokenRow",
    "UploadRow",
    "WheelRow",
    "WheelhouseRow",
    "WorkerRow",
    "cache_scope",
    "columns_of",
    "now",
]
