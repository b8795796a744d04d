"""`wheelyard up`: keeps Redis, the API and a worker running, and stops them all on exit."""

import ctypes
import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import typer
from filelock import FileLock, Timeout

from wheelyard.cli.example import Example
from wheelyard.core.errors import CancelledError, ConflictError, ServiceError
from wheelyard.core.files import remove_tree
from wheelyard.core.installation import admin_token, admin_token_file
from wheelyard.core.progress import Progress
from wheelyard.core.settings import Settings
from wheelyard.images.layers import LayerRole
from wheelyard.service.access.sign_ins import make_admin_link
from wheelyard.service.broker import redis_socket
from wheelyard.service.builds.claims import release_builds_of
from wheelyard.service.context import Service, open_service
from wheelyard.workers.daemon.sweeping import remove_leftovers
from wheelyard.workers.daemon.worker import worker_name
from wheelyard.workers.runtime.resources import WorkerResources

_TICK_SECONDS = 0.1
_START_SECONDS = 120
_STOP_SECONDS = 15
_MAX_PAUSE_SECONDS = 30
_PR_SET_PDEATHSIG = 1
_log = logging.getLogger(__name__)


class _ChildProcess:
    def __init__(self, name: str, argv: Sequence[str], after_exit: Callable[[int], None] | None = None) -> None:
        self.name = name
        self._argv = argv
        self._after_exit = after_exit
        self._process: subprocess.Popen[bytes] | None = None
        self._started = self._pause = self._restart_at = 0.0

    def keep_running(self) -> None:
        """Start the process if it is not running. The delay before a restart doubles while it keeps exiting early."""
        now = time.monotonic()
        if self._process and (status := self._process.poll()) is not None:
            exited_early = now - self._started < _MAX_PAUSE_SECONDS
            self._pause = min(self._pause * 2 + 0.5, _MAX_PAUSE_SECONDS) if exited_early else 0
            self._restart_at = now + self._pause
            _log.warning("The %s ended with status %d, and starts again in %g s", self.name, status, self._pause)
            self._reap()
        if self._process is None and now >= self._restart_at:
            prctl = ctypes.CDLL(None).prctl
            self._started = now
            # In its own session the child gets no Ctrl-C, so the supervisor can stop the children in order.
            self._process = subprocess.Popen(
                self._argv,
                stdin=subprocess.DEVNULL,
                start_new_session=True,
                preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),
            )

    @property
    def alive(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def stop(self) -> None:
        if self._process:
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_STOP_SECONDS)
            self._reap()

    def _reap(self) -> None:
        process, self._process = self._process, None
        assert process is not None
        process.kill()
        process.wait()
        if self._after_exit:
            self._after_exit(process.pid)


class Supervisor:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._service = open_service(settings)
        self._resources = WorkerResources(settings, self._service.installation_id())
        self._progress = Progress(_log.info)
        self._children: list[_ChildProcess] = []

    def run(self, *, with_example: bool) -> None:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(
                number, lambda *_: threading.Thread(target=self._progress.stop, args=[CancelledError()]).start()
            )
        try:
            with FileLock(self._settings.data / "up.lock", timeout=0):
                self._supervise(self._service, with_example)
        except Timeout:
            raise ConflictError(
                "already-running",
                f"`wheelyard up` is already running on {self._settings.data}.",
                "Stop that one first, or give this one another WHEELYARD_DATA.",
            ) from None

    def _supervise(self, service: Service, with_example: bool) -> None:
        settings, command = self._settings, [sys.executable, "-P", "-m", "wheelyard"]
        _log.info("Builds run in %s", self._resources.sandbox.name)
        admin_token(settings)
        # The worker needs the address too, for the links in notices and provenance.
        os.environ.update(WHEELYARD_HOST=settings.host, WHEELYARD_PORT=str(settings.port))
        try:
            if settings.redis_url is None:
                self._start(_ChildProcess("Redis", self._redis_command()), socket.AF_UNIX, str(redis_socket(settings)))
            api = _ChildProcess("API", [*command, "serve"])
            worker = _ChildProcess(
                "worker", [*command, "worker"], lambda pid: self._clean_up_after_worker(service, pid)
            )
            self._children.append(worker)
            worker.keep_running()
            self._start(
                api, socket.AF_INET6 if ":" in settings.host else socket.AF_INET, (settings.host, settings.port)
            )
            example = Example.queue_if_first(service, settings.own_url) if with_example else None
            with service.db.writing() as session:
                link = make_admin_link(session, settings)
            typer.echo(f"Dashboard:   {settings.own_url}/\nSign in:     {link}  (works once)")
            typer.echo(
                f"Admin token: {'WHEELYARD_ADMIN_TOKEN' if settings.admin_token else admin_token_file(settings)}"
            )
            if example:
                example.announce()
            while True:
                for child in self._children:
                    child.keep_running()
                if example and example.report():
                    example = None
                self._progress.sleep(_TICK_SECONDS)
        except CancelledError:
            _log.info("Stopping")
        finally:
            for child in reversed(self._children):
                child.stop()
            if settings.redis_url is None:
                remove_tree(redis_socket(settings).parent)

    def _start(self, child: _ChildProcess, family: socket.AddressFamily, address: str | tuple[str, int]) -> None:
        """Start a child process, and wait until it accepts connections."""
        self._children.append(child)
        child.keep_running()
        deadline = time.monotonic() + _START_SECONDS
        while child.alive and time.monotonic() < deadline:
            with socket.socket(family) as probe:
                if probe.connect_ex(address) == 0:
                    return
            self._progress.sleep(_TICK_SECONDS / 2)
        raise ServiceError("part-did-not-start", f"The {child.name} did not start.", "See its error message above.")

    def _redis_command(self) -> list[str]:
        path = redis_socket(self._settings)
        path.parent.mkdir(mode=0o700, exist_ok=True)
        if path.parent.lstat().st_uid != os.geteuid():
            raise ServiceError("foreign-folder", f"{path.parent} belongs to another user.", "Remove it, or set TMPDIR.")
        program = self._resources.layers.host_program("redis-server", LayerRole.REDIS, self._progress)
        options = {"port": "0", "unixsocket": path, "unixsocketperm": "600", "dir": path.parent}
        # Redis holds only wake-up messages, so persistence is off and its warning about forking does not apply.
        options |= {"save": "", "appendonly": "no", "logfile": self._settings.data / "redis.log", "loglevel": "warning"}
        return [str(program), *(argument for name, value in options.items() for argument in (f"--{name}", str(value)))]

    def _clean_up_after_worker(self, service: Service, pid: int) -> None:
        try:
            release_builds_of(service, worker_name(pid))
            remove_leftovers(service, self._resources)
        except Exception as error:
            _log.warning("Could not clean up after the stopped worker; the next sweep will retry: %s", error)
