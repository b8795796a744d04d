"""The whole service: real Redis, Celery, git, pip and uv, and Docker wherever an engine answers."""

import os
import signal
import textwrap
from pathlib import Path

import httpx
import pytest

from support import engine
from support.commands import HOST_PYTHON, pip, run, run_in_shell, uv, wait_for
from support.projects import c_project, commit, git, link_submodule, scripted_project
from support.relay import CuttingRelay
from support.servers import FileServer, free_port
from support.stack import WAIT_FOR_RELEASE
from wheelyard.core.files import sha256_of

pytestmark = pytest.mark.sandbox


def test_from_a_request_to_pip_install(stack, tmp_path, host_venv):
    hold = "import sys\nif 'bdist_wheel' in sys.argv:" + textwrap.indent(WAIT_FOR_RELEASE, "    ")
    repository = c_project(tmp_path / "app", answer=0)
    commit(repository)
    git(repository, "switch", "-c", "feature/fast")
    first_commit = commit(c_project(repository, answer=1, before=hold))
    stack.start().add_project(repository.as_uri())

    build_id = stack.queue(branch="feature/fast", python=HOST_PYTHON)
    with stack.http.stream("GET", f"/api/v1/builds/{build_id}/events") as stream:
        lines = stream.iter_lines()
        assert "data: waiting to be released" in lines
        running = stack.build(build_id)
        assert running["status"] == "running"
        assert running["commit"] == first_commit
        assert "waiting to be released" in stack.log(build_id)
        assert len(engine.attempts_in_containers(stack.wheelyard.data)) == int(engine.answers())
        stack.release(build_id)
        assert "event: end" in list(lines)
    first = stack.ended(build_id)
    log = stack.log(build_id).split("\n")
    assert all(
        log[step["first_line"] - 1] == f"==> {step['name']}" for step in first["steps"] if step["name"] != "verify"
    )
    assert first["index_url"] == f"{stack.url}/index/branch/feature~fast/cpu/simple/"

    def answer():
        return run(host_venv, "-c", "import demo; print(demo.answer())")

    index = ("--index-url", first["index_url"], "--cache-dir", tmp_path / "installer-cache")
    pip(host_venv, "install", *index, "demo")
    assert answer() == "1"
    pip(host_venv, "uninstall", "--yes", "demo")
    uv("pip", "install", "--python", host_venv, *index, "demo")
    assert answer() == "1"

    commit(c_project(repository, answer=2), date="2024-05-02T12:00:00Z")
    second = stack.ended(stack.queue(ref="feature/fast", python=HOST_PYTHON))
    pip(host_venv, "install", "--force-reinstall", *index, "demo==1.0")
    assert answer() == "2"
    run_in_shell(host_venv, first["wheels"][0]["install_command"])
    assert answer() == "1"
    uv("pip", "install", "--python", host_venv, "--reinstall", *index, "demo")
    assert answer() == "2"

    again = stack.ended(stack.queue(ref="feature/fast", python=HOST_PYTHON))
    assert again["reused"] is True
    assert again["wheels"][0]["url"] == second["wheels"][0]["url"]
    assert second["wheels"][0]["sha256"] in stack.http.get("/artifacts").text
    assert httpx.get(f"{stack.url}/simple/demo/").status_code == 404
    engine.assert_containers_have_ended(stack.wheelyard.data)


@pytest.mark.long
def test_bad_sources_end_their_builds_with_a_reason(stack, tmp_path, server):
    commit(scripted_project(tmp_path / "app"))
    stack.start().add_project(tmp_path / "app")
    stack.add_project(f"{server.url}/missing.git", "gone")
    stack.add_project(server.folder, "empty")
    expected = {
        stack.queue(branch="mian"): "Branches: main",
        stack.queue("gone"): "missing.git cannot be read",
        stack.queue("empty"): "no pyproject.toml and no setup.py",
    }
    for build_id, words in expected.items():
        assert words in stack.ended(build_id, "failed")["error"]["message"]
        assert words in stack.log(build_id)
    assert "Traceback" not in stack.output


@pytest.mark.long
def test_cancel_stops_the_sandbox_and_retry_builds_again(stack, tmp_path):
    stack.start().add_project(scripted_project(tmp_path / "app", WAIT_FOR_RELEASE))
    build_id = stack.queue()
    stack.wait_for_line(build_id, "waiting to be released")
    stack.post(f"/builds/{build_id}/cancel")
    stack.ended(build_id, "cancelled")
    assert engine.containers_of(stack.wheelyard.data) == []
    scripted_project(tmp_path / "app")
    stack.post(f"/builds/{build_id}/retry")
    assert stack.ended(build_id)["attempt"] == 2


