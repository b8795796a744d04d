"""Empties the indexes of pull requests that closed some time ago. Retention then removes the files."""

from sqlmodel import col, delete, select

from wheelyard.service.context import Service
from wheelyard.service.database.tables import ListingRow, ProjectRow, PullRow, now
from wheelyard.service.pulls.views import channel_of


def empty_closed_indexes(service: Service) -> None:
    due = select(PullRow).where(col(PullRow.index_expires_at) <= now()).limit(1)
    while True:
        with service.db.writing() as session:
            if (pull := session.exec(due).first()) is None:
                return
            channel = channel_of(session.get_one(ProjectRow, pull.project_id), pull)
            session.exec(delete(ListingRow).where(col(ListingRow.channel) == channel))
            pull.index_expires_at = None
