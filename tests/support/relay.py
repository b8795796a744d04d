"""Relays that cut or freeze their connections, as a bad network or a hung server does."""

import contextlib
import os
import select
import socket
import socketserver
import tempfile
import threading


class CuttingRelay:
    """`budget(request)` says how many bytes of the answer get through; None means all."""

    def __init__(self, port, budget):
        self.cuts = 0
        relay = self

        class Handler(socketserver.BaseRequestHandler):
            def handle(self):
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)) as upstream:
                    relay._pump(self.request, upstream, budget)

        self._server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
        self._server.daemon_threads = True
        self.url = f"http://127.0.0.1:{self._server.server_address[1]}"

    def _pump(self, client, upstream, budget):
        left = None
        while ready := select.select([client, upstream], [], [], 60)[0]:
            if not (data := ready[0].recv(1 << 16)):
                return
            if ready[0] is client:
                left = budget(data) if data.startswith((b"GET ", b"POST ")) else left
                upstream.sendall(data)
            elif left is not None and len(data) >= left:
                self.cuts += 1
                client.sendall(data[:left])
                return
            else:
                left = None if left is None else left - len(data)
                client.sendall(data)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class FreezingEngine:
    """Stands between a worker and the Docker engine, and can stop passing anything on."""

    def __init__(self):
        self.flowing = threading.Event()
        self.flowing.set()
        self._folder = tempfile.TemporaryDirectory()
        real, flowing = os.environ.get("DOCKER_HOST", "/var/run/docker.sock").removeprefix("unix://"), self.flowing

        class Handler(socketserver.BaseRequestHandler):
            def handle(self):
                with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as upstream:
                    upstream.connect(real)
                    while ready := select.select([self.request, upstream], [], [], 120)[0]:
                        if not (data := ready[0].recv(1 << 16)) or not flowing.wait(120):
                            return
                        (upstream if ready[0] is self.request else self.request).sendall(data)

        self._server = socketserver.ThreadingUnixStreamServer(f"{self._folder.name}/engine.sock", Handler)
        self._server.daemon_threads = True
        self.url = f"unix://{self._folder.name}/engine.sock"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.flowing.set()
        self._server.shutdown()
        self._server.server_close()
        self._folder.cleanup()
