"""What a fork's build gets and leaves, on the real pipeline with a scripted sandbox."""

import pytest

from support.projects import commit, git, link_submodule, scripted_project, write
from support.scripted import Ending
from support.scripted_worker import ScriptedWorker
from support.service import Site, problem
from wheelyard.core.settings import Settings
from wheelyard.recipes.reading import parse_recipe
from wheelyard.service.database.tables import DistributionRow
from wheelyard.workers.daemon.attempt import Attempt
from wheelyard.workers.daemon.forks.withholding import recipe_for_fork, settings_for_fork
from wheelyard.workers.runtime.work_folders import wait_for_removals

pytestmark = pytest.mark.slow

RECIPE = 'network = true\nenv = { API_TOKEN = "hunter2", LEVEL = "3" }'


@pytest.fixture
def yard(tmp_path, server):
    site = Site(tmp_path)
    commit(app := scripted_project(tmp_path / "app"))
    site.add_project(source=app, recipe=RECIPE, verify="none")
    site.worker, site.app_folder = ScriptedWorker(site, server.index), app
    return site


def fork_commit(yard, change=lambda folder: write(folder, {"from-the-fork": ""})):
    """Make a commit that only a pull ref leads to, as a forge does."""
    git(yard.app_folder, "checkout", "--quiet", "--detach")
    change(yard.app_folder)
    git(yard.app_folder, "update-ref", "refs/pull/1/head", head := commit(yard.app_folder))
    git(yard.app_folder, "checkout", "--quiet", "--force", "main")
    return head


def attempt(yard, **request):
    yard.queue(**request)
    Attempt(claim := yard.claim(), yard.worker.pipeline.resources).run()
    return yard.build(claim.build.id)


def shared_files(yard):
    """Return what other builds read, apart from the database, the source's mirror and files named by their hash."""
    wait_for_removals()  # of the work folders, which go after a success is reported
    paths = (path for name in ("data", "cache") for path in (yard.folder / name).rglob("*") if path.is_file())
    own = ("data/wheelyard.db", "data/artifacts/", "cache/git/", "cache/forks/", "data/running", "cache/running")
    found = {str(path.relative_to(yard.folder)): path for path in paths}
    return {name: path.read_bytes() for name, path in found.items() if not name.startswith(own)}


@pytest.mark.parametrize(
    "asked", ["its pull ref", *(pytest.param(each, marks=pytest.mark.long) for each in ("its hash", "a branch"))]
)
def test_a_forks_commit_gets_no_secret_and_leaves_nothing_however_it_is_asked_for(yard, asked):
    sandbox, own = yard.worker.pipeline.sandbox, attempt(yard, ref="main")
    assert "hunter2" in repr(sandbox.ran("build"))
    assert (own["from_fork"], bool(own["wheels"][0]["provenance_url"])) == (False, True)
    head, before = fork_commit(yard), shared_files(yard)
    sandbox.jobs.clear()
    sandbox.content = lambda _: "the fork's"
    sandbox.endings["build"] = [Ending(137, out_of_memory=True)]
    requests = {"its pull ref": {"ref": "refs/pull/1/head"}, "its hash": {"ref": head}}
    build = attempt(yard, **requests.get(asked, {"ref": "main", "commit": head}))
    assert (build["status"], build["from_fork"], build["wheels"][0]["provenance_url"]) == ("succeeded", True, None)
    assert {step["status"] for step in build["steps"]} <= {"succeeded", "skipped"}
    assert "hunter2" not in repr(sandbox.jobs) + yard.admin.get(build["wheels"][0]["lock_url"]).text
    assert "LEVEL" in repr(sandbox.ran("build"))
    assert not any(ran.job.network for ran in sandbox.jobs)
    assert shared_files(yard) == before
    assert yard.admin.get("/api/v1/projects/demo").json()["learned_memory"] is None
    assert build["index_url"].endswith(f"/index/commit/{head}/cpu/simple/")


