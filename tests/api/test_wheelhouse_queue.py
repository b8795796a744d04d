"""Asking for wheelhouses, and the order of their builds."""

import pytest

from support.projects import make_wheel
from support.service import Site, problem
from support.wheelhouse_worker import ask_for, build, plan, publish_package, states, to_build, wheelhouse
from wheelyard.core.errors import CancelledError
from wheelyard.core.limits import LARGEST_WHEELHOUSE_BODY, MOST_ROUNDS
from wheelyard.service.builds.claims import release_builds_of
from wheelyard.service.wheelhouses import plans

pytestmark = pytest.mark.slow

ROUTE = "/api/v1/wheelhouses"


def test_a_build_is_queued_only_when_its_tools_are_ready_and_is_given_their_wheels(site):
    ask_for(site)
    assert wheelhouse(site)["status"] == "queued"
    plan(site, to_build("extension", "library"), to_build("library"))
    library = site.claim()
    assert (states(site), site.claim("worker-b")) == ({"extension": "waiting", "library": "building"}, None)
    build(site, "library", library)
    extension = site.claim()
    assert [each.wheel and each.wheel.filename for each in plans.read_job(extension)] == [
        None,
        "library-1.0-py3-none-any.whl",
    ]
    build(site, "extension", extension)
    assert wheelhouse(site)["status"] == "running"
    plan(site)
    assert (wheelhouse(site)["status"], wheelhouse(site)["tasks"], site.claim()) == ("succeeded", [1, 4], None)
    assert "secret" not in site.admin.get(f"{ROUTE}/1").text


@pytest.mark.parametrize("how", ["fails", "is cancelled"])
def test_a_package_that_is_not_built_holds_back_only_its_dependents(site, how):
    ask_for(site)
    plan(site, to_build("user", "tool"), to_build("tool"), to_build("other"))
    if how == "fails":
        build(site, "tool", fails=True)
    else:
        site.admin.post("/api/v1/builds/2/cancel")
    assert states(site) == {"user": "held", "tool": "failed", "other": "queued"}
    assert problem(site.admin.post("/api/v1/builds/2/retry"), 409)["code"] == "part-of-wheelhouse"
    build(site, "other")
    assert site.claim().build.task == "wheelhouse"


def test_a_worker_that_dies_loses_nothing_before_or_after_publishing(site):
    ask_for(site)
    plans.store_plan(site.claim(), [to_build("stale")], {"stale": []}, {})
    release_builds_of(site.service, "worker-a")
    plan(site, to_build("extension", "library"), to_build("library"))
    site.claim()
    release_builds_of(site.service, "worker-a")
    publish_package(site, site.claim())
    release_builds_of(site.service, "worker-a")
    assert (states(site), site.build(2)["attempt"]) == ({"extension": "queued", "library": "ready"}, 2)


def test_two_wheelhouses_share_a_build_which_outlives_the_one_that_asked_first(site):
    for _ in range(2):
        ask_for(site)
    plan(site, to_build("shared"), to_build("own"))
    plan(site, to_build("shared"))
    assert site.admin.post(f"{ROUTE}/1/cancel").json()["status"] == "cancelled"
    assert site.admin.delete(f"{ROUTE}/1").is_success
    assert [site.build(number)["status"] for number in (3, 4)] == ["queued", "cancelled"]
    build(site, "shared")
    assert (states(site, 2), site.build(3)["wheelhouse"]) == ({"shared": "ready"}, 2)


def test_a_build_that_ends_while_another_wheelhouse_is_planned_is_not_repeated(site):
    ask_for(site)
    plan(site, to_build("shared"))
    running = site.claim()
    ask_for(site)
    planning = site.claim("worker-b")
    build(site, "shared", running)
    plan(site, to_build("user", "shared"), to_build("shared"), claim=planning)
    assert states(site, 2) == {"user": "queued", "shared": "ready"}


def test_the_planner_of_a_cancelled_wheelhouse_cannot_change_it_once_it_is_asked_for_again(site):
    ask_for(site)
    old = site.claim()
    problem(site.admin.post(f"{ROUTE}/1/retry"), 409)
    problem(site.admin.delete(f"{ROUTE}/1"), 409)
    site.admin.post(f"{ROUTE}/1/cancel")
    assert (old.cancel_requested(), site.admin.post(f"{ROUTE}/1/retry").json()["id"]) == (True, 1)
    with pytest.raises(CancelledError):
        plan(site, to_build("late"), claim=old)
    old.finish(CancelledError())
    assert (wheelhouse(site)["status"], wheelhouse(site)["error"], states(site)) == ("queued", None, {})


