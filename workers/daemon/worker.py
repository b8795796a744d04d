"""The Celery worker."""

import logging
import os
import shutil
import socket
import threading
import time
import warnings
from collections.abc import Callable

from celery import signals
from celery.exceptions import SecurityWarning

from wheelyard.core.errors import WheelyardError
from wheelyard.service.broker import WAKE_TASK
from wheelyard.service.builds import claims
from wheelyard.service.context import Service
from wheelyard.service.database.encryption.health import key_trouble
from wheelyard.service.database.tables import WorkerRow, now
from wheelyard.service.fleet import heartbeats
from wheelyard.service.outbox.kinds import Kind
from wheelyard.service.outbox.sending import send_due_calls
from wheelyard.workers.daemon.attempt import Attempt, WorkerStoppingError
from wheelyard.workers.daemon.call_kinds import CALL_KINDS
from wheelyard.workers.daemon.local_cleanup import collect_garbage
from wheelyard.workers.daemon.sweeping import remove_leftovers
from wheelyard.workers.runtime.resources import WorkerResources
from wheelyard.workers.sandbox import machine

_LONGEST_SWEEP_SECONDS = 5
_OUTBOX_SECONDS = 1
_GC_WHEN_FULL_SECONDS = 300
_log = logging.getLogger(__name__)


def worker_name(pid: int) -> str:
    return f"{socket.gethostname()}-{pid}"


