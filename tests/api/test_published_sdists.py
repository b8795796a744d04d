"""Sdists on a server: asking for one, and what the API, the index and the pages show."""

import hmac
import json

import pytest

from support.projects import commit, git, write
from support.releases import ask, end, sdist_file
from support.scripted_worker import ScriptedWorker
from support.service import Site, let_files_age
from wheelyard.core.records import Verdict
from wheelyard.service.database.tables import BuildRow
from wheelyard.service.maintenance.retention import collect_wheels, expire_rows
from wheelyard.workers.daemon.attempt import Attempt

pytestmark = pytest.mark.slow

JSON = {"Accept": "application/vnd.pypi.simple.v1+json"}
SECRET = "a-secret-of-some-length"


@pytest.fixture
def worker(site, server):
    running = ScriptedWorker(site, server.index)
    commit(running.pipeline.project)
    git(running.pipeline.project, "tag", "v1.0")
    change_project(site, source=str(running.pipeline.project), verify="none")
    return running


def change_project(site, **settings):
    assert site.admin.patch("/api/v1/projects/demo", json=settings).is_success


def listed(site, build):
    page = site.admin.get(f"{build['index_url']}demo/", headers=JSON).json()
    return {file["filename"]: file for file in page["files"]}


def test_a_matrix_publishes_one_sdist_and_wheels_stay_wheels(site, worker):
    request = {"project": "demo", "ref": "v1.0", "python": ["3.12", "3.13"], "sdist": True}
    assert site.admin.post("/api/v1/builds", json=request).is_success
    first, second = worker.run(), worker.run()
    sdist = first["sdist"]
    assert (sdist["filename"], sdist["sha256"]) == ("demo-1.0.tar.gz", second["sdist"]["sha256"])
    assert [wheel["filename"] for wheel in first["wheels"]] == ["demo-1.0-py3-none-any.whl"]

    files = listed(site, first)
    assert sorted(files) == ["demo-1.0-py3-none-any.whl", "demo-1.0.tar.gz"]
    assert (files[sdist["filename"]]["hashes"], files[sdist["filename"]]["core-metadata"]) == (
        {"sha256": sdist["sha256"]},
        False,
    )
    assert f"demo-1.0.tar.gz#sha256={sdist['sha256']}" in site.admin.get("/simple/demo/").text
    assert len(site.admin.get(sdist["url"]).content) == sdist["size"]
    assert site.admin.get(sdist["lock_url"]).json()["inputs"]["sdist"]["file"]["sha256"] == sdist["sha256"]
    assert site.admin.get(sdist["sbom_url"]).json()["metadata"]["component"]["version"] == "1.0"
    assert sdist["install_command"].endswith("pip install demo==1.0")

    for query, suffixes in (("", {"whl"}), ("?sdists=true", {"whl", "gz"})):
        found = site.admin.get(f"/api/v1/wheels{query}").json()["wheels"]
        assert {each["filename"].rpartition(".")[2] for each in found} == suffixes
    browser = site.browser()
    for page in (f"/builds/{first['id']}", "/artifacts", "/artifacts/demo", f"/wheels/{sdist['id']}"):
        assert "demo-1.0.tar.gz" in browser.get(page).text, page
    assert site.admin.post(f"/api/v1/wheels/{sdist['id']}/yank").is_success
    assert listed(site, first)[sdist["filename"]]["yanked"] is True


def test_a_published_name_never_gets_another_sdist_and_retention_keeps_it(site, worker):
    site.queue(ref="v1.0", sdist=True)
    first = worker.run()
    worker.pipeline.sandbox.sdist_files = lambda _: {"more.txt": ""}
    site.queue(ref="v1.0", sdist=True, refresh=True)
    assert "already published a different file" in worker.run()["sdist"]["unlisted_reason"]
    let_files_age()
    list(collect_wheels(site.service, dry_run=False))
    assert listed(site, first)["demo-1.0.tar.gz"]["hashes"]["sha256"] == first["sdist"]["sha256"]
    assert site.admin.get(first["sdist"]["url"]).is_success


