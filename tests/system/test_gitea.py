"""A real Gitea: its webhooks queue the builds, and its private repositories are their sources."""

import re
import shlex
import zipfile

import pytest

from support.commands import ROOT, run, wait_for
from support.gitea import Gitea
from support.projects import commit, git, link_submodule, scripted_project, write
from support.scripted_worker import ScriptedWorker
from support.servers import free_port
from support.service import listening
from support.stack import TOKEN

pytestmark = pytest.mark.slow

SECRET = "a secret of the webhook"


@pytest.fixture(scope="module")
def gitea(tmp_path_factory):
    with Gitea(tmp_path_factory.mktemp("gitea")) as running:
        yield running


def create_project(gitea, name, object_format, folder, script=""):
    """Make a private repository with two private submodules. Push only those, and return the repository's URL."""
    dependency = write(folder / "dep", {"value": "private"})
    app = scripted_project(folder / "app", script)
    for repository in (dependency, app):
        git(repository, "init", "--quiet", "--initial-branch=main", f"--object-format={object_format}")
    pinned = commit(dependency)
    gitea.create(f"{name}-old", object_format)
    gitea.push(dependency, f"{name}-old", "main")
    gitea.rename(f"{name}-old", f"{name}-dep")
    link_submodule(app, "redirected", f"../{name}-old", pinned)
    link_submodule(app, "by-ssh", f"ssh://git@127.0.0.1:{free_port()}/team/{name}-dep.git", pinned)
    return gitea.create(name, object_format)


@pytest.mark.parametrize(
    ("object_format", "encoding"), [pytest.param("sha1", "json", marks=pytest.mark.long), ("sha256", "form")]
)
@pytest.mark.long
def test_a_push_builds_its_own_commit_with_its_private_submodules(
    gitea, site, server, tmp_path, object_format, encoding
):
    name, app, worker = object_format, tmp_path / "app", ScriptedWorker(site, server.index)
    source = create_project(gitea, name, object_format, tmp_path)
    settings = {"webhook_secret": SECRET, "push_branches": ["main"], "push_tags": ["v*"], "verify": "none"}
    site.add_project("app", source, credential={"token": gitea.token}, **settings)
    git(app, "tag", "-a", "v1.0", "-m", "One")
    pushed = git(app, "rev-parse", "HEAD")
    with listening(site) as url:
        gitea.add_webhook(name, f"{url}/api/v1/projects/app/webhooks/gitea", SECRET, encoding)
        gitea.push(app, name, "main", "v1.0")
        later = commit(app)
        gitea.push(app, name, "main")
        wait_for(lambda: len(site.admin.get("/api/v1/builds").json()["builds"]) == 3)

    builds = [worker.run() for _ in range(3)]
    assert {(build["ref"], build["commit"], build["index_url"].partition(":8000")[2]) for build in builds} == {
        ("main", pushed, "/index/branch/main/cpu/simple/"),
        ("v1.0", pushed, "/simple/"),
        ("main", later, "/index/branch/main/cpu/simple/"),
    }
    lock = site.admin.get(builds[0]["wheels"][0]["lock_url"])
    assert [each["path"] for each in lock.json()["inputs"]["source"]["submodules"]] == ["by-ssh", "redirected"]
    assert gitea.token not in lock.text + site.admin.get("/api/v1/builds/1/log").text
    assert site.admin.get("/api/v1/projects/app/refs").json()["tags"] == ["v1.0"]


@pytest.mark.long
@pytest.mark.sandbox
def test_the_ci_snippets_build_their_commit_and_its_bundle_rebuilds(gitea, stack, tmp_path):
    script = (
        'files["seen"] = subprocess.check_output("git rev-parse HEAD; cat redirected/value by-ssh/value", shell=True)'
    )
    source, app, wheelyard = create_project(gitea, "ci", "sha256", tmp_path, script), tmp_path / "app", stack.wheelyard
    checked_out = git(app, "rev-parse", "HEAD")
    commit(app)
    gitea.push(app, "ci", "main")
    stack.start().add_project(source, "mylib", credential={"token": gitea.token})
    variables = {"GITHUB_REF": "refs/heads/main", "GITHUB_SHA": checked_out}
    variables |= {"CI_COMMIT_REF_NAME": "main", "CI_COMMIT_SHA": checked_out}
    variables |= wheelyard.environment(url=stack.url, token=TOKEN)
    snippets = re.findall(r'wheelyard (submit .*"\$.*)', (ROOT / "docs/how-to/build-from-ci.md").read_text())
    assert len(snippets) == 2
    for number, snippet in enumerate(snippets, 1):
        run("sh", "-c", f"{shlex.join(wheelyard.program)} {snippet}", env=variables, cwd=tmp_path)
        assert (stack.build(number)["ref"], stack.build(number)["commit"]) == ("main", checked_out)
    [wheel] = (tmp_path / "dist").glob("*.whl")
    assert zipfile.Path(wheel, "seen").read_text() == f"{checked_out}\nprivateprivate"

    stack.post("/builds/1/bundle")
    url = wait_for(lambda: stack.build(1)["bundle_url"])
    (tmp_path / "bundle.tar").write_bytes(stack.http.get(url).raise_for_status().content)
    # The command has no credential, so the repositories can come only from the bundle.
    rebuilt = wheelyard.run("rebuild", "bundle.tar", data=tmp_path / "other-data")
    assert rebuilt.code == 0, rebuilt.log
