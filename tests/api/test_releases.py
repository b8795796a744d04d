from datetime import timedelta

import pytest
from sqlalchemy.exc import OperationalError
from sqlmodel import update

from support.releases import COMMIT, FAILED, ask, deliver, end, listed, release, sdist_file, set_project, start
from support.service import Site, let_files_age, problem
from wheelyard.core.errors import SkippedError
from wheelyard.core.limits import RELEASE_DAYS
from wheelyard.core.targets import Target
from wheelyard.service.builds.claims import release_builds_of
from wheelyard.service.catalogue.own_wheels import listed_wheels
from wheelyard.service.database.tables import ReleaseRow, now
from wheelyard.service.maintenance.retention import collect_wheels
from wheelyard.service.releases import settling

pytestmark = pytest.mark.slow

WHEELS = ["demo-1.0-py311-none-any.whl", "demo-1.0-py312-none-any.whl"]
SKIPPED = SkippedError("no-framework-wheel", "There is none.", "Leave it out.")
MOVED = "b" * 40


def approve(site, release_id=1):
    return site.admin.post(f"/api/v1/releases/{release_id}/approve")


def state(site, release_id=1):
    found = release(site, release_id)
    return found["status"], found["reason"]


def test_by_default_each_build_publishes_by_itself(site):
    ask(site)
    end(site, None, FAILED)
    assert (listed(site), site.build(1)["release"]) == (WHEELS[:1], None)
    assert problem(approve(site), 404)["code"] == "unknown-release"


def test_a_failing_cell_publishes_nothing_and_its_retry_publishes_everything(site):
    set_project(site, releases="whole")
    ask(site)
    end(site, None, sdist=sdist_file())
    assert state(site) == ("building", None)
    end(site, FAILED)
    assert state(site) == ("incomplete", "Build 2 did not pass.")

    held, browser = site.build(1)["wheels"][0], site.browser()
    assert (held["held"], site.admin.get(held["url"]).status_code) == (True, 200)
    assert (listed(site), site.admin.get("/api/v1/wheels").json()["wheels"]) == ([], [])
    assert all("demo" not in browser.get(path).text for path in ("/simple/", "/artifacts", "/artifacts?q=1.0", "/fit"))
    assert browser.get("/artifacts/demo").status_code == browser.get(f"/wheels/{held['id']}").status_code == 404
    fit = site.admin.post("/api/v1/wheels/fit", json={"distribution": "demo", "python": "3.11", "system": "Debian 12"})
    assert WHEELS[0] not in fit.text
    with site.service.db.reading() as session:
        assert listed_wheels(session, "demo", "release", Target("3.11")) == []
    assert problem(approve(site), 409)["detail"] == "Release 1 is incomplete. Build 2 did not pass."

    site.admin.post("/api/v1/matrices/1/retry")
    assert state(site) == ("building", None)
    deliver(site, claim := start(site), sdist=sdist_file())
    assert listed(site) == []
    claim.finish(None)
    assert listed(site) == [*WHEELS, "demo-1.0.tar.gz"]
    assert (site.build(1)["release"]["status"], site.build(1)["wheels"][0]["unlisted_reason"]) == ("published", None)


