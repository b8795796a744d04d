"""A release's way from a tag to real indexes."""

import os
import signal
import socket
import sys
import threading
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import pytest

from support.commands import HOST_PYTHON, pip, run, wait_for
from support.indexes import PASSWORD, USER, devpi, pypiserver
from support.projects import c_project, commit, git, write
from support.releases import ask, end, sdist_file, set_project, wheel_file
from support.stack import TOKEN, Stack
from wheelyard.service.outbox.sending import send_due_calls
from wheelyard.service.uploads.sending import UPLOAD

pytestmark = pytest.mark.long

OTHER_PYTHON = "3.13" if HOST_PYTHON != "3.13" else "3.12"
INDEXES = {
    "pypiserver": pypiserver,
    "pypiserver-with-md5": lambda folder: pypiserver(folder, "--hash-algo", "md5"),
    "devpi": devpi,
}


@pytest.mark.parametrize("kind", INDEXES)
def test_an_upload_can_be_repeated_and_replaces_no_other_bytes(site, tmp_path, kind):
    def upload(build_id=1):
        site.admin.post(f"/api/v1/builds/{build_id}/upload").raise_for_status()
        send_due_calls(site.service, None, UPLOAD)
        return site.admin.get(f"/api/v1/builds/{build_id}/upload").json()

    with INDEXES[kind](tmp_path) as index:
        set_project(site, releases="whole", **index.settings | {"upload_token": "a-wrong-password"})
        ask(site)
        end(site, None, None, version="1.0+own", sdist=sdist_file(version="1.0+own"))
        refused = upload()["call"]
        assert (refused["status"], "Check the project's upload_token" in refused["error"]) == ("failed", True)
        set_project(site, upload_token=PASSWORD)
        for _ in range(2):
            state = upload()
            assert (state["call"]["status"], state["call"]["error"]) == ("sent", None)
            assert index.hashes() == {file["filename"]: file["sha256"] for file in state["files"]}

        name, content = wheel_file("py312-none-any", version="2.0", code="theirs = True")
        (tmp_path / name).write_bytes(content)
        login = ["--repository-url", index.upload_url, "-u", USER, "-p", PASSWORD]
        run(sys.executable, "-m", "twine", "upload", *login, tmp_path / name)
        before = index.hashes()
        ask(site, ref="v2.0")
        end(site, None, None, version="2.0")
        assert f"already has other bytes under the name {name}" in upload(3)["call"]["error"]
        assert index.hashes() == before


class Gate:
    """Passes connections on to a port, but stalls the second upload: halfway through it, or before its answer."""

    def __init__(self, port, stall):
        self.stalled, self._port, self._stall, self._uploads = threading.Event(), port, stall, 0
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[self._listener.accept()[0]], daemon=True).start()

    def _serve(self, client):
        stalling, passed = threading.Event(), 0

        def answer():
            with suppress(OSError):
                while data := index.recv(1 << 16):
                    if stalling.is_set():
                        self.stalled.set()
                        return
                    client.sendall(data)
                client.shutdown(socket.SHUT_WR)

        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._port)) as index:
            threading.Thread(target=answer, daemon=True).start()
            while data := client.recv(1024):
                self._uploads += (starts := data.startswith(b"POST "))
                if starts and self._uploads == 2:
                    stalling.set()
                passed += len(data) * stalling.is_set()
                if self._stall == "halfway" and passed > 3000:
                    self.stalled.set()
                else:
                    index.sendall(data)
            index.shutdown(socket.SHUT_RDWR)


