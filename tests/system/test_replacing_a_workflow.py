"""Runs each command of the how-to that replaces a release workflow, with a real Gitea and devpi."""

import re
import sys
from pathlib import Path

import pytest

from support.commands import ROOT, run, wait_for
from support.gitea import Gitea
from support.indexes import PASSWORD, USER, devpi
from support.projects import c_project, commit, git, write
from support.stack import TOKEN

pytestmark = [pytest.mark.long, pytest.mark.timeout(1800)]

PAGE = ROOT / "docs/how-to/replace-your-release-workflow.md"
OLD_WAY = {
    ".github/workflows/wheels.yml": "on: [pull_request, push]\n",
    "cibuildwheel.toml": """
        [tool.cibuildwheel]
        test-command = "python -c 'import mylib; assert mylib.answer() == 42'"
    """,
}


@pytest.fixture
def gitea(tmp_path_factory):
    with Gitea(tmp_path_factory.mktemp("gitea")) as running:
        yield running


@pytest.fixture
def index(tmp_path_factory):
    with devpi(tmp_path_factory.mktemp("index")) as running:
        yield running


def test_its_commands_lead_from_a_pull_request_to_an_uploaded_release(stack, gitea, index, tmp_path):
    clone = write(c_project(tmp_path / "mylib", name="mylib"), OLD_WAY)
    commit(clone)
    source = gitea.publish(clone, "mylib")
    git(clone, "remote", "add", "origin", source.replace("://", f"://team:{gitea.token}@"))
    git(clone, "fetch", "origin")
    git(clone, "branch", "--set-upstream-to", "origin/main")
    git(clone, "config", "user.name", "team")
    git(clone, "config", "user.email", "team@example.invalid")
    write(tmp_path, {"forge-token.txt": gitea.token, "upload-token.txt": PASSWORD})
    stack.start()
    environment = stack.wheelyard.environment(url=stack.url, token=TOKEN)
    environment["PATH"] = f"{Path(sys.executable).parent}:{environment['PATH']}"
    page = PAGE.read_text().replace("https://git.example.org/team/mylib.git", source)
    page = page.replace("--upload-url pypi", f"--upload-url {index.upload_url} --upload-username {USER}")
    blocks = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)

    def follow(count=1):
        output = run("bash", "-exc", "".join(blocks.pop(0) for _ in range(count)), cwd=clone, env=environment)
        print(output)
        return output

    def status():
        return gitea.call("GET", "/repos/team/mylib/commits/use-wheelyard/status")["state"]

    follow()
    assert len(list(tmp_path.glob("trial/mylib-1.0*.tar.gz"))) == 1
    follow(2)
    secret = (tmp_path / "webhook-secret.txt").read_text().strip()
    events = ["push", "pull_request", "pull_request_sync"]
    gitea.add_webhook("mylib", f"{stack.url}/api/v1/projects/mylib/webhooks/gitea", secret, "json", events)
    follow(2)
    gitea.call("POST", "/repos/team/mylib/pulls", head="use-wheelyard", base="main", title="Use Wheelyard")
    wait_for(lambda: status() not in ("", "pending"), lambda: stack.output)
    assert status() == "success"
    assert "pip install" in follow()
    gitea.push(clone, "mylib", "use-wheelyard:main")

    follow()
    wait_for(lambda: stack.http.get("/api/v1/builds/8").is_success)
    builds = [stack.ended(each) for each in range(5, 9)]
    assert index.hashes("mylib") == {}
    follow()
    files = {file["filename"]: file["sha256"] for build in builds for file in [*build["wheels"], build["sdist"]]}
    assert (len(files), index.hashes("mylib")) == (5, files)
    assert "02:30" in follow()
    assert blocks == []