def test_a_plan_that_never_settles_is_given_up(site):
    ask_for(site)
    for number in range(MOST_ROUNDS):
        plan(site, to_build(f"p{number}"))
        if claim := site.claim():
            build(site, f"p{number}", claim)
    assert wheelhouse(site)["error"]["code"] == "requirements-unsettled"


def test_its_builds_and_wheels_belong_to_no_project_that_users_see(site, tmp_path):
    ask_for(site)
    plan(site, to_build("library"))
    made = site.build(build(site, "library"))
    assert site.admin.get(made["wheels"][0]["url"]).is_success
    for path in ("/api/v1/projects", "/api/v1/overview", "/api/v1/builds", "/api/v1/wheels", "/simple/", "/projects"):
        assert not any(word in site.admin.get(path).text for word in ("library", made["project"])), path
    problem(site.admin.patch(f"/api/v1/projects/{made['project']}", json={}), 404)
    refusal = problem(site.admin.post("/api/v1/builds", json={"project": made["project"]}), 422)
    assert refusal["detail"].endswith("Projects: demo.")
    for path in ("builds/2/fix", "builds/2/keep-added", "wheels/1/yank"):
        assert problem(site.admin.post(f"/api/v1/{path}"), 409)["code"] == "part-of-wheelhouse"
    plan(site)
    assert site.publish(make_wheel(tmp_path, "library", "2.0"))["status"] == "succeeded"


def test_a_form_gives_the_same_request_as_json(site):
    files = {"base.txt": "library\n"}
    ask_for(site, "-r base.txt", file="app.txt", files=files, python="3.13", from_source="B,a")
    uploads = [("requirements", ("app.txt", "-r base.txt\r\n".encode("utf-16"))), ("files", *files.items())]
    site.admin.post(ROUTE, files=uploads, data={"python": "3.13", "from_source": ["b", "a"], "platform": ""})
    second, first = site.admin.get(ROUTE).json()["wheelhouses"]
    assert first | {"id": 2, "created_at": second["created_at"]} == second
    assert (second["file"], second["from_source"]) == ("app.txt", ["a", "b"])
    page = site.admin.get(f"{ROUTE}?limit=1").json()
    assert site.admin.get(f"{ROUTE}?before={page['next_before']}").json()["wheelhouses"] == [first]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"requirements": "-r more.txt", "files": {"more.txt": "a\nb ==== 1"}}, ["more.txt", "2"]),
        ({"requirements": "-r absent.txt"}, ["absent.txt"]),
        ({"requirements": "a @ https://me:hunter2@example.test/a-1.0.tar.gz"}, ["example.test", "allowed host"]),
        ({"requirements": "a @ file:///srv/a-1.0.tar.gz"}, ["local path"]),
        ({"requirements": "a", "python": 3.10}, ["3.1"]),
        ({"requirements": "a", "from_source": "a==1"}, ["a==1"]),
        ({"requirements": "a", "pyhton": "3.12"}, ["pyhton"]),
        ({}, ["requirements: Field required"]),
    ],
)
def test_a_request_that_cannot_be_used_is_refused_at_once(site, fields, words):
    refusal = problem(site.admin.post(ROUTE, json=fields), 422)
    assert [word for word in words if word not in refusal["detail"]] == []
    assert "hunter2" not in str(refusal)
    assert site.admin.get(ROUTE).json()["wheelhouses"] == []


def test_a_body_may_be_larger_than_other_requests_up_to_its_own_limit(site):
    ask_for(site, "a\n" + f"# {'x' * 1000}\n" * 1500)
    problem(site.admin.post(ROUTE, content=b" " * (LARGEST_WHEELHOUSE_BODY + 1)), 413)
    assert "not valid JSON" in problem(site.admin.post(ROUTE, content=b"numpy"), 422)["detail"]


def test_a_repeated_request_makes_one_wheelhouse(site):
    def send(text):
        return site.admin.post(ROUTE, json={"requirements": text}, headers={"Idempotency-Key": "one"})

    assert send("a").json() == send("a").json()
    assert problem(send("b"), 422)["code"] == "idempotency-key-reused"


def test_the_setting_lets_build_tokens_ask_unless_they_are_limited_to_projects(tmp_path):
    site = Site(tmp_path, wheelhouse_role="build")
    site.add_project()
    tokens = (site.token("a", "build"), site.token("b", "admin", project="demo"), site.token("c", "read"))
    assert [site.client(each).post(ROUTE, json={"requirements": "a"}).status_code for each in tokens] == [202, 403, 403]
