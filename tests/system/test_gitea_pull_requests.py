"""Pull requests on a real Gitea, built by `wheelyard up` in a real sandbox, and installed by pip."""

import shlex
import sys
import uuid

import pytest

from support.commands import run, wait_for
from support.gitea import Gitea
from support.projects import c_project, commit, link_submodule, write
from support.stack import TOKEN, WAIT_FOR_RELEASE

pytestmark = pytest.mark.long

SECRET = "a secret of the webhook"


@pytest.fixture(scope="module")
def gitea(tmp_path_factory):
    with Gitea(tmp_path_factory.mktemp("gitea")) as running:
        running.call("POST", "/orgs", username="strangers")
        yield running


class Repository:
    """A private repository, and the project `mylib` that builds its pull requests."""

    def __init__(self, gitea, stack, folder, recipe=None):
        self.gitea, self.stack, self.name, self.folder = gitea, stack, uuid.uuid4().hex, folder / "app"
        commit(c_project(self.folder))
        source = gitea.create(self.name)
        gitea.push(self.folder, self.name, "main")
        stack.start()
        stack.add_project(source, "mylib", credential={"token": gitea.token}, webhook_secret=SECRET, recipe=recipe)
        (token_file := folder / "forge-token.txt").write_text(f"\ufeff{gitea.token}\r\n")
        self.command("project", "set", "mylib", "--pull-requests", "--forge-token-file", token_file)
        hook = f"{stack.url}/api/v1/projects/mylib/webhooks/gitea"
        gitea.add_webhook(self.name, hook, SECRET, "json", ["pull_request", "pull_request_sync"])

    def command(self, *words):
        output = self.stack.wheelyard.run(*words, "--url", self.stack.url, "--token", TOKEN).stdout
        print(output)
        return output

    def call(self, method, path, **body):
        return self.gitea.call(method, f"/repos/team/{self.name}{path}", **body)

    def push(self, owner="team"):
        head = commit(self.folder)
        self.gitea.push(self.folder, self.name, "HEAD:refs/heads/feature", owner=owner)
        return head

    def status(self, head, state):
        def newest():
            return (self.call("GET", f"/commits/{head}/status")["statuses"] or [{}])[0]

        wait_for(lambda: newest().get("status") == state, lambda: f"{newest()} {self.stack.output}")
        return newest()

    def pull(self):
        return self.stack.http.get("/api/v1/projects/mylib/pulls/1").json()

    def installed_answer(self, python):
        command = shlex.split(self.command("pull", "show", "mylib", "1").splitlines()[-1])
        run(sys.executable, "-m", "pip", "--isolated", "--python", python, *command[1:])
        return run(python, "-c", "import demo; print(demo.answer())")


@pytest.fixture
def own_python():
    return "{}.{}".format(*sys.version_info)


def test_a_pull_request_turns_green_or_red_and_pip_installs_it(gitea, stack, tmp_path, host_venv, own_python):
    repository = Repository(gitea, stack, tmp_path)
    stack.http.patch("/api/v1/projects/mylib", json={"pythons": [own_python]})
    c_project(repository.folder, before=WAIT_FOR_RELEASE)
    slow = repository.push()
    repository.call("POST", "/pulls", head="feature", base="main", title="Answer better")
    assert repository.status(slow, "pending")["context"] == "wheelyard/mylib"
    stack.wait_for_line(1, "waiting to be released")

    c_project(repository.folder, answer=43)
    good = repository.push()
    stack.ended(1, "cancelled")
    repository.status(slow, "error")
    assert repository.status(good, "success")["target_url"] == f"{stack.url}/projects/mylib/pulls/1"
    history = repository.call("GET", f"/statuses/{good}")
    assert [each["status"] for each in sorted(history, key=lambda each: each["id"])] == ["pending", "success"]
    assert repository.installed_answer(host_venv) == "43"

    c_project(repository.folder, extra_c='#include "forgotten.h"')
    red = repository.status(repository.push(), "failure")
    assert "forgotten.h" in red["description"]
    assert red["target_url"] == f"{stack.url}/builds/3"

    c_project(repository.folder, answer=44)
    repository.status(repository.push(), "success")
    assert repository.installed_answer(host_venv) == "44"
    repository.call("PATCH", "/pulls/1", state="closed")
    wait_for(lambda: repository.pull()["index_expires_at"])
    repository.call("PATCH", "/pulls/1", state="open")
    wait_for(lambda: repository.pull()["is_open"])
    assert stack.ended(5)["reused"]
    assert repository.pull()["index_expires_at"] is None


_SNOOP = """
import os, pathlib
print("seen:", dict(os.environ), [path.read_bytes() for path in pathlib.Path(".git").glob("*") if path.is_file()])
"""


def test_a_fork_waits_sees_no_secret_and_changes_nothing_shared(gitea, stack, tmp_path, host_venv, own_python):
    repository = Repository(gitea, stack, tmp_path, recipe='env = { DEPLOY_TOKEN = "hunter2" }')
    stack.http.patch("/api/v1/projects/mylib", json={"pythons": [own_python], "verify": "none"})
    stack.ended(stack.queue("mylib", own_python, ref="main"))

    def shared():
        data = stack.wheelyard.data
        folders = ("compiler-caches", "kept", "backend-answers", "additions", "downloads")
        files = {path: path.read_bytes() for name in folders for path in (data / name).rglob("*") if path.is_file()}
        return files, stack.http.get("/index/branch/main/cpu/simple/demo/").text, stack.http.get("/simple/").text

    before = shared()
    assert any("compiler-caches" in path.parts for path in before[0])
    repository.call("POST", "/forks", organization="strangers")
    c_project(repository.folder, answer=666, before=_SNOOP)
    head = repository.push("strangers")
    repository.call("POST", "/pulls", head="strangers:feature", base="main", title="Trust me")
    assert "approval" in repository.status(head, "pending")["description"]
    assert repository.pull()["builds"] == []
    repository.command(*shlex.split(repository.command("pull", "show", "mylib", "1").splitlines()[-1])[1:])
    repository.status(head, "success")
    assert repository.installed_answer(host_venv) == "666"
    assert stack.ended(stack.queue("mylib", own_python, ref="refs/pull/1/head"))["from_fork"]
    for log in map(stack.log, (2, 3)):
        assert "seen:" in log
        assert not any(secret in log for secret in ("hunter2", gitea.token, SECRET, TOKEN))
    assert shared() == before

    pinned = commit(private := write(tmp_path / "private", {"secret.txt": "hunter2"}))
    gitea.create("private")
    gitea.push(private, "private", "main")
    link_submodule(repository.folder, "loot", "../private.git", pinned)
    head = repository.push("strangers")
    assert "approval" in repository.status(head, "pending")["description"]
    assert "waiting" in repository.command("pull", "list", "mylib")
    repository.command("pull", "approve", "mylib", "1", "--commit", head)
    repository.status(head, "failure")
    assert "reads only public web URLs" in stack.build(4)["error"]["message"]
    assert "waiting" not in repository.command("calls", "4")
