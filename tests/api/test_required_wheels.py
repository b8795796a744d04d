import json

import pytest

from support.projects import commit, make_wheel, scripted_project
from support.scripted_worker import ScriptedWorker
from support.service import Site, let_files_age, problem
from wheelyard.service.maintenance.retention import collect_wheels
from wheelyard.workers.daemon.attempt import Attempt

pytestmark = pytest.mark.slow


@pytest.fixture
def yard(tmp_path, server):
    """The project `demo` requires `lib`, which the project `library` owns and a stranger has upstream."""
    server.add_wheel("lib", "99.0")
    site = Site(tmp_path, keep_wheels="1")
    commit(app := scripted_project(tmp_path / "app", requires=["lib"]))
    site.add_project(source=app, recipe='own-wheels = "release"', verify="none")
    site.add_project("library")
    site.worker, site.app_folder = ScriptedWorker(site, server.index), app
    site.publish(make_wheel(tmp_path, "lib", "2.0"), "branch/dev", project="library")
    return site


def attempt(yard, claim=None):
    claim = claim or yard.claim()
    Attempt(claim, yard.worker.pipeline.resources).run()
    return yard.build(claim.build.id)


def locked(yard, build):
    assert build["status"] == "succeeded", build["error"]
    lock = yard.admin.get(build["wheels"][0]["lock_url"]).json()
    assert "own-wheels" not in json.dumps(lock)
    [pin] = lock["inputs"]["requirements"]
    return pin


def set_recipe(yard, recipe):
    assert yard.admin.patch("/api/v1/projects/demo", json={"recipe": recipe}).is_success


def test_an_owned_name_comes_from_its_channel_or_fails_with_what_to_build(yard, server, tmp_path):
    yard.publish(make_wheel(tmp_path, "lib", "1.0", tag="cp311-cp311-manylinux_2_28_x86_64"), project="library")
    yard.queue()
    error = attempt(yard)["error"]
    assert "channel release, which has no wheel for Python 3.12" in error["message"]
    assert "Build a release of the project 'library' for Python 3.12" in error["message"] + error["hint"]

    [wheel] = yard.publish(make_wheel(tmp_path, "lib", "1.0"), project="library")["wheels"]
    yard.queue()
    assert locked(yard, attempt(yard)).items() >= {"sha256": wheel["sha256"], "built_here": True}.items()
    set_recipe(yard, 'own-wheels = { Lib = "dev" }')
    yard.worker.pipeline.sandbox.content = lambda _: "other bytes, so that its lock has another URL"
    yard.queue()
    assert locked(yard, attempt(yard))["version"] == "2.0"
    assert not server.requests


def test_only_an_admin_of_the_whole_service_can_ask_for_own_wheels(yard):
    limited = yard.client(yard.token("theirs", "admin", project="demo"))
    problem(limited.patch("/api/v1/projects/demo", json={"recipe": 'own-wheels = "dev"'}), 403)
    set_recipe(yard, None)
    commit(scripted_project(yard.app_folder, requires=["lib"], recipe='own-wheels = "dev"'))
    yard.queue()
    build = attempt(yard)
    assert locked(yard, build)["version"] == "99.0"
    assert "not-honoured" in [finding["code"] for finding in build["findings"]]


def test_retention_keeps_a_replaced_wheel_that_a_lock_needs(yard, tmp_path):
    set_recipe(yard, 'own-wheels = "dev"')
    yard.queue()
    pin = locked(yard, attempt(yard))
    yard.publish(make_wheel(tmp_path, "lib", "3.0"), "branch/dev", project="library")
    for mark in list(yard.service.artifacts.storage.entries("downloads-used")):
        yard.service.artifacts.storage.delete(mark.key)
    let_files_age()
    assert any("lib-2.0" in str(removal) for removal in collect_wheels(yard.service, dry_run=False))
    assert pin["sha256"] in yard.service.artifacts


def test_a_build_waits_for_the_build_that_it_requires(yard, tmp_path):
    ours = yard.queue()
    claim = yard.claim()
    yard.queue("library", ref="refs/heads/dev", priority=-1)
    theirs = yard.queue("library", ref="v1", verify=False)
    assert attempt(yard, claim)["status"] == "queued"
    running = yard.claim()
    assert running.build.id == theirs
    assert yard.build(ours)["waiting_reason"] == f"Build {theirs} is building a wheel that it needs."
    yard.finish(running, make_wheel(tmp_path, "lib", "1.0"))
    assert locked(yard, attempt(yard))["version"] == "1.0"


def test_a_cross_build_waits_for_the_native_build_of_its_requirement(yard):
    yard.queue(platform="linux_aarch64")
    claim = yard.claim()
    yard.queue("library", ref="v1")
    assert attempt(yard, claim)["status"] == "queued"


@pytest.mark.parametrize(
    "other", [{"python": "3.11"}, {"ref": "refs/heads/dev"}, {"priority": -1}, {"gpu": True}, {"platform": "arm64"}]
)
def test_a_build_does_not_wait_for_one_that_cannot_help(yard, tmp_path, other):
    yard.publish(make_wheel(tmp_path, "lib", "1.0"), project="library")
    yard.queue()
    claim = yard.claim()
    yard.queue("library", **{"ref": "v2"} | other)
    assert locked(yard, attempt(yard, claim))["version"] == "1.0"


def test_builds_that_require_each_other_do_not_wait_for_ever(yard, tmp_path):
    yard.publish(make_wheel(tmp_path, "lib", "1.0"), project="library")
    ours = yard.queue()
    claim = yard.claim()
    yard.queue("library", ref="v2")
    theirs = yard.claim("worker-b")
    with theirs.writing() as (_, build):
        build.waits_for = ours
    theirs.hand_back("It requires demo")
    assert locked(yard, attempt(yard, claim))["version"] == "1.0"
