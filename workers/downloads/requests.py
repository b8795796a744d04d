"""Answers one request that nginx has passed on from a sandbox. Nothing in it can be trusted."""

import socket
import string
import zlib
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Protocol
from urllib.parse import quote

from wheelyard.core.errors import WheelyardError, as_wheelyard_error
from wheelyard.workers.downloads import git_service
from wheelyard.workers.downloads.errors import DownloadError, NoSuchFileError, shown
from wheelyard.workers.downloads.interface import Answer, Repository
from wheelyard.workers.lock.model import is_header_value


class Job(Protocol):
    def prepare_tunnel(self, url: str) -> None: ...

    def file(self, url: str, accept: str | None) -> Answer: ...

    def repository(self, url: str, asked: set[str]) -> Repository: ...

    def note_failure(self, url: str, error: WheelyardError) -> None: ...


class RequestHandler(BaseHTTPRequestHandler):
    """`inside/nginx.conf` makes each request a GET or a POST, with the original in X-Method and X-Url."""

    timeout = 60
    server: Job  # type: ignore[assignment]

    def do_GET(self) -> None:
        method = self.headers.get("X-Method", "")
        # Some tools send UTF-8 as it is, and http.server has read those bytes as Latin-1.
        url = quote(self.headers.get("X-Url", ""), safe=string.punctuation, encoding="latin-1")
        repository, self._has_begun = git_service.repository_in(method, url), False
        try:
            if method == "CONNECT":
                self.server.prepare_tunnel(url)
                self._begin(HTTPStatus.OK, {})
            elif repository:
                self._serve_git(method, repository)
            else:
                self._serve_file(method, url)
        except (ConnectionError, TimeoutError):
            pass  # the tool has gone
        except Exception as exception:
            self.server.note_failure(repository or url, error := as_wheelyard_error(exception))
            if not self._has_begun:
                self._refuse(error)

    do_POST = do_GET  # noqa: N815

    def _serve_file(self, method: str, url: str) -> None:
        if method not in ("GET", "HEAD") or self.headers.get("Content-Length", "0") != "0" or git_service.is_push(url):
            raise _upload(method, url)
        accept = self.headers.get("Accept", "")
        answer = self.server.file(url, accept if is_header_value(accept) else None)
        size = {} if answer.size is None else {"content-length": str(answer.size)}
        self._begin(HTTPStatus.FOUND if "location" in answer.headers else HTTPStatus.OK, {**answer.headers, **size})
        if method == "GET":
            self.connection.settimeout(None)  # a tool may stop reading while it unpacks or compiles
            answer.send(self.connection)

    def _serve_git(self, method: str, url: str) -> None:
        size = self.headers.get("Content-Length", "0")
        try:
            if not 0 <= int(size) <= git_service.LARGEST_REQUEST:
                raise _upload(method, url)
            body = git_service.unpacked(self.rfile.read(int(size)), self.headers.get("Content-Encoding"))
        except (ValueError, zlib.error):
            raise _upload(method, url) from None
        repository = self.server.repository(url, git_service.wanted_in(body))
        self._has_begun = True
        git_service.serve(repository.folder, method, dict(self.headers), body, self.connection)

    def _refuse(self, error: WheelyardError) -> None:
        # Without --fail, curl takes any complete answer for the file, and exits with 0.
        is_cut = self.headers.get("User-Agent", "").startswith("curl/") and not isinstance(error, NoSuchFileError)
        status = error.status if isinstance(error, DownloadError) else HTTPStatus.BAD_GATEWAY
        self._begin(status, {"content-length": "1" if is_cut else "0"})
        # If nginx cannot finish sending a refused upload, it answers 502 instead.
        self.connection.shutdown(socket.SHUT_WR)
        while self.rfile.read(1 << 16):
            pass

    def _begin(self, status: HTTPStatus, headers: dict[str, str]) -> None:
        self._has_begun = True
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, format: str, *arguments: object) -> None:  # noqa: A002
        """The build's log has a line for each address."""


def _upload(method: str, url: str) -> DownloadError:
    return DownloadError(
        "upload-refused",
        f"The build tried to send data to {shown(url)}, with {method[:20]}. A build may only download.",
        "Turn off the step that uploads. To download, use a GET with no body.",
    )
