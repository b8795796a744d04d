"""The application on a real database, with the test acting as the worker."""

import re
import socket
import tempfile
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import uvicorn
from fastapi.testclient import TestClient

from support.commands import wait_for
from support.stack import TOKEN
from wheelyard.core.errors import BuildFailedError
from wheelyard.core.settings import Settings
from wheelyard.service.builds import claims
from wheelyard.service.builds.logs import append_lines
from wheelyard.service.context import open_service
from wheelyard.service.database.migrate import migrate
from wheelyard.service.database.tables import WorkerRow, now
from wheelyard.service.fleet import heartbeats
from wheelyard.service.publishing.index import publish
from wheelyard.web.app import create_app
from wheelyard.wheels.artifacts import Artifact, Delivery

# With --postgres, the server that every site gets its database from.
POSTGRES = []


@cache
def _migrated_database():
    with tempfile.TemporaryDirectory() as folder:
        migrate(Settings(data=folder))
        return Path(folder, "wheelyard.db").read_bytes()


class Site:
    def __init__(self, folder, **settings):
        self.folder = folder
        if POSTGRES and "database_url" not in settings:
            settings["database_url"] = POSTGRES[0].database_for(folder)
        if not (folder / "data").exists():
            (folder / "data").mkdir()
            (folder / "data/wheelyard.db").write_bytes(_migrated_database())
        self.service = open_service(Settings(data=folder / "data", admin_token=TOKEN, **settings))
        self.app = create_app(self.service)
        self.anonymous = self.client()
        self.admin = self.client(TOKEN)

    def client(self, token=None, *, url="http://localhost:8000", address="127.0.0.1"):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return TestClient(self.app, base_url=url, headers=headers, client=(address, 50_000))

    def browser(self, token=TOKEN, **options):
        """Return a client that is signed in to the dashboard. Its `csrf` attribute is the session's CSRF token."""
        client = self.client(**options)
        client.headers["Accept"] = "text/html"
        page = client.post("/sign-in", data={"token": token, "next": "/builds/new"})
        found = re.search(r'name="csrf" value="(\w+)"', page.text)
        client.csrf = found[1] if found else ""
        return client

    def token(self, name, role, **fields):
        response = self.admin.post("/api/v1/tokens", json={"name": name, "role": role, **fields})
        assert response.status_code == 201, response.text
        return response.json()["token"]

    def add_project(self, name="demo", source="https://example.invalid/demo.git", **fields):
        response = self.admin.post("/api/v1/projects", json={"name": name, "source": str(source), **fields})
        assert response.status_code == 201, response.text
        return response.json()

    def queue(self, project="demo", python="3.12", **fields):
        response = self.admin.post("/api/v1/builds", json={"project": project, "python": python, **fields})
        assert response.status_code == 202, response.text
        return response.json()["builds"][0]["id"]

    def build(self, build_id):
        return self.admin.get(f"/api/v1/builds/{build_id}").json()

    def report(self, worker="worker-a", **offer):
        """Record a worker's heartbeat. `offer` overrides its default resources."""
        usual = {"sandbox": "docker", "slots": 1, "cores": 8, "memory": 32 << 30, "slot_cores": 8}
        usual |= {"slot_memory": 27 << 30, "disk_free": 80 << 30, "disk_size": 250 << 30}
        with self.service.db.writing() as session:
            heartbeats.report_in(session, WorkerRow(name=worker, seen_at=now(), **usual | offer))

    def claim(self, worker="worker-a", **offer):
        self.report(worker, **offer)
        return claims.claim_next(self.service, worker)

    def say(self, claim, *lines):
        """Append lines to the claimed build's log."""
        with claim.writing() as (session, build):
            append_lines(session, build, lines)

    def finish(self, claim, wheel, channel="release"):
        when, variant = datetime.now(UTC), claim.build.variant
        delivery = Delivery([self._stored(wheel)], b'{"format": 1}', channel, when, variant, {}, None)
        publish(claim, self.service.artifacts, delivery)
        claim.finish(None)

    def _stored(self, wheel):
        blob = self.service.artifacts.add(wheel)
        return Artifact(filename=wheel.name, sha256=blob.sha256, size=blob.size)

    def publish(
        self,
        wheel,
        channel="release",
        fetched_at=None,
        variant="cpu",
        rejection=None,
        needs=None,
        lock=b'{"format": 1}',
        **request,
    ):
        """Run a build that makes this wheel, and return the Build."""
        build_id = self.queue(**{"verify": False} | request)
        claim = self.claim()
        artifact = self._stored(wheel)
        when, needs = fetched_at or datetime.now(UTC), {wheel.name: needs} if needs else {}
        delivery = Delivery([artifact], lock, channel, when, variant, needs, rejection, against=claim.build.against)
        publish(claim, self.service.artifacts, delivery)
        claim.finish(BuildFailedError("test-failed", rejection, "See the log.") if rejection else None)
        return self.build(build_id)


def problem(response, status):
    """Check that the response is a complete problem document with this status, and return it."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json", response.text
    document = response.json()
    assert document["status"] == status
    assert all(document[field] for field in ("title", "detail", "code", "hint"))
    return document


@contextmanager
def listening(site):
    """Serve the site on a real port, and yield its URL."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        config = uvicorn.Config(site.app, log_level="error", proxy_headers=False, timeout_graceful_shutdown=1)
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        port = listener.getsockname()[1]
        thread.start()
        try:
            wait_for(lambda: server.started)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.should_exit = True
            thread.join(10)


def let_files_age():
    """Wait a moment, since retention treats a file that was just written as in use."""
    time.sleep(0.1)