def test_a_fork_claims_no_name_and_its_verification_is_isolated_too(yard):
    head = fork_commit(yard)
    attempt(yard, ref=head)
    with yard.service.db.reading() as session:
        assert session.get(DistributionRow, "demo") is None
    assert yard.admin.get("/api/v1/wheels").json()["wheels"] == []
    assert len(yard.admin.get(f"/api/v1/wheels?channel=commit/{head}").json()["wheels"]) == 1
    assert problem(yard.admin.post("/api/v1/builds/1/upload"), 409)["code"] == "not-uploadable"
    before = shared_files(yard)
    yard.admin.post("/api/v1/builds/1/verify")
    assert yard.worker.run()["from_fork"]
    assert shared_files(yard) == before
    git(yard.app_folder, "merge", "--quiet", head)
    merged = attempt(yard, ref=head)
    assert (merged["from_fork"], merged["reused"]) == (False, False)
    # The fork was first to make these bytes, and their URL still gives the project's own lock.
    assert "API_TOKEN" in yard.admin.get(merged["wheels"][0]["lock_url"]).text


def test_a_fork_reads_no_other_repository_and_no_own_wheel(yard, tmp_path, server):
    pinned = commit(write(tmp_path / "private", {"secret.txt": "hunter2"}))
    head = fork_commit(yard, lambda folder: link_submodule(folder, "loot", str(tmp_path / "private"), pinned))
    assert "reads only public web URLs" in attempt(yard, ref=head)["error"]["message"]
    assert len(list((tmp_path / "cache/git").glob("*/"))) == 1

    server.add_wheel("lib", "99.0")
    yard.admin.patch("/api/v1/projects/demo", json={"recipe": 'own-wheels = { lib = "release" }'})
    head = fork_commit(yard, lambda folder: scripted_project(folder, requires=["lib"]))
    assert "which a fork's build does not get" in attempt(yard, ref=head)["error"]["message"]


def test_no_credential_is_left_in_a_forks_settings_or_recipe():
    private = "https://user:hunter2@index.example.test/simple/"
    settings = Settings(
        python_index=private,
        crate_index=private,
        upstream_indexes=f"{private} acme-*={private} https://public.example.test/",
        framework_indexes=f"cpu={private}",
        download_mirrors=f"https://files.example.test/={private}",
    )
    public = settings_for_fork(settings)
    assert public.upstream_indexes.to_ask("acme-x", public.python_index) == ["https://index.example.test/simple/"]
    assert public.upstream_indexes.to_ask("x", public.python_index)[0] == "https://public.example.test/"
    assert "hunter2" not in repr(vars(public))
    text = f"""requires = ["--extra-index-url {private}"]
        test.env = {{ DB_PASSWORD = "hunter2", AUTHORIZATION = "hunter2", GIT_AUTHOR_NAME = "kept" }}
        gpu.cmake.defines.LICENSE_KEY = "hunter2"
        [[overrides]]
        python = "3.12"
        network = true
        before-build = "curl {private}"
    """
    recipe = recipe_for_fork(parse_recipe(text), print)
    assert "hunter2" not in repr(recipe)
    assert recipe.test.env == {"GIT_AUTHOR_NAME": "kept"}
    assert recipe.privileges() == set()


@pytest.mark.long
def test_the_retry_of_a_commit_that_was_tagged_meanwhile_is_a_proper_release(yard):
    head = fork_commit(yard)
    yard.worker.pipeline.sandbox.endings["build"] = [Ending(1)]
    assert attempt(yard, ref="v1", commit=head)["from_fork"]
    git(yard.app_folder, "tag", "v1", head)
    yard.admin.post("/api/v1/builds/1/retry")
    build = yard.worker.run()
    assert (build["from_fork"], build["index_url"]) == (False, "http://localhost:8000/simple/")
    assert build["wheels"][0]["provenance_url"]
