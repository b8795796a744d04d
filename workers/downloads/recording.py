"""Answers a build's requests from the project's earlier recordings, and downloads and records what is new."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from typing import TypeVar

from wheelyard.core.damage import with_this_watch
from wheelyard.core.errors import CancelledError, WheelyardError, as_wheelyard_error
from wheelyard.core.progress import Progress
from wheelyard.core.records import Finding
from wheelyard.workers.downloads.allowance import Allowance
from wheelyard.workers.downloads.errors import DownloadError, NoSuchFileError, shown
from wheelyard.workers.downloads.hosts import DownloadHosts
from wheelyard.workers.downloads.interface import Answer, File, Repository, StoredFile
from wheelyard.workers.downloads.listing import Listing
from wheelyard.workers.downloads.memory import DownloadMemory
from wheelyard.workers.downloads.origins import Origins
from wheelyard.workers.downloads.repositories import LiveRepository
from wheelyard.workers.downloads.session import Session
from wheelyard.workers.downloads.transfer import Transfer
from wheelyard.workers.lock.model import RecordedFile
from wheelyard.workers.runtime.context import BuildContext

T = TypeVar("T")

_TRANSFERS_AT_ONCE = 8
_POLL_SECONDS = 0.02
_MOST_FINDINGS = 20


class Recording:
    """An address is fetched once, and gives all the jobs of a build the same content or the same error."""

    def __init__(
        self,
        context: BuildContext,
        hosts: DownloadHosts,
        memory: DownloadMemory,
        listing: Listing,
        report: Callable[[Finding], None],
        *,
        refresh: bool,
    ) -> None:
        self._task = context.progress
        self._report_finding = report
        self._findings: set[Finding] = set()
        self._session = Session(
            origins=Origins(context.settings, hosts),
            allowance=Allowance(),
            memory=memory,
            listing=listing,
            folders=context.folders,
            store=context.resources.artifacts,
            progress=Progress(context.progress.say),
            report=self._report,
            refresh=refresh,
        )
        self._files: dict[str, Future[File]] = {}
        self._repositories: dict[str, Future[Repository]] = {}
        self._lock = threading.Lock()
        self._slots = threading.Semaphore(_TRANSFERS_AT_ONCE)
        context.cleanups.callback(self._session.origins.close)
        context.cleanups.callback(self._session.progress.stop, CancelledError())

    def check(self, url: str) -> None:
        self._session.allowance.use(url)
        self._session.origins.hosts.check_request(url)

    def file(self, url: str, accept: str | None) -> File:
        return self._once(self._files, url, partial(self._find_file, url, accept))

    def repository(self, url: str) -> Repository:
        return self._once(self._repositories, url, partial(self._find_repository, url))

    def note_failure(self, url: str, error: WheelyardError) -> None:
        self._session.listing.failed(url, error)
        if isinstance(error, DownloadError) and not isinstance(error, NoSuchFileError):
            self._report(Finding.warning("not-downloaded", error.message))

    def _report(self, finding: Finding) -> None:
        with self._lock:
            if finding not in self._findings and (len(self._findings) < _MOST_FINDINGS or "changed" in finding.code):
                self._findings.add(finding)
                self._report_finding(finding)

    def _once(self, known: dict[str, Future[T]], url: str, find: Callable[[], T]) -> T:
        self.check(url)
        with self._lock:
            if url not in known:
                known[url] = self._in_background(find)
        return _result_of(known[url], self._task)

    def _in_background(self, work: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()

        def run() -> None:
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(as_wheelyard_error(error))

        # A daemon, as it may be waiting for a silent server when the command ends.
        threading.Thread(target=with_this_watch(run), name="download", daemon=True).start()
        return future

    def _find_file(self, url: str, accept: str | None) -> File:
        session = self._session
        earlier = session.memory.file(url)
        pinned = None if session.refresh else earlier
        if pinned and pinned.sha256 in session.store:
            session.allowance.use(url, pinned.size)
            session.progress.say(f"Download from an earlier recording: {shown(url)} ({pinned.size:,} bytes)")
            session.listing.finished(pinned, is_new=False)
            return StoredFile(pinned, session.store.path(pinned.sha256))
        path, expected = session.folders.new("download") / "content", pinned.sha256 if pinned else None
        transfer = Transfer(url, path, session.origins, session.allowance, session.progress, accept, expected)
        return _ArrivingFile(transfer, self._in_background(partial(self._record, transfer, earlier)), self._task)

    def _record(self, transfer: Transfer, earlier: RecordedFile | None) -> RecordedFile:
        session, url = self._session, transfer.url
        with self._slots, session.listing.following(transfer):
            session.progress.check()
            blob = transfer.run()
        session.progress.check()
        session.store.adopt(transfer.path, blob)
        recorded = RecordedFile(url=url, sha256=blob.sha256, size=blob.size, headers=transfer.headers)
        session.progress.say(f"Download recorded: {shown(url)} ({blob.size:,} bytes)")
        if earlier and earlier.sha256 != blob.sha256:
            change = f"{shown(url)} has changed: its SHA-256 was {earlier.sha256}, and is now {blob.sha256}."
            self._report(Finding.warning("download-changed", f"{change} This build takes the new content."))
        session.memory.remember_file(recorded)
        session.listing.finished(recorded, is_new=True)
        return recorded

    def _find_repository(self, url: str) -> Repository:
        self._session.listing.began_repository(url)
        with self._slots:
            repository = LiveRepository(url, self._session)
        self._session.listing.fetched_repository(url)
        return repository


class _ArrivingFile:
    def __init__(self, transfer: Transfer, stored: Future[RecordedFile], progress: Progress) -> None:
        self._transfer, self._stored, self._progress = transfer, stored, progress

    def answer(self) -> Answer:
        transfer = self._transfer
        while not transfer.readable.wait(_POLL_SECONDS):
            self._check()
        if not transfer.complete.is_set():
            self._check()
        return Answer(transfer.headers, transfer.size, lambda connection: transfer.send(connection, self._check))

    def _check(self) -> None:
        self._progress.check()
        if self._stored.done():
            self._stored.result()

    def recorded(self) -> RecordedFile:
        return _result_of(self._stored, self._progress)


def _result_of(future: Future[T], progress: Progress) -> T:
    while wait([future], 10 * _POLL_SECONDS).not_done:
        progress.check()
    return future.result()
