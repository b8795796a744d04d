"""A TCP relay on loopback that cuts its connections, as a bad network does."""

import contextlib
import select
import socket
import socketserver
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
