"""Sends a signed POST to a project's `notify_url` for each finished build. Delivery is at least once."""

import logging
import time
from datetime import timedelta

import httpx
from sqlmodel import col, delete, select, update

from wheelyard.core.addresses import host_of
from wheelyard.core.limits import LONGEST_NOTICE_DELAY
from wheelyard.core.retry_after import seconds_to_wait
from wheelyard.core.signatures import standard_signature
from wheelyard.service.context import Service
from wheelyard.service.database.tables import NoticeRow, ProjectRow, now

MOST_TRIES = 8
_TIMEOUT_SECONDS = 10
_FIRST_WAIT = timedelta(seconds=30)
_log = logging.getLogger(__name__)


def send_due_notices(service: Service, client: httpx.Client) -> None:
    while taken := _take_next(service):
        notice, project = taken
        url, its_row = project.notify_url, col(NoticeRow.id) == notice.id
        wait = _send(client, notice, url, project.notify_secret or "") if url else None
        with service.db.writing() as session:
            if wait is None or notice.tries >= MOST_TRIES:
                session.exec(delete(NoticeRow).where(its_row))
            elif wait:
                due_at = now() + timedelta(seconds=min(wait, LONGEST_NOTICE_DELAY))
                session.exec(update(NoticeRow).where(its_row, col(NoticeRow.due_at) < due_at).values(due_at=due_at))


def _take_next(service: Service) -> tuple[NoticeRow, ProjectRow] | None:
    """Return the next due notice. Its retry is scheduled before it is sent, so no other worker takes it meanwhile."""
    due = select(NoticeRow).where(NoticeRow.due_at <= now()).order_by(col(NoticeRow.due_at)).limit(1)
    with service.db.reading() as session:
        if session.exec(due).first() is None:
            return None
    with service.db.writing() as session:
        if (notice := session.exec(due).first()) is None:
            return None
        notice.due_at = now() + _FIRST_WAIT * 2**notice.tries
        notice.tries += 1
        return notice, session.get_one(ProjectRow, notice.project_id)


def _send(client: httpx.Client, notice: NoticeRow, url: str, secret: str) -> float | None:
    """Return None if the notice was delivered, or else the seconds that the receiver asked us to wait."""
    body, stamp = notice.body.encode(), str(int(time.time()))
    headers = {
        "Content-Type": "application/json",
        "webhook-id": notice.id,
        "webhook-timestamp": stamp,
        "webhook-signature": standard_signature(secret, notice.id, stamp, body),
    }
    try:
        with client.stream("POST", url, content=body, headers=headers, timeout=_TIMEOUT_SECONDS) as response:
            fault = None if response.is_success else f"HTTP {response.status_code}"
            wait = seconds_to_wait(response.headers)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        fault, wait = type(error).__name__, 0
    if fault:
        _log.warning(
            "The notification to %s failed (%s), attempt %d of %d", host_of(url), fault, notice.tries, MOST_TRIES
        )
    return wait if fault else None
