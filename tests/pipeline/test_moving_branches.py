"""A branch moves on between a request and its builds."""

import pytest

from support.projects import commit, git, write
from support.scripted import BINARY
from support.scripted_worker import ScriptedWorker
from support.service import problem
from wheelyard.core.errors import BuildFailedError
from wheelyard.workers.sources.choice import FirstSeen

pytestmark = pytest.mark.slow


@pytest.fixture
def worker(site, server):
    running = ScriptedWorker(site, server.index)
    site.add_project("app", running.pipeline.project, verify="none")
    return running


def test_a_matrix_stays_on_the_commit_that_its_first_build_found(site, worker):
    first = commit(worker.pipeline.project)
    site.queue("app", ["3.11", "3.12", "3.13"], ref="main")
    started_early = site.claim("another")
    assert worker.run()["commit"] == first
    second = commit(worker.pipeline.project)
    assert worker.run(started_early)["commit"] == first

    site.claim().finish(BuildFailedError("build-failed", "It broke.", "Mend it."))
    failed = site.build(3)
    site.admin.post(f"/api/v1/builds/{failed['id']}/retry")
    retried = worker.run()
    assert (failed["commit"], retried["commit"], retried["ref"]) == (first, first, "main")
    assert retried["index_url"].endswith("/index/branch/main/cpu/simple/")
    assert f"branch main has moved on to {second[:12]}" in site.admin.get(f"/api/v1/builds/{failed['id']}/log").text

    site.queue("app", ref="main")
    assert worker.run()["commit"] == second


@pytest.mark.parametrize(("queued", "run", "listed"), [("ba", "ab", "ab"), ("cba", "bac", "bc")])
def test_an_earlier_commit_never_replaces_a_later_one_in_the_index(site, worker, queued, run, listed):
    commits = {name: commit(worker.pipeline.project, name) for name in "abc"}
    claims = {}
    for name in queued:
        site.queue("app", ref="main", commit=commits[name])
        claims[name] = site.claim(f"worker-{name}")
    builds, sandbox = {}, worker.pipeline.sandbox
    for minor, name in enumerate(run, 26):
        # The scripted repair adds no build tag, which is what tells the wheels of two commits apart.
        sandbox.binary, sandbox.tag = dict(BINARY), f"cp312-cp312-manylinux_2_{minor}_x86_64"
        builds[name] = worker.run(claims[name])
    assert all(build["commit"] == commits[name] for name, build in builds.items())
    assert "".join(name for name in run if not builds[name]["wheels"][0]["unlisted_reason"]) == listed
    page = site.admin.get("/index/branch/main/cpu/simple/demo/").text
    assert [name for name in run if builds[name]["wheels"][0]["sha256"] in page] == [listed[-1]]


def test_a_commit_that_a_tag_does_not_name_is_no_release(site, worker):
    tagged = commit(worker.pipeline.project)
    git(worker.pipeline.project, "tag", "v1")
    other = commit(worker.pipeline.project)
    for named, index in ((other, f"/index/commit/{other}/cpu/simple/"), (tagged.upper(), "/simple/")):
        site.queue("app", ref="v1", commit=named)
        assert worker.run()["index_url"] == f"http://localhost:8000{index}"
    for unusable in ("", tagged[:12], "main"):
        request = {"project": "app", "python": "3.12", "ref": "v1", "commit": unusable}
        assert problem(site.admin.post("/api/v1/builds", json=request), 422)["code"] == "bad-commit"


def test_the_builds_of_one_command_share_their_commit_and_uncommitted_changes(pipeline):
    commit(pipeline.project)
    pipeline.sandbox.binary, choice, sources = None, FirstSeen(), []
    for python in ("3.12", "3.13"):
        write(pipeline.project, {"edited.txt": python})
        assert pipeline.run(python, as_it_stands=True, source_choice=choice).error is None
        sources.append(pipeline.lock_file.inputs.source)
        commit(pipeline.project)
    assert sources[0].snapshot
    assert sources[0] == sources[1]
