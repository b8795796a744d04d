"""Answers git's smart HTTP protocol from a local repository, with `git http-backend`."""

import os
import re
import socket
import subprocess
import zlib
from collections.abc import Mapping
from pathlib import Path

from wheelyard.core.addresses import OBJECT_ID

LARGEST_REQUEST = 8 << 20

_ENDINGS = {"GET": "/info/refs?service=git-upload-pack", "POST": "/git-upload-pack"}
_PUSH = ("?service=git-receive-pack", "/git-receive-pack")
_WANTED_OBJECT = re.compile(rf"[0-9a-f]{{4}}want ({OBJECT_ID})")
_CONFIGURATION = ("-c", "uploadpack.allowAnySHA1InWant=true", "-c", "http.getanyfile=false")


def repository_in(method: str, url: str) -> str | None:
    """Return the repository's URL, if this request is part of a git fetch."""
    ending = _ENDINGS.get(method)
    return url.removesuffix(ending) if ending and url.endswith(ending) else None


def is_push(url: str) -> bool:
    return url.endswith(_PUSH)


def unpacked(body: bytes, encoding: str | None) -> bytes:
    return zlib.decompressobj(wbits=31).decompress(body, LARGEST_REQUEST) if encoding == "gzip" else body


def wanted_in(body: bytes) -> set[str]:
    return set(_WANTED_OBJECT.findall(body.decode("latin-1")))


def serve(repository: Path, method: str, headers: Mapping[str, str], body: bytes, connection: socket.socket) -> None:
    path, _, query = _ENDINGS[method].partition("?")
    env = {
        "PATH": os.environ.get("PATH", os.defpath),
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_HTTP_EXPORT_ALL": "1",
        "GIT_PROJECT_ROOT": str(repository),
        "GIT_PROTOCOL": "version=2" if "version=2" in headers.get("Git-Protocol", "") else "",
        "REQUEST_METHOD": method,
        "PATH_INFO": path,
        "QUERY_STRING": query,
        "CONTENT_TYPE": "application/x-git-upload-pack-request",
        "CONTENT_LENGTH": str(len(body)),
    }
    # The program writes the other headers, and then the body, straight to the socket.
    connection.settimeout(None)
    connection.sendall(b"HTTP/1.0 200 OK\r\n")
    command = ["git", *_CONFIGURATION, "http-backend"]
    subprocess.run(command, input=body, stdout=connection.fileno(), stderr=subprocess.DEVNULL, env=env, check=False)
