import json

import pytest
from sqlmodel import select

from support.commands import wait_for
from support.service import Site
from wheelyard.core.errors import BuildFailedError
from wheelyard.service.builds.address import record_port
from wheelyard.service.database.tables import CallRow


@pytest.mark.slow
def test_a_start_with_a_waiting_build_logs_no_warning_and_links_to_its_own_port(stack, server, tmp_path):
    before = Site(tmp_path, database_url=None)
    before.add_project(source=tmp_path / "missing")
    notified = {"notify_url": f"{server.url}/hook", "notify_secret": "s" * 16}
    before.admin.patch("/api/v1/projects/demo", json=notified).raise_for_status()
    before.queue()
    stack.start(log_format="json")
    [(_, body)] = wait_for(lambda: server.posts, lambda: stack.output)
    assert json.loads(body)["url"] == f"{stack.url}/builds/1"
    assert {json.loads(line)["level"] for line in stack.output.splitlines() if line.startswith("{")} == {"info"}


def test_a_worker_of_its_own_links_to_the_port_that_the_api_recorded(site):
    site.admin.patch("/api/v1/projects/demo", json={"notify_url": "http://127.0.0.1:9/", "notify_secret": "s" * 16})
    with site.service.db.writing() as session:
        record_port(session, site.service.settings.model_copy(update={"port": 9000}))
    site.queue()
    site.claim().finish(BuildFailedError("build-failed", "It broke.", "Mend it."))
    with site.service.db.reading() as session:
        assert (
            json.loads(session.exec(select(CallRow)).one().payload["body"])["url"] == "http://127.0.0.1:9000/builds/1"
        )
