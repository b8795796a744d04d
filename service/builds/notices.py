"""The signed POST that a project's `notify_url` gets for each finished build."""

import json
import time
import uuid

from sqlmodel import Session

from wheelyard.core.records import Task
from wheelyard.core.settings import Settings
from wheelyard.core.signatures import standard_signature
from wheelyard.service.builds.address import service_url
from wheelyard.service.builds.views import describe_build
from wheelyard.service.database.tables import BuildRow, ProjectRow
from wheelyard.service.outbox.calls import add_call
from wheelyard.service.outbox.kinds import DueCall, Kind
from wheelyard.service.outbox.posting import post_json


def add_notice(session: Session, settings: Settings, build: BuildRow) -> None:
    if build.task == Task.BUILD and session.get_one(ProjectRow, build.project_id).notify_url:
        url = service_url(session, settings)
        described = describe_build(session, build, url).model_dump(mode="json")
        body = json.dumps({"event": "build.finished", "url": f"{url}/builds/{build.id}", "build": described})
        add_call(session, NOTICE, build, key=str(uuid.uuid4()), title="Notification", payload={"body": body})


def _send(call: DueCall) -> None:
    if url := call.project.notify_url:
        body, stamp = call.payload["body"].encode(), str(int(time.time()))
        signature = standard_signature(call.project.notify_secret or "", call.key, stamp, body)
        headers = {"webhook-id": call.key, "webhook-timestamp": stamp, "webhook-signature": signature}
        post_json(call.client, url, body, headers)


NOTICE = Kind("notification", _send)