def test_a_fault_halfway_through_the_listing_leaves_nothing_listed(site, monkeypatch):
    set_project(site, releases="whole")
    ask(site)
    end(site, None)
    deliver(site, claim := start(site))
    add = settling.add_to_index

    def add_until_the_second(session, build, *rest):
        if build.id == 2:
            raise OperationalError("INSERT", {}, OSError("The database went away"))
        add(session, build, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(settling, "add_to_index", add_until_the_second)
        with pytest.raises(OperationalError):
            claim.finish(None)
    assert listed(site) == []
    release_builds_of(site.service, "worker-a")
    assert listed(site) == WHEELS


def test_only_an_admin_approves_and_only_once_everything_has_passed(site):
    set_project(site, releases="approved")
    ask(site)
    end(site, None)
    assert problem(approve(site), 409)["code"] == "release-not-whole"
    end(site, None)
    assert (state(site)[0], listed(site)) == ("awaiting_approval", [])
    problem(site.client(site.token("ci", "build")).post("/api/v1/releases/1/approve"), 403)
    waiting = site.admin.get("/api/v1/releases?status=awaiting_approval&project=demo").json()["releases"]
    assert [(each["id"], each["ref"], each["commit"]) for each in waiting] == [(1, "v1.0", COMMIT)]
    browser = site.browser(site.token("manager", "admin", project="demo"))
    assert "Approve and publish" in browser.get("/matrices/1").text
    assert "approved by manager" in browser.post("/matrices/1/approve", data={"csrf": browser.csrf}).text
    assert (listed(site), approve(site).json()["approved_by"]) == (WHEELS, "manager")
    assert problem(site.admin.post("/api/v1/releases/1/drop"), 409)["code"] == "release-published"


def test_a_cancelled_cell_blocks_a_release_and_a_skipped_one_does_not(site):
    set_project(site, releases="approved")
    ask(site, ["3.10", "3.11", "3.12"])
    end(site, SKIPPED, None)
    site.admin.post("/api/v1/builds/3/cancel")
    assert state(site) == ("incomplete", "Build 3 did not pass.")
    site.admin.post("/api/v1/builds/3/retry")
    end(site, None)
    approve(site)
    assert listed(site) == WHEELS

    site.admin.post("/api/v1/builds/1/retry")
    end(site, None)
    assert (state(site)[0], listed(site)) == ("awaiting_approval", WHEELS)
    approve(site)
    assert len(listed(site)) == 3


def test_a_moved_tag_drops_the_waiting_release_and_cannot_add_to_a_published_one(site):
    set_project(site, releases="approved")
    ask(site)
    end(site, None, None)
    ask(site)
    claim = start(site, MOVED)
    assert "v1.0 has moved to bbbbbbbbbbbb, which release 3 builds" in problem(approve(site), 409)["detail"]
    deliver(site, claim, code="fixed = True")
    claim.finish(None)
    end(site, None, commit=MOVED, code="fixed = True")
    approve(site, 3)
    assert b"fixed" in site.admin.get(site.admin.get("/api/v1/wheels").json()["wheels"][0]["url"]).content

    ask(site, ["3.13"])
    end(site, None, commit="c" * 40)
    assert state(site, 5) == (
        "dropped",
        "demo 1.0 is already published from another commit, bbbbbbbbbbbb. Raise the version.",
    )
    assert listed(site) == WHEELS


@pytest.mark.long
def test_a_tag_that_is_asked_for_twice_needs_one_approval(site):
    set_project(site, releases="approved")
    for _ in range(2):
        ask(site)
        end(site, None, None)
    approve(site, 3)
    ask(site)
    end(site, None, None)
    assert ([state(site, each)[0] for each in (1, 3, 5)], listed(site)) == (["published"] * 3, WHEELS)


@pytest.mark.long
def test_builds_of_different_versions_and_a_name_that_was_taken_meanwhile_are_dropped(site):
    set_project(site, releases="approved")
    ask(site)
    end(site, None)
    end(site, None, version="1.1")
    assert state(site) == ("dropped", "Its builds made different versions: 1.0, 1.1.")
    ask(site, ["3.12"])
    end(site, None)
    site.add_project("other")
    ask(site, ["3.11"], project="other")
    end(site, None)
    assert "belongs to the project 'other'" in problem(approve(site, 3), 409)["detail"]
    assert (state(site, 3)[0], listed(site)) == ("dropped", WHEELS[:1])


@pytest.mark.long
def test_one_cell_of_a_release_cannot_be_copied_into_a_request_of_its_own(site):
    set_project(site, releases="whole")
    ask(site)
    end(site, FAILED, FAILED)
    browser = site.browser()
    assert "part of release 1" in browser.post("/builds/2/refresh", data={"csrf": browser.csrf}).text


@pytest.mark.parametrize("ending", ["dropped", pytest.param("stale", marks=pytest.mark.long)])
def test_retention_keeps_held_files_only_while_they_may_be_published(tmp_path, ending):
    site = Site(tmp_path, keep_wheels="0B")
    site.add_project(releases="approved")
    for ref, version in (("v0.9", "0.9"), ("v1.0", "1.0")):
        ask(site, ["3.12"], ref=ref)
        end(site, None, version=version)
    approve(site, 1)
    let_files_age()
    assert list(collect_wheels(site.service, dry_run=False)) == []
    if ending == "dropped":
        site.admin.post("/api/v1/releases/2/drop")
    else:
        with site.service.db.writing() as session:
            session.exec(update(ReleaseRow).values(changed_at=now() - timedelta(days=RELEASE_DAYS + 1)))
    assert (len(list(collect_wheels(site.service, dry_run=True))), state(site, 2)[0] == "dropped") == (
        1,
        ending == "dropped",
    )
    assert len(list(collect_wheels(site.service, dry_run=False))) == 1
    [kept], [gone] = (site.build(each)["wheels"] for each in (1, 2))
    assert (state(site, 2)[0], gone["expired"], gone["sha256"] in site.service.artifacts) == ("dropped", True, False)
    assert all(site.admin.get(kept[name]).is_success for name in ("url", "lock_url"))


def test_dropping_a_reopened_release_gives_up_only_its_held_files(site):
    set_project(site, releases="approved")
    ask(site, ["3.10", "3.11", "3.12"])
    end(site, SKIPPED, None, SKIPPED)
    approve(site)
    site.admin.post("/api/v1/builds/1/retry")
    end(site, None)
    assert site.admin.post("/api/v1/releases/1/drop").json()["status"] == "published"
    assert listed(site) == WHEELS[:1]
    site.admin.post("/api/v1/builds/3/retry")
    end(site, None)
    approve(site)
    assert (state(site), listed(site)) == (("published", None), WHEELS)
