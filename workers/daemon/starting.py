"""Starts a worker, even on a disk that the builds of its killed predecessor have filled."""

import logging
import time

from wheelyard.core.errors import as_wheelyard_error
from wheelyard.core.settings import Settings
from wheelyard.service.context import open_service
from wheelyard.workers.daemon.sweeping import free_a_full_disk
from wheelyard.workers.daemon.worker import Worker
from wheelyard.workers.runtime.resources import WorkerResources
from wheelyard.workers.sandbox.machine import is_disk_exhausted

_PAUSE_SECONDS = 0.5
_log = logging.getLogger(__name__)


def start_worker(settings: Settings) -> Worker:
    """Return a worker that has reported in. With no space at all, wait for some."""
    has_said_so = False
    while True:
        free_a_full_disk(WorkerResources(settings))
        try:
            if not is_disk_exhausted(settings):
                (worker := Worker(open_service(settings))).join_fleet()
                return worker
        except Exception as error:
            if not _is_for_lack_of_space(error):
                raise
        if not has_said_so:
            _log.warning("The disk is full. The worker starts once there is space; `wheelyard gc` frees some")
        has_said_so = True
        time.sleep(_PAUSE_SECONDS)


def _is_for_lack_of_space(error: Exception) -> bool:
    return "disk is full" in as_wheelyard_error(error).message