@pytest.mark.sandbox
def test_a_tag_is_whole_or_absent_and_reaches_real_indexes_though_the_server_is_killed(wheelyard, tmp_path, host_venv):
    source = c_project(tmp_path / "demo")
    head = commit(source)
    git(source, "tag", "v1.0")
    test = '[test]\ncommand = "python -c \'import sys, demo; sys.exit(sys.version.startswith(\\"{}.\\"))\'"\n'
    write(tmp_path, {"failing.toml": test.format(OTHER_PYTHON), "passing.toml": test.format("0")})
    (tmp_path / "token.txt").write_bytes(f"\ufeff{PASSWORD}\r\n".encode())
    stack = Stack(wheelyard)

    def command(*arguments, code=0):
        outcome = wheelyard.run(*arguments, url=stack.url, token=TOKEN)
        print("$ wheelyard", *arguments, f"\n{outcome.log[-300:]}{outcome.stdout}")
        assert outcome.code == code, outcome.log
        return outcome.stdout

    def upload():
        return stack.http.get("/api/v1/builds/1/upload").json()

    def kill_and_restart():
        for pid in [stack.process.pid, *stack.parts().values()]:
            os.kill(pid, signal.SIGKILL)
        stack.process.wait()
        stack.start(lease_seconds=10)

    with ExitStack() as cleanup:
        indexes = [cleanup.enter_context(each(tmp_path / name)) for name, each in (("a", pypiserver), ("b", devpi))]
        cleanup.callback(stack.close)
        stack.start(lease_seconds=10)
        command("project", "add", "demo", source, "--recipe", "failing.toml")
        for index, stall in zip(indexes, ("halfway", "before its answer"), strict=True):
            gate = Gate(port := urlsplit(index.upload_url).port, stall)
            cleanup.callback(gate.close)
            login = ["--upload-username", USER, "--upload-token-file", "token.txt"]
            command(
                "project", "set", "demo", "--upload-url", index.upload_url.replace(f":{port}", f":{gate.port}"), *login
            )
            if index is indexes[0]:
                command("project", "set", "demo", "--releases", "approved", "--auto-upload", "--verify", "none")
                pythons = ["--python", HOST_PYTHON, "--python", OTHER_PYTHON]
                printed = command("submit", "demo", "--ref", "v1.0", "--sdist", *pythons, "--wait", code=1)
                assert "Release 1: incomplete. Build 2 did not pass." in printed
                assert (stack.http.get("/simple/demo/").status_code, index.hashes()) == (404, {})
                command("project", "set", "demo", "--recipe", "passing.toml")
                assert "wheelyard release approve 1" in command("matrix", "retry", 1, "--wait")
                assert command("release", "list", "demo", "--status", "awaiting_approval").startswith("1  demo v1.0")
                assert f"at {head[:12]}" in command("release", "show", 1)
                assert (stack.http.get("/simple/demo/").status_code, index.hashes()) == (404, {})
                command("release", "approve", 1)
                assert stack.http.get("/simple/demo/").text.count("<a ") == 3
            else:
                command("project", "set", "demo", "--upload-variant", "cpu")
                command("upload", 2, "--dry-run")
                command("upload", 2)
            wait_for(lambda gate=gate: gate.stalled.is_set() or upload()["call"]["error"])
            assert len(index.hashes()) == (1 if stall == "halfway" else 2), upload()
            kill_and_restart()
            wait_for(lambda: upload()["call"]["status"] != "waiting" or upload()["call"]["error"])
            state = upload()
            assert (state["call"]["status"], state["call"]["tries"], len(state["files"])) == ("sent", 2, 3), state
            assert index.hashes() == {file["filename"]: file["sha256"] for file in state["files"]}
            assert ": sent" in command("upload", 1, "--wait")
            pip(
                host_venv,
                "install",
                "--no-cache-dir",
                "--force-reinstall",
                "--only-binary=:all:",
                "--index-url",
                index.simple_url,
                "demo==1.0",
            )
            assert run(host_venv, "-c", "import demo; print(demo.answer())") == "42"
            assert PASSWORD not in stack.output
        stored = b"".join(path.read_bytes() for path in wheelyard.data.glob("wheelyard.db*"))
        assert PASSWORD.encode() not in stored
