from datetime import timedelta

import pytest
from prometheus_client.parser import text_string_to_metric_families

from support.projects import make_wheel
from support.service import problem
from wheelyard.service.builds import claims
from wheelyard.service.builds.claims import Claim
from wheelyard.service.database.tables import BuildRow, now

pytestmark = pytest.mark.slow

PYTHONS = ["3.9", "3.10", "3.11", "3.12"]


def order_on_one_slot(site):
    taken = []
    while claim := site.claim():
        taken.append(claim.project.name)
        claim.finish(None)
    return taken


def test_builds_run_by_priority_and_then_projects_take_turns(site):
    for name in ("small", "urgent", "idle"):
        site.add_project(name)
    site.queue("idle", priority=-1)
    site.queue(python=PYTHONS)
    second = site.queue("small", PYTHONS[:2])
    site.queue("urgent", PYTHONS[:2], priority=5)
    site.report()
    assert site.build(second)["waiting_reason"] == "3 builds are ahead of it in the queue."
    assert order_on_one_slot(site) == ["urgent", "urgent", "demo", "small", "demo", "small", "demo", "demo", "idle"]


def test_a_free_slot_goes_to_the_project_with_the_fewest_running(site):
    site.add_project("small")
    site.queue(python=PYTHONS)
    site.claim("a"), site.claim("b")
    site.queue("small", PYTHONS)
    assert [site.claim(name).project.name for name in "cde"] == ["small", "small", "demo"]


def test_only_an_admin_raises_a_priority(site):
    builder, body = site.client(site.token("ci", "build")), {"project": "demo", "python": "3.12"}
    problem(builder.post("/api/v1/builds", json=body | {"priority": 1}), 403)
    assert builder.post("/api/v1/builds", json=body | {"priority": -1}).json()["builds"][0]["priority"] == -1


@pytest.mark.parametrize(
    ("recipe", "offer", "said"),
    [
        ("needs.cores = 16", {"slot_cores": 16}, "16 cores"),
        ("memory-per-job = '32GiB'", {"slot_memory": 32 << 30}, "32.0 GiB of memory"),
        ("needs.disk = '100GiB'", {"disk_free": 100 << 30}, "100.0 GiB of free disk"),
        ("needs.gpu = true", {"gpu": True}, "a GPU"),
        ("image = 'own'", {"sandbox": "docker"}, "Docker"),
    ],
)
def test_a_build_waits_for_a_worker_that_can_run_it_and_holds_up_no_other(site, recipe, offer, said):
    site.add_project("big", recipe=recipe)
    big, small = site.queue("big"), site.queue()
    assert site.claim(sandbox="bubblewrap", slots=2).build.id == small
    assert site.claim(sandbox="bubblewrap", slots=2) is None
    assert site.build(big)["waiting_reason"] == f"It needs {said}, which no running worker has."
    assert site.claim("large", **offer).build.id == big


def test_changing_the_recipe_updates_the_needs_of_queued_builds(site):
    site.add_project("big", recipe="needs.cores = 64")
    site.queue("big")
    assert site.claim() is None
    site.admin.patch("/api/v1/projects/big", json={"recipe": ""})
    assert site.claim().project.name == "big"


def test_a_gpu_build_is_left_to_a_gpu_worker_only_while_one_is_free(site):
    first, second = site.queue(gpu=True), site.queue(gpu=True)
    site.report("with-gpu", gpu=True)
    assert site.claim("plain") is None
    assert site.claim("with-gpu", gpu=True).build.id == first
    assert site.claim("plain").build.id == second


def test_a_draining_or_troubled_worker_takes_nothing(site):
    build_id = site.queue()
    assert site.claim(trouble="The disk is full.") is None
    assert site.build(build_id)["waiting_reason"].endswith("The disk is full.")
    assert site.admin.post("/api/v1/workers/worker-a/drain").json()["draining"] is True
    assert site.claim() is None
    assert "draining" in site.build(build_id)["waiting_reason"]
    assert "worker-a" in problem(site.admin.post("/api/v1/workers/worker-b/drain"), 404)["detail"]
    site.admin.post("/api/v1/workers/worker-a/resume")
    assert site.claim().build.id == build_id


def test_a_build_succeeds_if_its_worker_dies_just_after_publishing(site, tmp_path, monkeypatch):
    monkeypatch.setattr(Claim, "finish", lambda *_: None)
    build_id = site.publish(make_wheel(tmp_path, "demo", "1.0"))["id"]
    with site.service.db.writing() as session:
        session.get_one(BuildRow, build_id).lease_expires_at = now() - timedelta(seconds=1)
    assert claims.expire_leases(site.service) == 1
    build = site.build(build_id)
    assert build["status"] == "succeeded"
    assert build["attempt"] == 1
    assert len(build["wheels"]) == 1
    assert site.claim() is None


def test_the_metrics_parse_and_follow_the_database(site, tmp_path):
    size = site.publish(make_wheel(tmp_path, "demo", "1.0"))["wheels"][0]["size"]
    site.queue(python=PYTHONS)
    site.claim('odd "name"\n')
    families = text_string_to_metric_families(site.anonymous.get("/metrics").text)
    values = {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}
    assert [values["wheelyard_builds", "demo", status] for status in ("queued", "running", "succeeded")] == [3, 1, 1]
    assert values["wheelyard_wheel_bytes",] == size
    assert values["wheelyard_worker_running_builds", 'odd "name"\n'] == 1
