"""Records the end of a build. Every build ends through `end_build`."""

import json
import uuid

from sqlmodel import Session

from wheelyard.core.errors import WheelyardError
from wheelyard.core.records import Status, Task
from wheelyard.core.settings import Settings
from wheelyard.service.builds.address import service_url
from wheelyard.service.builds.downloads import end_downloads
from wheelyard.service.builds.follow_ups import follow_up
from wheelyard.service.builds.views import describe_build
from wheelyard.service.builds.wheelhouse_order import advance_wheelhouses
from wheelyard.service.database.tables import BuildRow, NoticeRow, ProjectRow, now


def end_build(session: Session, settings: Settings, build: BuildRow, error: WheelyardError | None) -> None:
    build.status = error.outcome if error else Status.SUCCEEDED
    build.error = error.problem.model_dump() if error else None
    plain = error.plain_diagnosis if error else None
    build.diagnosis = (build.diagnosis or plain.model_dump()) if plain else None
    build.finished_at, build.lease_expires_at, build.progress = now(), None, None
    end_downloads(session, build)
    # In the same transaction, so that a crash can lose neither the verification task nor the notification.
    follow_up(session, build)
    advance_wheelhouses(session, build)
    if build.task == Task.BUILD and session.get_one(ProjectRow, build.project_id).notify_url:
        url = service_url(session, settings)
        described = describe_build(session, build, url).model_dump(mode="json")
        body = json.dumps({"event": "build.finished", "url": f"{url}/builds/{build.id}", "build": described})
        session.add(NoticeRow(id=str(uuid.uuid4()), project_id=build.project_id, body=body))
