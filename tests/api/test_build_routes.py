import json

import pytest

from support.service import Site, problem
from support.stack import TOKEN
from wheelyard.core.errors import BuildFailedError

pytestmark = pytest.mark.slow


def test_a_request_gives_a_queued_build_with_every_field(site):
    response = site.admin.post("/api/v1/builds", json={"project": "demo", "branch": "main", "python": "3.10"})
    assert response.status_code == 202
    [build] = response.json()["builds"]
    assert build == site.build(build["id"])
    expected = {"project": "demo", "ref": "main", "python": "3.10", "variant": "cpu", "status": "queued"}
    expected |= {"platform": "linux_x86_64", "wheels": [], "reused": False, "verdict": "unverified", "diagnosis": None}
    assert build.items() >= expected.items()
    assert {"commit", "attempt", "image", "index_url", "differences", "findings"} <= build.keys()
    assert {step["status"] for step in build["steps"]} == {"pending"}


def test_lists_make_a_matrix_without_repeats(site):
    body = {"project": "demo", "ref": "main", "python": ["3.9", "cp312", "3.12"], "gpu": [False]}
    builds = site.admin.post("/api/v1/builds", json=body).json()["builds"]
    assert [(build["python"], build["ref"]) for build in builds] == [("3.9", "main"), ("3.12", "main")]


@pytest.mark.parametrize("python", ["3.10", '["3.12", 3.10]'])
def test_a_python_sent_as_a_number_is_refused_with_a_hint(site, python):
    body = f'{{"project": "demo", "python": {python}}}'
    refusal = problem(
        site.admin.post("/api/v1/builds", content=body, headers={"Content-Type": "application/json"}), 422
    )
    assert '"3.10"' in refusal["hint"]
    assert site.admin.get("/api/v1/builds").json()["builds"] == []


@pytest.mark.parametrize(
    ("fields", "code", "words"),
    [
        ({"project": "dem"}, "unknown-project", "demo"),
        ({"project": "\0\ud800"}, "unknown-project", "demo"),
        ({"python": "3.99"}, "unknown-python", "3.15"),
        ({"python": "3.12.4"}, "unknown-python", "patch level"),
        ({"python": []}, "empty-matrix", "3.15"),
        ({"branch": "--upload-pack=touch x"}, "bad-ref", "git branch"),
        ({"branch": "a", "ref": "b"}, "two-refs", "only one"),
        ({"platform": "amiga"}, "unknown-platform", "linux_x86_64"),
        ({"gpu": "yes"}, "malformed-request", "gpu"),
        ({"brnach": "main"}, "malformed-request", "brnach"),
    ],
)
def test_bad_requests_name_the_cause_and_the_choices(site, fields, code, words):
    body = json.dumps({"project": "demo", "python": "3.12", **fields})
    refusal = problem(
        site.admin.post("/api/v1/builds", content=body, headers={"Content-Type": "application/json"}), 422
    )
    assert refusal["code"] == code
    assert words in refusal["detail"] + refusal["hint"]


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"name": "../x"}, "bad-project-name"),
        ({"source": "ext::sh -c id"}, "bad-source"),
        ({"source": "relative/folder"}, "bad-source"),
        ({"source": "https://me:secret@example.invalid/x.git"}, "credentials-in-source"),
        ({"recipe": "requirs = []"}, "bad-recipe"),
        ({"recipe": "requires = ["}, "bad-toml"),
    ],
)
def test_bad_projects_are_refused(site, fields, code):
    response = site.admin.post("/api/v1/projects", json={"name": "other", "source": "/srv/other", **fields})
    assert problem(response, 422)["code"] == code
    assert "secret" not in response.text
    assert [project["name"] for project in site.admin.get("/api/v1/projects").json()["projects"]] == ["demo"]


def test_a_duplicate_project_name_is_refused(site):
    assert (
        problem(site.admin.post("/api/v1/projects", json={"name": "demo", "source": "/x"}), 409)["code"]
        == "project-exists"
    )


@pytest.mark.parametrize(
    "path", ["builds/7", "builds/99999999999999999999", "builds/7/log", "builds/7/events", "nothing"]
)
def test_an_unknown_build_or_route_gives_a_404_problem(site, path):
    problem(site.admin.get(f"/api/v1/{path}"), 404)


def test_the_list_is_filtered_and_paged(site):
    site.add_project("other")
    ids = [site.queue(python=python) for python in ("3.9", "3.12", "3.12", "3.12")]
    site.queue("other")
    first = site.anonymous.get("/api/v1/builds?project=demo&python=3.12&limit=2").json()
    second = site.anonymous.get(f"/api/v1/builds?project=demo&python=3.12&limit=2&before={first['next_before']}").json()
    assert [build["id"] for build in first["builds"] + second["builds"]] == ids[:0:-1]
    assert second["next_before"] is None


def test_cancel_ends_a_queued_build_and_retry_queues_it_again(site):
    build_id = site.queue()
    problem(site.admin.post(f"/api/v1/builds/{build_id}/retry"), 409)
    assert site.admin.post(f"/api/v1/builds/{build_id}/cancel").json()["status"] == "cancelled"
    assert site.claim() is None
    assert site.admin.post(f"/api/v1/builds/{build_id}/retry").json()["status"] == "queued"
    site.claim().finish(BuildFailedError("build-failed", "It broke.", "Mend it."))
    assert site.build(build_id)["error"]["message"] == "It broke."
    problem(site.admin.post(f"/api/v1/builds/{build_id}/cancel"), 409)


@pytest.mark.parametrize("path", ["projects", "builds", "builds/1/cancel", "builds/1/retry"])
def test_writes_need_the_token(site, path):
    site.queue()
    problem(site.anonymous.post(f"/api/v1/{path}", json={}), 401)
    problem(site.client("wrong").post(f"/api/v1/{path}", json={}), 401)
    assert site.build(1)["status"] == "queued"


def test_reading_on_a_public_address_needs_a_token_unless_reads_are_open(tmp_path):
    exposed = Site(tmp_path, host="0.0.0.0")
    for path in ("/api/v1/builds", "/simple/"):
        problem(exposed.anonymous.get(path), 401)
        assert exposed.anonymous.get(path, auth=("__token__", TOKEN)).status_code == 200
    assert exposed.anonymous.get("/healthz").status_code == 200
    assert Site(tmp_path, host="0.0.0.0", open_reads=True).anonymous.get("/simple/").status_code == 200
