import json
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlmodel import update

from support.forges import FORGE_TOKEN, SETTINGS, deliver, pull_event, send_statuses
from support.projects import make_wheel
from support.service import Site, problem
from wheelyard.core.errors import BuildFailedError, CancelledError, InputError
from wheelyard.service.database.tables import PullRow, now
from wheelyard.service.forges.pull_events import read_pull_event
from wheelyard.service.forges.repositories import Forge, forge_root
from wheelyard.service.pulls.expiry import empty_closed_indexes

pytestmark = pytest.mark.slow

A, B = "a" * 40, "b" * 40
PULL = "/api/v1/projects/demo/pulls/7"
FORGES = ["github", pytest.param("gitea", marks=pytest.mark.long), "gitlab"]


@pytest.fixture
def site(site):
    changed = site.admin.patch(
        "/api/v1/projects/demo", json=SETTINGS | {"source": "https://git.example.test/team/demo"}
    )
    assert changed.json()["has_forge_token"]
    assert FORGE_TOKEN not in changed.text
    return site


def tell(site, *event, forge="github", **options):
    """Deliver an event, and return the commits that it queued."""
    return [build["commit"] for build in deliver(site, forge, pull_event(forge, *event, **options)).json()["builds"]]


def told(site):
    return [(each.url.path[-40:], json.loads(each.content)["state"]) for each in send_statuses(site)]


@pytest.mark.parametrize("forge", FORGES)
def test_a_newer_push_cancels_the_older_builds_and_late_events_change_nothing(site, forge):
    pending, cancelled = ("running", "canceled") if forge == "gitlab" else ("pending", "error")
    site.admin.patch("/api/v1/projects/demo", json={"pythons": ["3.11", "3.12"]})
    assert tell(site, "opened", A, 0, forge=forge) == [A, A]
    assert told(site) == [(A, pending)]
    running = site.claim()
    assert tell(site, "synchronize", B, 5, forge=forge) == [B, B]
    assert (site.build(1)["cancel_requested"], site.build(2)["status"]) == (True, "cancelled")
    running.finish(CancelledError())
    for late in (("opened", A, 0), ("synchronize", A, 5), ("synchronize", B, 5), ("closed", A, 4)):
        assert tell(site, *late, forge=forge) == []
    assert told(site) == [(A, cancelled), (B, pending)]
    site.claim().finish(None)
    assert told(site) == []
    site.claim().finish(None)
    assert told(site) == [(B, "success")]
    assert tell(site, "synchronize", A, 6, forge=forge) == [A, A]


def test_a_failure_gives_its_cause_and_a_forge_that_is_down_loses_nothing(site):
    tell(site, "opened", A, 0)
    site.claim().finish(BuildFailedError("build-failed", "It broke \N{FIRE}\nbadly. " + "x" * 200, "Mend it."))
    send_statuses(site, 403)
    assert "may set commit statuses in team/demo" in site.browser().get("/projects/demo/pulls/7").text
    assert site.admin.post("/api/v1/builds/1/retry-calls").status_code == 202
    [request] = send_statuses(site)
    status = json.loads(request.content)
    assert (status["state"], status["target_url"]) == ("failure", "http://127.0.0.1:8000/builds/1")
    assert status["description"].startswith("Python 3.12 linux_x86_64 cpu: It broke ? badly.")
    assert len(status["description"]) == 140
    assert "no builds" in site.admin.get("/api/v1/projects/demo/badge.svg").text
    site.admin.post("/api/v1/builds/1/retry")
    assert told(site) == [(A, "pending")]


@pytest.mark.parametrize("forge", FORGES)
def test_each_commit_of_a_fork_waits_for_approval(site, forge):
    assert tell(site, "opened", A, 0, forge=forge, fork=True) == []
    assert told(site) == [(A, "pending")]
    assert site.claim() is None
    assert problem(site.admin.post(f"{PULL}/approve", json={"commit": A[:12]}), 422)["code"] == "bad-commit"
    for _ in range(2):
        [build] = site.admin.post(f"{PULL}/approve", json={"commit": A}).json()["builds"]
        assert (build["id"], build["from_fork"], build["pull_request"]) == (1, True, 7)
    assert tell(site, "synchronize", B, 1, forge=forge, fork=True) == []
    assert problem(site.admin.post(f"{PULL}/approve", json={"commit": A}), 409)["code"] == "pull-moved-on"
    [listed] = site.admin.get("/api/v1/projects/demo/pulls").json()["pull_requests"]
    assert (listed["state"], listed["approved_by"], listed["author"]) == ("waiting", None, "contributor")
    assert site.claim() is None


def test_a_pull_request_with_no_branch_counts_as_a_forks(site):
    assert tell(site, "opened", A, 0, forge="gitea", branch="refs/pull/7/head") == []