def test_a_branch_offers_only_the_sdist_of_its_wheels_version(site, worker):
    project = worker.pipeline.project
    with (project / "pyproject.toml").open("a") as file:
        file.write('[project]\nname = "demo"\nversion = "1.0"\n')
    for count, sdist in enumerate((True, True, False)):
        commit(write(project, {"count": str(count)}))
        site.queue(ref="main", sdist=sdist)
        build = worker.run()
        sdists = [name for name in listed(site, build) if name.endswith(".tar.gz")]
        assert sdists == ([build["sdist"]["filename"]] if sdist else [])


def test_a_build_with_another_sdist_than_its_request_publishes_nothing(site, worker):
    request = {"project": "demo", "ref": "v1.0", "python": ["3.12", "3.13"], "sdist": True}
    site.admin.post("/api/v1/builds", json=request)
    worker.run()
    change_project(site, recipe='env = {MORE = "1"}')
    worker.pipeline.sandbox.sdist_files = lambda _: {"more.txt": ""}
    Attempt(claim := site.claim(), worker.pipeline.resources).run()
    build = site.build(claim.build.id)
    assert (build["error"]["code"], build["wheels"], build["sdist"]) == ("sdist-differs", [], None)


def test_a_projects_setting_gives_pushed_tags_an_sdist_and_not_branches(site):
    change_project(site, sdist=True, webhook_secret=SECRET, push_branches=["main"], push_tags=["v*"])
    for ref, wanted in (("refs/tags/v1", True), ("refs/heads/main", False)):
        body = json.dumps({"ref": ref, "after": "a" * 40}).encode()
        headers = {"x-gitea-event": "push", "x-gitea-signature": hmac.digest(SECRET.encode(), body, "sha256").hex()}
        answer = site.client().post("/api/v1/projects/demo/webhooks/gitea", content=body, headers=headers)
        assert [build["with_sdist"] for build in answer.json()["builds"]] == [wanted]


def test_no_wheel_fits_in_a_channel_where_retention_left_only_the_sdist(site, worker):
    site.queue(ref="main", sdist=True)
    build = worker.run()
    with site.service.db.writing() as session:
        expire_rows(session, [build["wheels"][0]["id"]])
    question = {"distribution": "demo", "python": "3.12"}
    fit = site.admin.post("/api/v1/wheels/fit", json=question).json()
    assert (fit["wheel"], fit["note"]) == (None, "No wheel fits: branch/main has only an sdist.")


def test_another_wheel_from_the_same_sdist_does_not_inherit_a_verdict(site):
    ask(site, ["3.12"])
    end(site, None, sdist=sdist_file())
    with site.service.db.writing() as session:
        session.get_one(BuildRow, 1).verdict = Verdict.REPRODUCIBLE
    for code in ("", "other = True"):
        ask(site, ["3.12"])
        end(site, None, sdist=sdist_file(), code=code)
    assert [site.build(each)["verdict"] for each in (2, 3)] == ["reproducible", "unverified"]


def test_an_sdist_takes_no_place_in_the_count_and_goes_with_its_wheels(tmp_path, server):
    site = Site(tmp_path, keep_wheels="1")
    worker = ScriptedWorker(site, server.index)
    site.add_project(source=worker.pipeline.project, verify="none")
    for version in ("1", "2"):
        commit(write(worker.pipeline.project, {"change": version}))
        worker.pipeline.sandbox.content = lambda _, text=version: text
        worker.pipeline.sandbox.sdist_files = lambda _, text=version: {"change": text}
        site.queue(ref="main", sdist=True)
        worker.run()
    let_files_age()
    list(collect_wheels(site.service, dry_run=False))
    expired = [(build["wheels"][0]["expired"], build["sdist"]["expired"]) for build in map(site.build, (1, 2))]
    # Both builds made the same file names, so the first is still listed, and is removed last.
    assert expired == [(False, False), (True, True)]
