"""A client of the Git LFS batch API, for downloads."""

import base64
import json
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import httpx
from pydantic import BaseModel, ValidationError

from wheelyard.core.addresses import AllowedAddresses, hide_credentials
from wheelyard.core.damage import with_this_watch
from wheelyard.core.downloads import PassingError, retry
from wheelyard.core.errors import InputError, ServiceError, WheelyardError
from wheelyard.core.progress import Progress
from wheelyard.workers.lock.model import LfsObject
from wheelyard.workers.sources.lfs.endpoints import Link
from wheelyard.workers.sources.mirror import Remotes

T = TypeVar("T")

_MEDIA_TYPE = "application/vnd.git-lfs+json"
_BATCH_SIZE = 100
_PARALLEL_DOWNLOADS = 8
_LARGEST_ANSWER = 4 << 20
# A download link's query holds its signature.
_QUERY = re.compile(r"\?[^\s,]+")


class _Actions(BaseModel):
    download: Link | None = None


class _Refusal(BaseModel):
    code: int = 404


class _Entry(BaseModel):
    oid: str
    actions: _Actions | None = None
    error: _Refusal | None = None


class _Answer(BaseModel):
    objects: list[_Entry]


class LfsServer:
    """`allowed` limits every request and redirect. It is None for a server that the admin chose."""

    def __init__(self, endpoint: Link, remotes: Remotes, allowed: AllowedAddresses | None, progress: Progress) -> None:
        self._url = endpoint.href.rstrip("/")
        self._shown = _QUERY.sub("", hide_credentials(self._url))[:200]
        self._headers = endpoint.header or {}
        self._remotes = remotes
        self._allowed = allowed
        self._progress = progress
        # Once set, nothing more is asked: waiting for each of a thousand files to time out would take hours.
        self._outage: WheelyardError | None = None

    def download(
        self, wanted: Sequence[LfsObject], keep: Callable[[LfsObject, Iterator[bytes]], bool]
    ) -> dict[LfsObject, WheelyardError]:
        """Pass each object's bytes to `keep`, which says whether they were right. Return why the others failed."""
        failures: dict[LfsObject, WheelyardError] = {}

        def download_one(target: LfsObject, entry: _Entry | None) -> None:
            try:
                link = self._link_in(entry)
                if not self._retry(lambda: self._receive(link, lambda chunks: keep(target, chunks))):
                    raise InputError(
                        "hash-mismatch",
                        f"{self._shown} sent bytes that do not have the pointer's SHA-256 and size.",
                        "The file was changed or the server is damaged. Push the file again with `git lfs push`.",
                    )
            except (InputError, ServiceError) as error:
                failures[target] = error

        with ThreadPoolExecutor(_PARALLEL_DOWNLOADS) as pool:
            for start in range(0, len(wanted), _BATCH_SIZE):
                batch = wanted[start : start + _BATCH_SIZE]
                try:
                    entries = {entry.oid: entry for entry in self._ask_with_login(batch).objects}
                except (InputError, ServiceError) as error:
                    failures |= dict.fromkeys(wanted[start:], error)
                    break
                list(pool.map(with_this_watch(download_one), batch, [entries.get(target.sha256) for target in batch]))
        self._progress.check()
        return failures

    def _ask_with_login(self, batch: Sequence[LfsObject]) -> _Answer:
        """Like git, send a login only after the server has refused a request without one."""
        try:
            return self._retry(lambda: self._ask(batch))
        except (InputError, ServiceError) as error:
            if error.code != "download-refused" or self._headers:
                raise
            if (login := self._remotes.transport.login_for(self._url, self._progress)) is None:
                raise
        self._headers = {"Authorization": "Basic " + base64.b64encode(login).decode()}
        return self._retry(lambda: self._ask(batch))

    def _ask(self, batch: Sequence[LfsObject]) -> _Answer:
        objects = [{"oid": target.sha256, "size": target.size} for target in batch]
        body = json.dumps({"operation": "download", "transfers": ["basic"], "objects": objects}).encode()
        headers = {**self._headers, "Accept": _MEDIA_TYPE, "Content-Type": _MEDIA_TYPE, "Accept-Encoding": "identity"}
        answer = bytearray()
        with self._remotes.downloader.open(f"{self._url}/objects/batch", headers, self._allowed, body) as response:
            for chunk in response.iter_raw():
                self._progress.check()
                answer += chunk
                if len(answer) > _LARGEST_ANSWER:
                    break
            request = response.request
        if "Authorization" in request.headers and _same_origin(str(request.url), self._url):
            self._headers = self._headers or {"Authorization": request.headers["Authorization"]}  # from the URL
        try:
            return _Answer.model_validate_json(answer)
        except ValidationError:
            raise self._not_an_lfs_server() from None

    def _link_in(self, entry: _Entry | None) -> Link:
        if entry and entry.actions and entry.actions.download:
            return entry.actions.download
        code = entry.error.code if entry and entry.error else 404
        if code in (404, 410):
            raise InputError("lfs-missing", f"{self._shown} has no such object.", "Upload it with `git lfs push`.")
        raise ServiceError(
            "download-refused", f"{self._shown} refused it with the code {code}.", "Check the credential and the quota."
        )

    def _receive(self, link: Link, keep: Callable[[Iterator[bytes]], bool]) -> bool:
        headers = httpx.Headers(self._headers if _same_origin(link.href, self._url) else {})
        headers.update({**(link.header or {}), "Accept-Encoding": "identity"})
        with self._remotes.downloader.open(link.href, headers, self._allowed) as response:
            return keep(response.iter_raw())

    def _retry(self, request: Callable[[], T]) -> T:
        """Run a request. Its errors name no link's query, because they end up in findings."""
        if self._outage:
            raise self._outage
        tries = self._remotes.transport.settings.download_tries
        try:
            return retry(request, f"A download from {self._shown}", tries, self._progress)
        except PassingError as error:
            self._outage = ServiceError(
                "download-failed",
                f"A download from {self._shown} failed: {error}.",
                "Check the network, the proxy variables and the mirror settings, then retry.",
            )
            raise self._outage from error
        except (httpx.InvalidURL, UnicodeError):
            raise self._not_an_lfs_server() from None
        except (InputError, ServiceError) as error:
            raise type(error)(error.code, _QUERY.sub("", error.message), error.hint) from None

    def _not_an_lfs_server(self) -> WheelyardError:
        return InputError(
            "bad-lfs-server",
            f"{self._shown} did not answer as a Git LFS server does.",
            "Set `lfs.url` in .lfsconfig to the server's URL.",
        )


def _same_origin(one: str, other: str) -> bool:
    first, second = httpx.URL(one), httpx.URL(other)
    return (first.scheme, first.netloc) == (second.scheme, second.netloc)
