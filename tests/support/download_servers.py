"""Servers on loopback for builds to download from: with TLS, with byte ranges, and with transfers that break."""

import hashlib
import re
import ssl
from functools import cache
from pathlib import Path

import trustme

from support.servers import FileHandler, FileServer


@cache
def _authority():
    return trustme.CA()


def trusted_bundle(folder):
    """Return a file for WHEELYARD_CA_BUNDLE. It has this machine's own CAs too, which the package mirrors need."""
    own = Path(ssl.get_default_verify_paths().cafile or "/dev/null").read_bytes()
    (path := folder / "trusted.pem").write_bytes(own + _authority().cert_pem.bytes())
    return path


def server_tls(*names):
    _authority().issue_cert(*names or ("127.0.0.1", "localhost")).configure_cert(
        context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    )
    return context


class _RangeHandler(FileHandler):
    def send_head(self):
        owner, path = self.server.owner, Path(self.translate_path(self.path))
        if not path.is_file():
            return super().send_head()
        content = path.read_bytes()
        tag, asked = (
            f'"{hashlib.sha256(content).hexdigest()}"',
            re.fullmatch(r"bytes=(\d+)-", self.headers["Range"] or ""),
        )
        start = int(asked[1]) if asked and owner.has_ranges and self.headers["If-Range"] in (None, tag) else 0
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        self.send_header("Content-Type", owner.content_type or self.guess_type(path))
        self.send_header("Content-Length", str(len(content) - start))
        self.send_header("ETag", tag)
        self.end_headers()
        self.wfile.write(part := owner.part_to_send(content[start:]))
        owner.sent.append(len(part))
        return None


class DownloadServer(FileServer):
    handler = _RangeHandler

    def __init__(self, folder, host="127.0.0.1", tls=True):
        super().__init__(folder, host, server_tls() if tls is True else tls)
        self.host = f"{host}:{self.port}"
        self.has_ranges, self.content_type = True, None
        # Gets what a response promises, and returns what is sent before the connection closes.
        self.part_to_send = lambda body: body
        self.sent = []

    def add(self, name, content):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return f"{self.url}/{name}"

    @property
    def paths(self):
        return [path for path, _ in self.requests]


def first_half(body):
    """Only the last byte ever arrives by itself, since a transfer of one byte has no half."""
    return body[: (len(body) + 1) // 2]
