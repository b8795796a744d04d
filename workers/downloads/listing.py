"""Keeps a build's `downloads` field up to date, for its page and for `--json`."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from wheelyard.core.errors import WheelyardError
from wheelyard.core.records import Download, DownloadKind, DownloadStatus
from wheelyard.workers.downloads.errors import DownloadError, shown
from wheelyard.workers.downloads.transfer import Transfer
from wheelyard.workers.lock.model import Recorded, RecordedFile

_REFRESH_SECONDS = 0.5
_FAILED_CODES = ("download-failed", "download-changed", "download-missing")


class Listing:
    def __init__(self, show: Callable[[list[Download]], None]) -> None:
        self._show = show
        self._rows: dict[str, Download] = {}
        self._lock = threading.Lock()

    @contextmanager
    def following(self, transfer: Transfer) -> Iterator[None]:
        ended = threading.Event()

        def follow() -> None:
            while True:
                state = {"status": DownloadStatus.DOWNLOADING, "size": transfer.size, "received": transfer.received}
                self._set(Download(url=transfer.url, **state))
                if ended.wait(_REFRESH_SECONDS):
                    return

        (thread := threading.Thread(target=follow, name="download-progress", daemon=True)).start()
        try:
            yield
        finally:
            ended.set()
            thread.join()

    def began_repository(self, url: str) -> None:
        self._set(Download(url=url, kind=DownloadKind.GIT, status=DownloadStatus.DOWNLOADING))

    def fetched_repository(self, url: str) -> None:
        self._set(Download(url=url, kind=DownloadKind.GIT, status=DownloadStatus.RECORDED))

    def finished(self, recorded: Recorded, *, is_new: bool) -> None:
        self._set(_row_of(recorded, DownloadStatus.RECORDED if is_new else DownloadStatus.REPLAYED))

    def failed(self, url: str, error: WheelyardError) -> None:
        is_refused = isinstance(error, DownloadError) and error.code not in _FAILED_CODES
        status = DownloadStatus.REFUSED if is_refused else DownloadStatus.FAILED
        earlier = self._rows.get(url) or Download(url=shown(url), status=status)
        self._set(earlier.model_copy(update={"status": status, "error": error.message}))

    def _set(self, row: Download) -> None:
        with self._lock:
            if self._rows.get(row.url) != row:
                self._rows[row.url] = row
                self._show(list(self._rows.values()))


def replayed_rows(downloads: Iterable[Recorded]) -> list[Download]:
    return [_row_of(each, DownloadStatus.REPLAYED) for each in downloads]


def _row_of(recorded: Recorded, status: DownloadStatus) -> Download:
    row = Download(url=recorded.url, status=status, size=recorded.size, received=recorded.size)
    if isinstance(recorded, RecordedFile):
        return row.model_copy(update={"sha256": recorded.sha256})
    return row.model_copy(update={"kind": DownloadKind.GIT, "commit": recorded.commit})
