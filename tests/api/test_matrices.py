"""The builds of one request: their routes and commands, and the status `skipped`."""

import json

import pytest

from support.commands import wait_for
from support.projects import make_wheel
from support.service import listening, problem
from support.stack import TOKEN
from wheelyard.core.errors import BuildFailedError, ServiceError, SkippedError
from wheelyard.core.grids import Axes, UsualGrid
from wheelyard.service.builds.grids import take_cell

pytestmark = pytest.mark.slow

SKIP = SkippedError("no-framework-wheel", "torch 2.6 has no such wheel.", "Choose another.")
FAILURE = BuildFailedError("build-failed", "It broke.", "Mend it.")


def end_with(site, *errors):
    for error in errors:
        wait_for(site.claim).finish(error)


def test_the_admins_matrix_fills_what_a_request_leaves_out(site):
    site.add_project("app", recipe='[matrix]\ncuda = [12.9, 13.0]\nagainst = "torch==2.11"', pythons=["3.13"])
    builds = site.admin.post("/api/v1/builds", json={"project": "app"}).json()["builds"]
    assert [(build["python"], build["variant"], build["cuda"], build["against"]) for build in builds] == [
        ("3.13", "cu129-torch2.11", "12.9", ["torch==2.11"]),
        ("3.13", "cu130-torch2.11", "13.0", ["torch==2.11"]),
    ]
    refusal = site.admin.post("/api/v1/builds", json={"project": "app", "cuda": 12.9, "gpu": False})
    assert problem(refusal, 422)["code"] == "cuda-without-gpu"


def test_only_the_failed_builds_of_a_matrix_are_retried(site):
    matrix = site.queue(python=["3.10", "3.11", "3.12", "3.13"])
    assert problem(site.admin.post(f"/api/v1/matrices/{matrix}/retry"), 409)["code"] == "nothing-failed"
    end_with(site, None, FAILURE, SKIP, ServiceError("docker-failed", "It is down.", "Start it."))
    found = site.admin.get(f"/api/v1/matrices/{matrix}").json()
    assert (found["ended"], found["counts"]) == (True, {"succeeded": 1, "failed": 1, "skipped": 1, "errored": 1})
    assert [build["id"] for build in site.admin.post(f"/api/v1/matrices/{matrix}/retry").json()["builds"]] == [2, 4]
    found = site.admin.get(f"/api/v1/matrices/{matrix}").json()
    assert (found["ended"], found["counts"]) == (False, {"succeeded": 1, "queued": 2, "skipped": 1})

    site.add_project("other")
    stranger = site.client(site.token("other", "build", project="other"))
    problem(stranger.post(f"/api/v1/matrices/{matrix}/retry"), 403)
    for unknown in (2, 0, 2**70):
        problem(site.admin.get(f"/api/v1/matrices/{unknown}"), 404)


def test_a_lone_build_is_a_matrix_of_one(site):
    found = site.admin.get(f"/api/v1/matrices/{site.queue()}").json()
    assert (found["ended"], found["counts"]) == (False, {"queued": 1})


def test_a_skipped_build_is_counted_listed_and_no_failure(site):
    site.queue(python=["3.12", "3.13"])
    end_with(site, None, SKIP)
    [skipped] = site.admin.get("/api/v1/builds?status=skipped").json()["builds"]
    assert (skipped["error"]["code"], skipped["diagnosis"]) == ("no-framework-wheel", None)
    assert "wheels: passing" in site.admin.get("/api/v1/projects/demo/badge.svg").text
    assert 'wheelyard_builds{project="demo",status="skipped"} 1' in site.admin.get("/metrics").text


@pytest.mark.parametrize(("agent", "status"), [("wheelyard/0.1.0", "cancelled"), ("curl/8", "skipped")])
def test_the_released_client_is_told_a_status_that_it_knows(site, agent, status):
    build_id = site.queue()
    end_with(site, SKIP)
    events = site.admin.get(f"/api/v1/builds/{build_id}/events", headers={"User-Agent": agent}).text
    ended = json.loads(events.rpartition("data: ")[2])
    assert (ended["status"], ended["error"]["message"]) == (status, SKIP.message)


@pytest.mark.parametrize(("second", "code", "totals"), [(None, 0, "1 succeeded, 1 skipped"), (SKIP, 1, "2 skipped")])
def test_submit_fails_only_if_every_build_is_skipped(site, wheelyard, second, code, totals):
    flags = ("--cpu", "--cuda=13", "--against=torch==2.6", "--wait")
    with listening(site) as url, wheelyard.start("submit", "demo", *flags, url=url, token=TOKEN) as process:
        end_with(site, SKIP, second)
        stdout, log = process.communicate()
    assert process.returncode == code, log
    assert "1  Python 3.12, torch 2.6             skipped [no-framework-wheel]\n2  Python 3.12, CUDA 13.0, " in stdout
    assert SKIP.message in stdout
    assert stdout.endswith(f"2 builds: {totals}\n")


def test_submit_waits_for_the_builds_that_the_source_adds_and_the_failed_are_retried(site, wheelyard):
    with listening(site) as url:
        with wheelyard.start("submit", "demo", "--wait", "--json", url=url, token=TOKEN) as process:
            take_cell(claim := wait_for(site.claim), UsualGrid(Axes.parse(python="3.10,3.11")))
            claim.finish(None)
            end_with(site, FAILURE)
            builds = json.loads(process.communicate()[0])["builds"]
        shown = wheelyard.run("matrix", "show", 1, url=url, token=TOKEN)
        retried = wheelyard.run("matrix", "retry", 1, "--json", url=url, token=TOKEN)
    assert process.returncode == 1
    assert [(build["python"], build["status"]) for build in builds] == [("3.10", "succeeded"), ("3.11", "failed")]
    assert shown.stdout.endswith("1 failed\nTo retry only those that failed: wheelyard matrix retry 1\n")
    assert (retried.code, retried.build["id"], retried.build["status"]) == (0, 2, "queued")


def test_submit_keeps_both_wheels_when_two_variants_share_a_file_name(site, wheelyard, tmp_path):
    wheels = [make_wheel(tmp_path / name, "demo", "1.0", code=name) for name in ("cpu", "gpu")]
    flags = ("--cpu", "--gpu", "--out=out")
    with listening(site) as url, wheelyard.start("submit", "demo", *flags, url=url, token=TOKEN) as process:
        for wheel in wheels:
            site.finish(wait_for(site.claim), wheel)
        log = process.communicate()[1]
    assert process.returncode == 0, log
    for wheel, folder in zip(wheels, ("out", "out/cu129"), strict=True):
        assert (tmp_path / folder / wheel.name).read_bytes() == wheel.read_bytes()
