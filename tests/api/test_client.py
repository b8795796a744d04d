import os
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.commands import run, wait_for
from support.projects import make_wheel, write
from support.relay import CuttingRelay
from support.servers import free_port
from support.service import listening
from support.stack import TOKEN
from wheelyard.client.api import Client, read_events
from wheelyard.core.errors import BuildFailedError, ServiceError
from wheelyard.core.records import Wheel
from wheelyard.service.api.feeds import _event

pytestmark = pytest.mark.slow


def connect(url):
    return Client(url, TOKEN, patience_seconds=20, warn=print)


@given(st.lists(st.lists(st.text().map(lambda text: text.replace("\n", "")), min_size=1), max_size=4), st.data())
def test_only_whole_events_are_read_however_the_stream_is_split(batches, data):
    texts = [_event(b"log", number, "\n".join(lines).encode()) for number, lines in enumerate(batches)]
    stream = b"".join(texts)
    split, cut = sorted(data.draw(st.integers(0, len(stream))) for _ in range(2))
    whole = [lines for count, lines in enumerate(batches, 1) if len(b"".join(texts[:count])) <= cut]
    assert [event.lines for event in read_events([stream[:split], stream[split:cut]])] == whole


@pytest.mark.slow
def test_a_stream_that_is_cut_and_resumed_loses_and_repeats_no_line(site):
    build_id, chance = site.queue(), random.Random(3)
    claim, lines = site.claim(), [f"line {number} \u2028\x0c: é" if number % 7 else "" for number in range(6000)]
    received = []

    def write_while_it_is_read():
        for start in range(0, len(lines), 300):
            site.say(claim, *lines[start : start + 300])
            wait_for(lambda: len(received) >= start - 300)  # noqa: B023
        claim.finish(None)

    writer = threading.Thread(target=write_while_it_is_read)
    with (
        listening(site) as url,
        CuttingRelay(int(url.rpartition(":")[2]), lambda _: chance.randint(1, 40_000)) as relay,
    ):
        writer.start()
        ended = connect(relay.url).follow(build_id, received.append, print)
        writer.join()
    assert received == lines
    assert ended.status == "succeeded"
    assert relay.cuts >= 5


def test_a_long_log_gets_through_a_network_that_drops_every_connection_early(site):
    build_id, lines, received = site.queue(), [f"{number:0100}" for number in range(8000)], []
    claim = site.claim()
    site.say(claim, *lines)
    claim.finish(None)
    with listening(site) as url, CuttingRelay(int(url.rpartition(":")[2]), lambda _: 200_000) as relay:
        connect(relay.url).follow(build_id, received.append, print)
    assert received == lines


def test_a_request_whose_answer_was_lost_queues_once(site):
    budgets = iter([1, 1])
    with listening(site) as url, CuttingRelay(int(url.rpartition(":")[2]), lambda _: next(budgets, None)) as relay:
        connect(relay.url).call("POST", "/builds", {"project": "demo", "python": "3.12"})
    assert relay.cuts == 2
    assert len(site.admin.get("/api/v1/builds").json()["builds"]) == 1


def test_a_wheel_with_the_wrong_hash_is_not_kept(site, tmp_path):
    wheel = Wheel(**site.publish(make_wheel(tmp_path, "demo", "1.0"))["wheels"][0])
    proxy = httpx.MockTransport(lambda _: httpx.Response(200, content=b"changed on the way"))
    with pytest.raises(ServiceError, match="arrived with the SHA-256"):
        Client("http://localhost", None, patience_seconds=0, warn=print, transport=proxy).download(
            wheel, tmp_path / "out"
        )
    assert list((tmp_path / "out").iterdir()) == []


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "code"), [(BuildFailedError, 1), (ServiceError, 3)])
def test_submit_exits_with_the_code_of_the_worst_build(site, wheelyard, kind, code):
    with (
        listening(site) as url,
        wheelyard.start("submit", "demo", "--python=3.9,3.10", "--wait", url=url, token=TOKEN) as process,
    ):
        wait_for(site.claim).finish(kind("x", "It broke.", "Mend it."))
        site.claim().finish(None)
        stdout, log = process.communicate()
    assert process.returncode == code
    assert "Python 3.10: succeeded" in stdout
    assert "It broke." in log


