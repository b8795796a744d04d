"""A file server on loopback. Its folder listings make it a package index; it also serves git's plain HTTP."""

import base64
import itertools
import os
import random
import socket
import threading
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from support.projects import git, make_wheel

# Below those that the system gives to connections, one of which could take a port before its server has started.
# Each of pytest's processes has a thousand of its own.
_FIRST_PORT = 20_000 + 1000 * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw11").removeprefix("gw")) % 12)
_PORTS = itertools.cycle(random.sample(range(_FIRST_PORT, _FIRST_PORT + 1000), 1000))


def free_port():
    for port in itertools.islice(_PORTS, 1000):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError(f"no port from {_FIRST_PORT} on is free")


class FileHandler(SimpleHTTPRequestHandler):
    def do_GET(self):
        owner, parts = self.server.owner, urlsplit(self.path)
        owner.requests.append((self.path, dict(self.headers)))
        self.path = parts.path  # as a proxy, it is asked for whole URLs
        if owner.password and self.headers["Authorization"] != owner.password:
            self.send_response(401)
            self.send_header("WWW-Authenticate", "Basic realm=test")
            return self.end_headers()
        if owner.failures.get(parts.path):
            owner.failures[parts.path] -= 1
            return self._refuse()
        for prefix, target in owner.redirects.items():
            if parts.path.startswith(prefix):
                self.send_response(302)
                self.send_header(
                    "Location", target + parts.path.removeprefix(prefix) + (parts.query and f"?{parts.query}")
                )
                return self.end_headers()
        return super().do_GET()

    def do_POST(self):
        owner = self.server.owner
        owner.posts.append((dict(self.headers), self.rfile.read(int(self.headers["Content-Length"]))))
        failing = owner.failures.pop(self.path, 0)
        if failing:
            return self._refuse()
        self.send_response(204)
        return self.end_headers()

    def _refuse(self):
        self.send_response(self.server.owner.failure_status)
        if self.server.owner.retry_after:
            self.send_header("Retry-After", self.server.owner.retry_after)
        self.end_headers()

    def log_message(self, *_):
        pass


class FileServer:
    handler = FileHandler

    def __init__(self, folder, host="127.0.0.1", tls=None):
        folder.mkdir(exist_ok=True)
        self.folder = folder
        self.requests = []
        self.posts = []
        self.password = None
        self.failures = {}
        self.failure_status, self.retry_after = 503, None
        self.redirects = {}
        self._server = ThreadingHTTPServer((host, 0), partial(self.handler, directory=folder))
        self._server.owner = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self.url = f"{'https' if tls else 'http'}://{host}:{self.port}"
        self.index = f"{self.url}/simple"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def require_login(self, user, password):
        self.password = "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()

    def add_wheel(self, name, version, **options):
        return make_wheel(self.folder / "simple" / name, name, version, **options)

    def add_repository(self, source, name):
        git(self.folder, "clone", "--quiet", "--bare", source, name)
        git(self.folder / name, "update-server-info")
        return f"{self.url}/{name}"
