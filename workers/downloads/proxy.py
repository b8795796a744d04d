"""The worker's half of one job's proxy. The other half is nginx in the sandbox, which `inside/proxy.py` starts.

The two share only a folder, with a Unix socket and certificates, so the sandbox needs no network.
"""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

from pydantic import TypeAdapter

from wheelyard.core.addresses import authority_of
from wheelyard.core.damage import with_this_watch
from wheelyard.core.errors import CancelledError, WheelyardError
from wheelyard.core.files import write_atomically
from wheelyard.core.limits import MOST_BUILD_DOWNLOADS
from wheelyard.core.seals import read_sealed, write_sealed
from wheelyard.workers.downloads.errors import DownloadError, NoSuchFileError, shown
from wheelyard.workers.downloads.git_activity import GitActivity
from wheelyard.workers.downloads.hosts import check_form
from wheelyard.workers.downloads.interface import Answer, Downloads, File, Repository
from wheelyard.workers.downloads.requests import RequestHandler
from wheelyard.workers.lock.model import Recorded
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.runtime.folders import listening_socket
from wheelyard.workers.runtime.paths import CERTIFICATES

_AUTHORITY = TypeAdapter(tuple[str, str])
_REQUESTS_AT_ONCE = 128
_NAMES_IN_A_CERTIFICATE = 100


class Proxy:
    def __init__(self, context: BuildContext, downloads: Downloads) -> None:
        self._folder = context.folders.new("network")
        # In the order in which they happened.
        self._failures: dict[str, WheelyardError] = {}
        self._context, self._downloads = context, downloads
        self._files: dict[str, File] = {}
        self._repositories: dict[str, tuple[Repository, set[str]]] = {}
        self._certified: list[str] = []
        # The hosts that a tool has connected to, and whether it then asked for anything.
        self._tunnels: dict[str, bool] = {}
        self._lock = threading.Lock()

    @contextmanager
    def serving(self) -> Iterator[Path]:
        """Yield the folder for the job to mount."""
        write_atomically(self._folder / Path(CERTIFICATES).name, _authority(self._context.settings.cache)[0])
        free_threads = threading.Semaphore(_REQUESTS_AT_ONCE)

        @with_this_watch
        def answer(connection: socket.socket) -> None:
            with suppress(OSError), connection:
                RequestHandler(connection, "", self)  # type: ignore[arg-type]
            free_threads.release()

        def accept(listener: socket.socket) -> None:
            with suppress(OSError):
                while free_threads.acquire():
                    threading.Thread(target=answer, args=[listener.accept()[0]], name="request", daemon=True).start()

        with listening_socket(self._folder) as listener:
            threading.Thread(target=accept, args=[listener], name="proxy", daemon=True).start()
            yield self._folder

    def prepare_tunnel(self, url: str) -> None:
        """Even a host that is refused gets a certificate, so that the refusal can name the whole address."""
        from wheelyard.workers.downloads.certificates import server_certificate  # cryptography is slow to load

        host = urlsplit(check_form(url)).hostname or ""
        with self._lock:
            if len(self._tunnels) < MOST_BUILD_DOWNLOADS:
                self._tunnels.setdefault(authority_of(url), False)
            if host not in self._certified:
                self._certified = [*self._certified, host][-_NAMES_IN_A_CERTIFICATE:]
                _, key = _authority(self._context.settings.cache)
                write_atomically(self._folder / "server.pem", server_certificate(self._certified, key))

    def file(self, url: str, accept: str | None) -> Answer:
        self._tunnels[authority_of(check_form(url))] = True
        answer = (file := self._downloads.file(url, accept)).answer()
        self._files[url] = file
        return answer

    def repository(self, url: str, asked: set[str]) -> Repository:
        self._tunnels[authority_of(check_form(url))] = True
        repository = self._downloads.repository(url)
        with self._lock:
            self._repositories.setdefault(url, (repository, set()))[1].update(asked)
        repository.provide(asked)
        return repository

    def note_failure(self, url: str, error: WheelyardError) -> None:
        if isinstance(error, CancelledError) or url in self._failures or len(self._failures) > MOST_BUILD_DOWNLOADS:
            return
        with suppress(DownloadError):
            self._tunnels[authority_of(check_form(url))] = True
        self._failures[url] = error
        self._downloads.note_failure(url, error)
        if self._stops_build(url, error):
            self._context.runner.stop_job(error)

    def _stops_build(self, url: str, error: WheelyardError) -> bool:
        # A build that has read a part of a file depends on bytes that no lock can name.
        return not isinstance(error, DownloadError) or error.stops_build or url in self._files

    def reasons_for_failing(self) -> list[DownloadError]:
        """Return what the job asked for in vain, which may be why it failed."""
        for url in (f"https://{host}/" for host, was_used in list(self._tunnels.items()) if not was_used):
            try:
                self._downloads.check(url)
                raise _distrusted(url)
            except DownloadError as error:
                self.note_failure(url, error)
        failures = list(self._failures.values())
        return [each for each in failures if isinstance(each, DownloadError) and not isinstance(each, NoSuchFileError)]

    def has_failed_download(self) -> bool:
        return any(error.code == "download-failed" for error in list(self._failures.values()))

    def recorded(self, activity: GitActivity) -> tuple[Recorded, ...]:
        """Return what the job was given, once all of it is stored."""
        for url, error in self._failures.items():
            if self._stops_build(url, error):
                raise error
        files = [file.recorded() for _, file in sorted(self._files.items())]
        repositories = [
            repository.recorded(asked, activity.checked_out, activity.commands_on(url, self._repositories))
            for url, (repository, asked) in sorted(self._repositories.items())
        ]
        return (*files, *repositories)


@cache
def _authority(cache_folder: Path) -> tuple[str, str]:
    """Kept, because loading the library that makes one would slow every one-shot build."""
    path = cache_folder / "proxy-authority.json"
    if (authority := read_sealed(path, _AUTHORITY)) is None:
        from wheelyard.workers.downloads.certificates import new_authority

        write_sealed(path, _AUTHORITY, authority := new_authority())
    return authority


def _distrusted(url: str) -> DownloadError:
    return DownloadError(
        "proxy-not-trusted",
        f"A tool connected to {shown(url)} and asked for nothing, so it may not trust the proxy's certificate.",
        f"Point it at {CERTIFICATES}, which SSL_CERT_FILE names, with `env` or `patches` in the recipe.",
    )
