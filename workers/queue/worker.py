"""The Celery worker."""

import logging
import os
import shutil
import socket
import threading
import warnings
from collections.abc import Callable

from celery import signals
from celery.exceptions import SecurityWarning

from wheelyard.service import fleet
from wheelyard.service.broker import WAKE_TASK
from wheelyard.service.builds import claims
from wheelyard.service.context import Service
from wheelyard.service.database.tables import WorkerRow, now
from wheelyard.service.webhooks.notices import send_due_notices
from wheelyard.workers.queue.attempt import Attempt, WorkerStoppingError
from wheelyard.workers.queue.sweeping import remove_leftovers
from wheelyard.workers.workshop import Workshop

_LONGEST_SWEEP_SECONDS = 5
_REPORT_SECONDS = 5
_NOTICE_SECONDS = 1
_log = logging.getLogger(__name__)


def worker_name(pid: int) -> str:
    return f"{socket.gethostname()}-{pid}"


class Worker:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._workshop = Workshop(service.settings)
        self._name = worker_name(os.getpid())
        self._attempts: set[Attempt] = set()
        self._stopping = threading.Event()

    def run(self) -> None:
        """Returns after SIGTERM or SIGINT, when the running builds have been stopped and queued again."""
        sandbox, slots = self._workshop.sandbox, self._service.settings.slots
        _log.info("Worker %s: %d slot(s), sandbox %s. %s", self._name, slots, sandbox.name, sandbox.notice or "")
        celery = self._service.broker.celery

        @celery.task(name=WAKE_TASK)
        def wake() -> None:
            self._take_builds()

        signals.worker_shutting_down.connect(self._stop, weak=False)
        signals.setup_logging.connect(lambda **_: None, weak=False)  # having a receiver keeps our own set-up
        # It warns of root for the sake of pickled messages; ours are empty, and builds never run as root.
        warnings.simplefilter("ignore", SecurityWarning)
        self._repeat(self._report_in, _REPORT_SECONDS)
        self._repeat(self._sweep, min(self._service.settings.lease_seconds / 2, _LONGEST_SWEEP_SECONDS))
        self._repeat(self._send_notices, _NOTICE_SECONDS)
        celery.Worker(
            hostname=self._name,
            pool_cls="threads",
            concurrency=slots,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
            quiet=True,
        ).start()
        with self._service.db.writing() as session:
            fleet.sign_off(session, self._name)

    def _take_builds(self) -> None:
        while not self._stopping.is_set() and (claim := claims.claim_next(self._service, self._name)):
            attempt = Attempt(claim, self._workshop)
            self._attempts.add(attempt)
            try:
                if self._stopping.is_set():
                    attempt.progress.stop(WorkerStoppingError())
                _log.info("Build %d: started (%s, Python %s)", claim.build.id, claim.project.name, claim.build.python)
                attempt.run()
            finally:
                self._attempts.discard(attempt)

    def _stop(self, **_: object) -> None:
        self._stopping.set()
        for attempt in list(self._attempts):
            attempt.progress.stop(WorkerStoppingError())

    def _repeat(self, chore: Callable[[], None], seconds: float) -> None:
        def loop() -> None:
            while not self._stopping.is_set():
                try:
                    chore()
                except Exception as error:
                    _log.warning("%s failed, and will be tried again: %s", chore.__name__.strip("_"), error)
                self._stopping.wait(seconds)

        threading.Thread(target=loop, name=chore.__name__, daemon=True).start()

    def _report_in(self) -> None:
        settings = self._service.settings
        disk = shutil.disk_usage(settings.data)
        row = WorkerRow(
            name=self._name,
            sandbox=self._workshop.sandbox.name,
            slots=settings.slots,
            cores=len(os.sched_getaffinity(0)),
            disk_free=disk.free,
            disk_size=disk.total,
            seen_at=now(),
        )
        with self._service.db.writing() as session:
            fleet.report_in(session, row)

    def _sweep(self) -> None:
        """Makes up for dead workers and lost messages."""
        claims.expire_leases(self._service)
        if (idle := self._service.settings.slots - len(self._attempts)) and claims.has_queued(self._service):
            self._service.broker.wake(idle)
        remove_leftovers(self._service, self._workshop)

    def _send_notices(self) -> None:
        send_due_notices(self._service, self._workshop.downloader.client)