@pytest.mark.slow
def test_submit_explains_a_bad_project_token_or_url(site, wheelyard):
    with listening(site) as url:
        typo, no_token = wheelyard.run("submit", "dem", url=url, token=TOKEN), wheelyard.run("submit", "demo", url=url)
        queued = wheelyard.run("submit", "demo", "--json", url=url, token=TOKEN)
    assert typo.code == 2
    assert "Projects: demo" in typo.log
    assert no_token.code == 2
    assert "WHEELYARD_TOKEN" in no_token.log
    assert queued.code == 0
    assert queued.build["status"] == "queued"
    assert queued.build["python"] == "3.12"
    away = wheelyard.run("submit", "demo", "--patience=0", url=f"http://127.0.0.1:{free_port()}")
    assert away.code == 3
    assert "does not answer" in away.log
    for project, bad_url in [(".", url), ("demo", "http://127.0.0.1:abc"), ("demo", url.replace("//", "//me:pw@"))]:
        assert wheelyard.run("submit", project, "--patience=0", url=bad_url).code == 2


@pytest.mark.slow
def test_projects_and_tokens_are_managed_with_no_server(site, wheelyard, tmp_path):
    (tmp_path / "secret").write_text("s" * 20 + "\n")
    assert wheelyard.run("project", "add", "local", ".").code == 0
    assert wheelyard.run("project", "set", "local", "--push-branch=main", "--webhook-secret-file=secret").code == 0
    token = wheelyard.run("token", "create", "ci", "--project=local", "--days=2").stdout.strip()
    project = site.client(token).get("/api/v1/projects/local").json()
    assert project["source"] == str(tmp_path)
    assert project["push_branches"] == ["main"]
    assert project["has_webhook_secret"] is True
    with listening(site) as url:
        assert wheelyard.run("token", "revoke", "ci", url=url, token=TOKEN).code == 0
        assert wheelyard.run("token", "list", url=url, token=TOKEN).stdout.split("\n")[1].split()[:4] == [
            "ci",
            "build",
            "local",
            "False",
        ]


def test_the_cli_imports_no_server_code():
    loaded = run(sys.executable, "-c", "import sys, wheelyard.cli.main; print(*sys.modules)").split()
    assert {name.split(".")[1] for name in loaded if name.startswith("wheelyard.")} == {"cli", "client", "core"}


# Removes what Windows lacks, after importing the libraries that pick their implementation by `sys.platform`.
_WITHOUT_UNIX = """
import os, runpy, signal, socket, sys
import asyncio, getpass, httpx, rich.console, shutil, subprocess, tempfile, typer
sys.modules.update(dict.fromkeys("fcntl grp pty pwd resource syslog termios tty".split()))
for name in "chown fchmod fork getgid geteuid getuid killpg mkfifo sched_getaffinity statvfs O_NOFOLLOW".split():
    delattr(os, name)
del signal.SIGHUP, signal.SIGKILL, socket.AF_UNIX
runpy.run_module("wheelyard", run_name="__main__")
"""


def test_the_client_commands_run_without_unix_only_modules(site, tmp_path):
    def wheelyard(*arguments):
        return run(sys.executable, "-c", _WITHOUT_UNIX, *arguments, env=env)

    def finish_the_build():
        claim = wait_for(site.claim)
        site.finish(claim, make_wheel(tmp_path, "demo", "1"))

    with listening(site) as url, ThreadPoolExecutor() as pool:
        env = {**os.environ, "WHEELYARD_URL": url, "WHEELYARD_TOKEN": TOKEN}
        worker = pool.submit(finish_the_build)
        wheelyard("submit", "demo", "--platform", "win_amd64", "--out", tmp_path / "out")
        worker.result()
        assert (tmp_path / "out/demo-1-py3-none-any.whl").exists()
        assert "demo" in wheelyard("project", "list")
        assert "worker-a" in wheelyard("fleet", "list")
        assert wheelyard("token", "create", "new").startswith("wy_")
        assert "yaml.h" in wheelyard(
            "explain", write(tmp_path, {"log": "a.c:1:1: fatal error: yaml.h: No such file or directory"}) / "log"
        )
