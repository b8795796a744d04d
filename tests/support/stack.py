"""A running `wheelyard up`."""

import signal
from functools import partial
from pathlib import Path

import httpx

from support.commands import PATIENCE_SECONDS, wait_for
from support.servers import free_port

TOKEN = "test-admin-token"


class Api:
    """A server on a port of its own, as its admin sees it."""

    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        headers = {"Authorization": f"Bearer {TOKEN}"}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=PATIENCE_SECONDS)

    def answers(self):
        try:
            return self.http.get("/healthz").is_success
        except httpx.TransportError:
            return False

    def workers(self):
        return self.http.get("/api/v1/workers").json()["workers"]

    def post(self, path, **body):
        response = self.http.post(f"/api/v1{path}", json=body)
        assert response.is_success, response.text
        return response.json()

    def add_project(self, source, name="demo", **fields):
        return self.post("/projects", name=name, source=str(source), **fields)

    def queue(self, project="demo", python="3.12", **fields):
        [build] = self.post("/builds", project=project, python=python, **fields)["builds"]
        return build["id"]

    def build(self, build_id):
        return self.http.get(f"/api/v1/builds/{build_id}").json()

    def log(self, build_id):
        return self.http.get(f"/api/v1/builds/{build_id}/log").text

    def wait_for_line(self, build_id, text, count=1):
        log = partial(self.log, build_id)
        wait_for(lambda: log().count(text) >= count or self.build(build_id)["finished_at"], log)
        assert log().count(text) >= count, log()

    def ended(self, build_id, status="succeeded"):
        wait_for(lambda: self.build(build_id)["finished_at"], partial(self.log, build_id))
        build = self.build(build_id)
        assert build["status"] == status, self.log(build_id)
        return build


class Stack(Api):
    def __init__(self, wheelyard):
        super().__init__()
        self.wheelyard = wheelyard
        self.process = None
        self._output = wheelyard.folder / "up.log"

    @property
    def output(self):
        return self._output.read_text()

    def start(self, *options, **settings):
        with self._output.open("w") as output:
            self.process = self.wheelyard.start(
                "up", "--port", self.port, *options, stdout=output, stderr=output, admin_token=TOKEN, **settings
            )
        wait_for(lambda: self.process.poll() is not None or ("Dashboard:" in self.output and "slot(s)" in self.output))
        assert self.process.poll() is None, self.output
        return self

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(PATIENCE_SECONDS)

    def close(self):
        self.http.close()
        if self.process:
            self.stop()
            print(self.output)

    def parts(self):
        """The child processes, by the word that tells them apart."""
        found = {}
        for pid in Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text().split():
            words = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
            found["redis" if "redis" in words[0] else "worker" if "worker" in words else "serve"] = int(pid)
        return found

    def release(self, build_id):
        """Let a build that runs WAIT_FOR_RELEASE go on."""
        for tree in (self.wheelyard.data / "work").glob(f"build-{build_id}-*/source-*"):
            (tree / "released").touch()


# For a project's script: holds the build until the test calls `release`, or has run out of patience.
WAIT_FOR_RELEASE = f"""
import os, time
print("waiting to be released", flush=True)
for _ in range({PATIENCE_SECONDS * 10}):
    if os.path.exists("released"):
        break
    time.sleep(0.1)
"""