class Worker:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._settings = service.settings
        self._resources = WorkerResources(service.settings, service.installation_id())
        self._name = worker_name(os.getpid())
        self._attempts: set[Attempt] = set()
        self._slots = threading.Semaphore(self._settings.slots)
        self._stopping = threading.Event()
        self._in_contact_since: float | None = None
        self._unanswered_wake = False
        self._was_woken = False
        self._listening = False

    def join_fleet(self) -> None:
        claims.release_builds_of(self._service, self._name)  # a restarted container has its predecessor's name
        self._report_in()

    def run(self) -> None:
        """Returns after SIGTERM or SIGINT, when the running builds have been stopped and queued again."""
        sandbox, slots = self._resources.sandbox, self._settings.slots
        celery = self._service.broker.celery

        @celery.task(name=WAKE_TASK)
        def wake() -> None:
            self._take_builds()

        signals.worker_shutting_down.connect(self._stop, weak=False)
        signals.worker_ready.connect(self._start_listening, weak=False)
        signals.setup_logging.connect(lambda **_: None, weak=False)  # a receiver stops Celery from setting up logs
        # Celery warns against root because of pickled messages. Ours are empty, and builds never run as root.
        warnings.simplefilter("ignore", SecurityWarning)
        _log.info("Worker %s: %d slot(s), sandbox %s. %s", self._name, slots, sandbox.name, sandbox.notice or "")
        often = min(self._settings.lease_seconds / 2, _LONGEST_SWEEP_SECONDS)
        for chore in (self._report_in, self._sweep, self._remove_leftovers, self._collect_garbage):
            self._repeat(chore, often)
        for kind in CALL_KINDS:
            self._keep_sending(kind)
        try:
            celery.Worker(
                hostname=self._name,
                pool_cls="threads",
                # One more thread takes the wake-ups of a busy worker. While any is unread, Celery spins on a core.
                concurrency=slots + 1,
                without_gossip=True,
                without_mingle=True,
                without_heartbeat=True,
                quiet=True,
            ).start()
        finally:
            self._stop()
            for _ in range(slots):
                self._slots.acquire()
        with self._service.db.writing() as session:
            heartbeats.sign_off(session, self._name)

    def _start_listening(self, **_: object) -> None:
        """Wake-ups sent before now were lost. One sent now would be too: Celery says "ready" before it subscribes."""
        self._listening, self._unanswered_wake = True, False
        self._take_builds_unasked(self._settings.slots)

    def _take_builds_unasked(self, slots: int) -> None:
        for _ in range(slots):
            threading.Thread(target=self._take_builds, name="without-redis").start()

    def _take_builds(self) -> None:
        self._unanswered_wake, self._was_woken = False, True
        while self._slots.acquire(blocking=False):
            self._was_woken = False
            try:
                self._build_until_idle()
            finally:
                self._slots.release()
            if not self._was_woken:  # a wake-up that found no free slot may be for a build queued after the last claim
                return

    def _build_until_idle(self) -> None:
        while not self._stopping.is_set() and (claim := claims.claim_next(self._service, self._name)):
            if error := self._run(Attempt(claim, self._resources)):
                _log.info("Build %d: %s", claim.build.id, error.message, extra={**claim.labels, "code": error.code})
                self._report_in()  # checks this machine; if it is faulty, it takes no more builds
            else:
                _log.info("Build %d: succeeded", claim.build.id, extra=claim.labels)

    def _run(self, attempt: Attempt) -> WheelyardError | None:
        self._attempts.add(attempt)
        try:
            if self._stopping.is_set():
                attempt.progress.stop(WorkerStoppingError())
            return attempt.run()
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
        settings, sandbox, whole = self._settings, self._resources.sandbox, self._resources.sandbox.capacity
        disk, trouble = shutil.disk_usage(settings.data), machine.disk_trouble(settings) or sandbox.trouble()
        trouble = trouble or self._service.artifacts.trouble() or key_trouble(self._service.db)
        row = WorkerRow(
            name=self._name,
            machine=machine.machine_id(),
            sandbox=sandbox.name,
            slots=settings.slots,
            cores=whole.cores,
            memory=whole.memory,
            disk_free=disk.free,
            disk_size=disk.total,
            gpu=sandbox.has_gpu,
            trouble=trouble.message if trouble else None,
            seen_at=now(),
        )
        with self._service.db.writing() as session:
            neighbours = [other for other in heartbeats.live_workers(session) if other.machine == row.machine]
            slots = settings.slots + sum(other.slots for other in neighbours if other.name != row.name)
            share = machine.share_of(settings, slots, whole)
            row.slot_cores, row.slot_memory = share.cores, share.memory
            if not self._stopping.is_set():
                heartbeats.report_in(session, row)
        if settings.heartbeat_file and not trouble:
            settings.heartbeat_file.touch()

    def _sweep(self) -> None:
        """Queue the builds of dead workers again, and start waiting builds whose wake-up message was lost."""
        since, self._in_contact_since = self._in_contact_since or time.monotonic(), None
        # After an outage of the database every lease has lapsed, so living workers first get time to renew theirs.
        if time.monotonic() - since > self._settings.lease_seconds / 2:
            claims.expire_leases(self._service)
        idle = self._settings.slots - len(self._attempts)
        if claims.has_work_for(self._service, self._name) and idle:
            # If the last sweep's wake-up never arrived, Redis is down or Celery has stopped listening.
            unanswered, self._unanswered_wake = self._unanswered_wake, True
            if unanswered and self._listening:  # until then, Celery itself reports a Redis that it cannot reach
                _log.warning("No wake-up came through Redis, so the queue is read without one")
            self._take_builds_unasked(idle if unanswered else 0)
            self._service.broker.wake(idle)
        else:
            self._unanswered_wake = False
        self._in_contact_since = since

    def _remove_leftovers(self) -> None:
        remove_leftovers(self._service, self._resources)

    def _collect_garbage(self) -> None:
        stamp, hours = self._settings.data / "last-gc", self._settings.gc_hours
        if not stamp.exists():
            stamp.touch()
        pause = min(hours * 3600, _GC_WHEN_FULL_SECONDS) if machine.disk_trouble(self._settings) else hours * 3600
        if hours and time.time() - stamp.stat().st_mtime > pause:
            stamp.touch()
            removed = list(collect_garbage(self._service, self._resources, dry_run=False))
            size = sum(removal.size for removal in removed)
            _log.info("Retention removed %d things, %.1f MB", len(removed), size / 1e6, extra={"bytes": size})

    def _keep_sending(self, kind: Kind) -> None:
        def send_calls() -> None:
            send_due_calls(self._service, self._resources.downloader.client, kind)

        self._repeat(send_calls, _OUTBOX_SECONDS)