def test_an_index_goes_some_time_after_closing_and_returns_on_reopening(site, tmp_path):
    def build():
        site.finish(site.claim(), make_wheel(tmp_path, "demo", "1.0"), channel="pull/demo/7")

    def after(days):
        with site.service.db.writing() as session:
            if expires_at := session.get_one(PullRow, 1).index_expires_at:
                session.exec(update(PullRow).values(index_expires_at=expires_at - timedelta(days=days)))
                assert expires_at > now()
        empty_closed_indexes(site.service)
        return "demo" in site.admin.get("/index/pull/demo~7/cpu/simple/").text

    tell(site, "opened", A, 0)
    build()
    assert site.admin.get(PULL).json()["index_urls"] == ["http://localhost:8000/index/pull/demo~7/cpu/simple/"]
    assert site.admin.get("/api/v1/wheels").json()["wheels"] == []
    tell(site, "closed", A, 1)
    assert tell(site, "synchronize", A, 1) == []
    assert after(6)
    assert not after(2)
    assert tell(site, "reopened", A, 2) == [A]
    build()
    assert after(100)


def test_other_repositories_and_projects_that_did_not_ask_are_ignored(site):
    assert tell(site, "opened", A, 0, repository="team/other") == []
    assert problem(deliver(site, "github", {"pull_request": []}), 422)["code"] == "bad-webhook"
    moved = {"source": "https://other.example.test/team/demo", "pull_requests": False}
    assert not site.admin.patch("/api/v1/projects/demo", json=moved).json()["has_forge_token"]
    assert "`pull_requests`" in deliver(site, "github", pull_event("github", "opened", A, 0)).json()["ignored"]
    refused = site.admin.patch("/api/v1/projects/demo", json={"source": "pypi:demo==1", "pull_requests": True})
    assert problem(refused, 422)["code"] == "no-forge"


@pytest.mark.parametrize(
    ("source", "listed", "root"),
    [
        ("git+https://h.test:3000/git/Team/demo.git/", ["http://h.test/"], "https://h.test:3000/git"),
        ("git@h.test:team/demo.git", ["https://other.test/", "http://h.test:3000/git/"], "http://h.test:3000/git"),
        ("ssh://git@h.test:2222/team/demo", ["https://other.test/"], "https://h.test"),
        ("https://h.test/my-team/demo", [], None),
        ("https://team/demo", [], None),
    ],
)
def test_the_token_goes_only_to_the_sources_host(source, listed, root):
    assert forge_root(source, "team/demo", listed) == root


@pytest.mark.parametrize(
    ("listed", "root"),
    [
        ("", "https://git.example.test"),
        ("https://a.test, http://git.example.test:3000", "http://git.example.test:3000"),
    ],
)
def test_with_an_ssh_source_only_the_settings_choose_the_scheme_and_port(tmp_path, listed, root):
    site = Site(tmp_path, forge_urls=listed)
    site.add_project("demo", "git@git.example.test:team/demo.git", **SETTINGS)
    event = pull_event("gitea", "opened", A, 0)
    event["repository"]["html_url"] = "http://git.example.test:8080/pages/team/demo"
    deliver(site, "gitea", event)
    assert [str(each.url) for each in send_statuses(site, 404)] == [f"{root}/api/v1/repos/team/demo/statuses/{A}"]
    assert f"not at {root}, set WHEELYARD_FORGE_URLS" in site.build(1)["calls"][0]["error"]


@pytest.mark.parametrize("repository", ["3000/team/demo", "/h.test:3000/team/demo"])
def test_a_repositorys_name_cannot_change_the_sources_scheme_or_port(repository):
    assert forge_root("https://h.test:3000/team/demo", repository, []) is None


_JSON = st.recursive(st.none() | st.integers() | st.text(), lambda inner: st.lists(inner, max_size=2), max_leaves=3)


@given(st.sampled_from(Forge), st.integers(0, 20), _JSON)
def test_any_field_of_an_event_may_hold_anything(forge, position, value):
    payload = pull_event(forge, "opened", A, 0)
    pull = payload.get("pull_request") or payload["object_attributes"]
    pull[list(pull)[position % len(pull)]] = value
    try:
        event = read_pull_event(forge, payload)
    except InputError:
        return
    assert (event.title + event.branch + event.url).isprintable()
    assert event.commit in (A, "")


def test_a_pull_requests_build_cannot_be_copied_out_of_it(site):
    tell(site, "opened", A, 0)
    site.claim().finish(None)
    browser = site.browser()
    assert "part of pull request 7" in browser.post("/builds/1/refresh", data={"csrf": browser.csrf}).text
    assert site.claim() is None
