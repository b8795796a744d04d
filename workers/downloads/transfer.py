"""Downloads one file through broken connections and dead mirrors. Its start can be read while the rest arrives."""

import hashlib
import re
import socket
import threading
from collections.abc import Callable, Iterator
from http import HTTPStatus
from pathlib import Path
from typing import BinaryIO

import httpx

from wheelyard.core.addresses import hide_credentials
from wheelyard.core.blobs import Blob
from wheelyard.core.downloads import NoSuchUrlError, PassingError, retry
from wheelyard.core.errors import CancelledError, WheelyardError
from wheelyard.core.progress import Progress
from wheelyard.workers.downloads.allowance import Allowance
from wheelyard.workers.downloads.errors import DownloadError, NoSuchFileError, changed, failed, shown
from wheelyard.workers.downloads.origins import Origin, Origins
from wheelyard.workers.lock.model import RECORDED_HEADERS, is_header_value

_POLL_SECONDS = 0.02
_PAGES = ("text/html", "application/vnd.pypi.simple.")


class Transfer:
    """If the `expected` hash is known, nothing can be read until the whole file has it."""

    def __init__(
        self,
        url: str,
        path: Path,
        origins: Origins,
        allowance: Allowance,
        progress: Progress,
        accept: str | None,
        expected: str | None,
    ) -> None:
        self.url, self.path = url, path
        self.headers: dict[str, str] = {}
        self.size: int | None = None
        self.received = 0
        # Set once the headers are final, and from then on, no byte that has been received is taken back.
        self.readable = threading.Event()
        self.complete = threading.Event()
        self._origins, self._allowance, self._progress = origins, allowance, progress
        self._accept, self._expected = accept, expected
        self._digest = hashlib.sha256()
        self._candidates = origins.of(url)
        self._errors: list[DownloadError] = []
        self._own_error: DownloadError | None = None
        # The origin that sent the file's start, and its ETag or date for the file.
        self._sender: Origin | None = None
        self._version: str | None = None

    def run(self) -> Blob:
        tries = self._origins.settings.download_tries
        with self.path.open("w+b", buffering=0) as file:
            while not self.complete.is_set():
                before = self.received
                try:
                    retry(lambda: self._try_each_origin(file), f"Downloading {shown(self.url)}", tries, self._progress)
                except PassingError as error:
                    # Only tries that brought nothing count.
                    if self.received <= before or not error.is_worth_waiting:
                        raise self._worst_error() or failed(self.url, hide_credentials(str(error))) from error
        return Blob(self._digest.hexdigest(), self.received)

    def send(self, connection: socket.socket, check: Callable[[], None]) -> None:
        """Send the file as it arrives. `check` raises if the rest will never come."""
        sent = 0
        with self.path.open("rb") as file:
            while not (self.complete.is_set() and sent == self.received):
                if waiting := self.received - sent:
                    sent += connection.sendfile(file, sent, waiting)
                else:
                    check()
                self.complete.wait(_POLL_SECONDS)

    def _try_each_origin(self, file: BinaryIO) -> None:
        passing: PassingError | None = None
        for origin in list(self._candidates):
            try:
                return self._take_from(origin, file)
            except PassingError as error:
                passing, reason = error, str(error)
            except CancelledError:
                raise
            except WheelyardError as error:
                self._progress.check()
                if error.code == "download-too-large":
                    raise
                self._candidates.remove(origin)
                self._errors.append(self._as_download_error(error))
                if origin.url == self.url:
                    self._own_error = self._errors[-1]
                reason = error.message
            if origin.url != self.url:
                self._progress.say(f"The mirror {shown(origin.url)} failed ({reason.rstrip('.')})")
        raise passing or self._worst_error() or self._errors[-1]

    def _worst_error(self) -> DownloadError | None:
        """An origin that has other content says most, and the address's own answer more than a mirror's silence."""
        return next((error for error in self._errors if error.stops_build), self._own_error)

    def _as_download_error(self, error: WheelyardError) -> DownloadError:
        if isinstance(error, DownloadError):
            if shown(self.url) not in error.message:
                error.message = f"{shown(self.url)} redirects to an address that is refused. {error.message}"
            return error
        if isinstance(error, NoSuchUrlError):
            return NoSuchFileError(self.url)
        refusal = failed(self.url, error.message)
        if error.code == "download-refused":
            refusal.status, refusal.hint = HTTPStatus.FORBIDDEN, f"A build can send no credential. {refusal.hint}"
        else:
            refusal.hint = error.hint
        return refusal

    def _take_from(self, origin: Origin, file: BinaryIO) -> None:
        if self._expected and origin is not self._sender:
            self.received, self._digest = file.truncate(0), hashlib.sha256()
        while True:
            before = self.received
            try:
                self._request_the_rest(origin, file)
                break
            except PassingError:
                if self.received == before:
                    raise
                self._progress.say(f"{shown(self.url)} broke off after {self.received:,} bytes; resuming")
        if self._expected and (found := self._digest.hexdigest()) != self._expected:
            raise changed(self.url, f"its SHA-256 was {self._expected}, and is now {found}")
        self.size = self.received
        self.complete.set()
        self.readable.set()

    def _request_the_rest(self, origin: Origin, file: BinaryIO) -> None:
        # A server may label a .tar.gz as gzip-encoded; the hash is of the bytes as sent.
        headers = {"Accept-Encoding": "identity", "Accept": self._accept or "*/*"}
        if resumes := origin is self._sender and 0 < self.received != self.size:
            headers |= {"Range": f"bytes={self.received}-"} | ({"If-Range": self._version} if self._version else {})
        with self._origins.downloader.open(origin.url, headers, origin.hosts) as response:
            if response.status_code == HTTPStatus.PARTIAL_CONTENT:
                chunks = self._continuation(response, resumes)
            else:
                chunks = self._from_the_start(response, origin, file)
            for chunk in chunks:
                self._progress.check()
                self._allowance.use(self.url, self.received + len(chunk))
                _write_at(file, self.received, chunk)
                self._digest.update(chunk)
                self.received += len(chunk)
        if self.received < (self.size or 0):
            raise PassingError("the server sent only a part")

    def _continuation(self, response: httpx.Response, was_asked_for: bool) -> Iterator[bytes]:
        part = re.fullmatch(r"bytes ([0-9]{1,20})-[0-9]+/([0-9]{1,20})", response.headers.get("content-range", ""))
        fits = part and int(part[1]) == self.received and self.size in (None, int(part[2]))
        if not (was_asked_for and part and fits and _version_of(response) in (None, self._version)):
            self._sender = None
            raise PassingError("the server sent a part that does not fit")
        self.size = int(part[2])
        return response.iter_raw()

    def _from_the_start(self, response: httpx.Response, origin: Origin, file: BinaryIO) -> Iterator[bytes]:
        """Yield what is new. What was received before must arrive again, the same."""
        size = int(response.headers["content-length"]) if "content-length" in response.headers else None
        self._allowance.use(self.url, size or 0)
        if not self.readable.is_set():
            kept = {name: response.headers.get(name, "") for name in RECORDED_HEADERS}
            kept["location"] = _where_page_moved(self.url, origin, response)
            self.headers, self.size = {name: value for name, value in kept.items() if is_header_value(value)}, size
            if not self._expected:
                self.readable.set()
        if None not in (size, self.size) and size != self.size:
            raise self._changed_on_the_way(origin)
        position = 0
        for chunk in response.iter_raw():
            self._progress.check()
            known = min(len(chunk), self.received - position)
            if known and chunk[:known] != _read_at(file, position, known):
                raise self._changed_on_the_way(origin)
            position += len(chunk)
            if known < len(chunk):
                self._sender, self._version = origin, _version_of(response)
                yield chunk[known:]
        if position < self.received:
            raise self._changed_on_the_way(origin)

    def _changed_on_the_way(self, origin: Origin) -> DownloadError:
        return DownloadError(
            "download-changed",
            f"{shown(self.url)} broke off, and {shown(origin.url)} then sent other content.",
            "Retry the build. If it has mirrors, check that they all have the same file.",
            status=HTTPStatus.BAD_GATEWAY,
            stops_build=True,
        )


def _where_page_moved(url: str, origin: Origin, response: httpx.Response) -> str:
    """A page's links are relative to its last address, so the tool has to learn that. A file's may be signed."""
    asked, reached = (each.copy_with(userinfo=b"", fragment=None) for each in (httpx.URL(origin.url), response.url))
    if reached == asked or reached.query or not response.headers.get("content-type", "").startswith(_PAGES):
        return ""
    if origin.url == url:
        return str(reached)
    return f"{url}/" if str(reached) == f"{asked}/" else ""  # a mirror's own address must stay out of the lock


def _version_of(response: httpx.Response) -> str | None:
    """Return what If-Range may name. A weak ETag does not promise the same bytes."""
    tag: str = response.headers.get("etag", "")
    version: str = tag if tag.startswith('"') else response.headers.get("last-modified", "")
    return version if is_header_value(version) else None


def _write_at(file: BinaryIO, position: int, chunk: bytes) -> None:
    file.seek(position)
    while chunk:  # a disk that is nearly full takes a part, and only then fails
        chunk = chunk[file.write(chunk) :]


def _read_at(file: BinaryIO, position: int, size: int) -> bytes:
    file.seek(position)
    return file.read(size)