@pytest.mark.long
def test_a_part_that_dies_is_started_again_and_the_build_goes_on(stack, tmp_path):
    stack.start(lease_seconds=4).add_project(scripted_project(tmp_path / "app", WAIT_FOR_RELEASE))
    build_id = stack.queue()
    stack.wait_for_line(build_id, "waiting to be released")
    first_parts = stack.parts()
    assert first_parts.keys() == {"redis", "serve", "worker"}
    for pid in first_parts.values():
        os.kill(pid, signal.SIGKILL)

    wait_for(stack.answers)
    stack.wait_for_line(build_id, "waiting to be released", count=2)
    assert len(engine.attempts_in_containers(stack.wheelyard.data)) == int(engine.answers())
    stack.release(build_id)
    assert stack.ended(build_id)["attempt"] == 2
    assert not set(stack.parts().values()) & set(first_parts.values())


@pytest.mark.long
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_stopping_leaves_nothing_behind_and_loses_no_build(stack, tmp_path, number):
    stack.start().add_project(scripted_project(tmp_path / "app", WAIT_FOR_RELEASE))
    build_id = stack.queue()
    stack.wait_for_line(build_id, "waiting to be released")
    assert "already running" in stack.wheelyard.run("up", "--port", free_port()).log
    parts = stack.parts()

    assert stack.stop(number) == 0
    assert [name for name, pid in parts.items() if Path(f"/proc/{pid}").exists()] == []
    assert engine.containers_of(stack.wheelyard.data) == []
    assert list((stack.wheelyard.data / "work").iterdir()) == []
    assert "Traceback" not in stack.output

    scripted_project(tmp_path / "app")
    assert stack.start().ended(build_id)["attempt"] == 2
    assert "The worker was stopped" in stack.log(build_id)


def test_ci_builds_a_private_repository_and_its_secret_goes_nowhere(stack, tmp_path, server):
    secret, look = (
        "repository-secret-0123",
        "print(dict(os.environ), open('.git/config').read(), os.listdir('/tmp/home'))",
    )
    commit(scripted_project(tmp_path / "app", look))
    url = server.add_repository(tmp_path / "app", "app.git")
    server.require_login("x-access-token", secret)
    with FileServer(tmp_path / "listener") as listener:
        notify = {"notify_url": f"{listener.url}/hook", "notify_secret": "n" * 16}
        stack.start().add_project(url, credential={"token": secret}, **notify)
        token = stack.post("/tokens", name="ci", role="build", project="demo")["token"]
        cuts = iter([300, 2000, 3000])
        with CuttingRelay(stack.port, lambda request: next(cuts, None) if b"/events" in request else None) as relay:
            outcome = stack.wheelyard.run(
                "submit", "demo", "--wait", "--out=dist", "--json", url=relay.url, token=token
            )
        wait_for(lambda: listener.posts)

    assert outcome.code == 0, outcome.log
    assert outcome.build["requested_by"] == "ci", outcome.log
    assert relay.cuts == 3, outcome.log
    [wheel] = outcome.build["wheels"]
    assert sha256_of(tmp_path / "dist" / wheel["filename"]) == wheel["sha256"]
    followed = "".join(line for line in outcome.log.splitlines(keepends=True) if not line.startswith("Lost contact"))
    assert stack.log(1) in followed
    lock = (tmp_path / "dist" / f"{wheel['filename']}.lock.json").read_text()
    pages = [stack.http.get(path).text for path in ("/api/v1/projects", "/projects/demo", "/builds/1")]
    assert not any(
        secret in text for text in (outcome.log, outcome.stdout, lock, stack.output, str(listener.posts), *pages)
    )

    # Another project cannot get at the private copy by naming the same URL as a submodule.
    spy = scripted_project(tmp_path / "spy", name="spy")
    commit(spy)
    link_submodule(spy, "loot", url, outcome.build["commit"])
    stack.add_project(spy, "spy")
    stack.stop()
    stack.start(allowed_hosts="127.0.0.1")
    assert stack.ended(stack.queue("spy"), "failed")["error"]["code"] == "unreachable-repository"
