"""The application on a real database, with the test playing the worker."""

from datetime import UTC, datetime

from fastapi.testclient import TestClient

from support.stack import TOKEN
from wheelyard.service.artifacts import Artifact
from wheelyard.service.builds import claims
from wheelyard.service.builds.logs import append_lines
from wheelyard.service.context import open_service
from wheelyard.service.index.publishing import Publication, publish
from wheelyard.service.settings import Settings
from wheelyard.web.app import create_app


class Site:
    def __init__(self, folder, **settings):
        self.folder = folder
        self.service = open_service(Settings(data=folder / "data", admin_token=TOKEN, **settings))
        self.app = create_app(self.service)
        self.anonymous = self.client()
        self.admin = self.client(TOKEN)

    def client(self, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return TestClient(self.app, base_url="http://localhost:8000", headers=headers)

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

    def claim(self, worker="worker-a"):
        return claims.claim_next(self.service, worker)

    def say(self, claim, *lines):
        with claim.writing() as (session, build):
            append_lines(session, build, lines)

    def publish(self, wheel, channel="release", fetched_at=None, **request):
        """Run a build that makes this wheel, and return the Build."""
        build_id = self.queue(**request)
        claim = self.claim()
        blob = self.service.artifacts.add_file(wheel)
        artifact = Artifact(filename=wheel.name, sha256=blob.sha256, size=blob.size)
        publication = Publication([artifact], b'{"format": 1}', channel, fetched_at or datetime.now(UTC))
        publish(claim, self.service.artifacts, publication)
        claim.finish(None)
        return self.build(build_id)


def problem(response, status):
    """Check that this is a whole problem document, and return it."""
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json"), (
        response.text
    )
    document = response.json()
    assert document["status"] == status
    assert all(document[field] for field in ("title", "detail", "code", "hint"))
    return document
