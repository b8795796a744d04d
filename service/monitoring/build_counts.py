"""The metric `wheelyard_builds`, which has series for each project. Only the lines that changed are written anew."""

import threading
from collections import defaultdict

from sqlmodel import Session, col, func, select

from wheelyard.core.records import Status
from wheelyard.service.database.summaries import BuildCountRow
from wheelyard.service.database.tables import ProjectRow, RemovalRow

# With more projects, the series that are 0 are left out. They would be most of a response of megabytes.
MOST_WITH_ZEROS = 500

_HEADING = b"# HELP wheelyard_builds Builds, by current status\n# TYPE wheelyard_builds gauge\n"


class BuildCounts:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._revision = self._removals = 0
        self._counts: defaultdict[str, dict[str, int]] = defaultdict(dict)
        self._lines: dict[str, bytes] = {}

    def text(self, session: Session) -> list[bytes]:
        query = select(ProjectRow.name, BuildCountRow.status, BuildCountRow.builds, BuildCountRow.revision)
        query = query.join_from(BuildCountRow, ProjectRow, col(ProjectRow.id) == BuildCountRow.project_id)
        query = query.where(col(ProjectRow.removed_at).is_(None))
        removals = session.exec(select(func.count()).select_from(RemovalRow)).one()
        with self._lock:
            if removals != self._removals:
                self._revision, self._removals, self._counts, self._lines = 0, removals, defaultdict(dict), {}
            changed = session.exec(query.where(BuildCountRow.revision > self._revision)).all()
            for project, status, builds, revision in changed:
                self._counts[project][status] = builds
                self._revision = max(self._revision, revision)
            outgrown = len(self._lines) <= MOST_WITH_ZEROS < len(self._counts)
            for project in self._counts if outgrown else dict.fromkeys(row[0] for row in changed):
                self._lines[project] = self._lines_of(project)
            return [_HEADING, *self._lines.values()]

    def _lines_of(self, project: str) -> bytes:
        # A project's name has no character that needs escaping.
        line = 'wheelyard_builds{{project="{}",status="{}"}} {:.1f}\n'
        counts, with_zeros = self._counts[project], len(self._counts) <= MOST_WITH_ZEROS
        shown = (status for status in Status if with_zeros or counts.get(status))
        return "".join(line.format(project, status, counts.get(status, 0)) for status in shown).encode()
