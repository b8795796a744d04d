"""Celery, which only wakes workers. The database is the queue, so a lost or doubled message does no harm."""

import logging
import os
import tempfile
from pathlib import Path

from celery import Celery
from kombu import Exchange
from kombu.common import Broadcast
from kombu.exceptions import KombuError

from wheelyard.core.files import digest_of
from wheelyard.service.settings import Settings

WAKE_TASK = "wheelyard.wake"

_EVERYONE = Exchange("wheelyard", type="fanout")
_LONGEST_SOCKET_PATH = 100
_log = logging.getLogger(__name__)


def redis_socket(settings: Settings) -> Path:
    """Where the private Redis listens: in the data folder, unless that path is too long or odd for a socket URL."""
    path = settings.data / "run/redis.sock"
    if len(bytes(path)) <= _LONGEST_SOCKET_PATH and path.as_uri() == f"file://{path}":
        return path
    return Path(tempfile.gettempdir(), f"wheelyard-{os.geteuid()}-{digest_of(str(path))[:16]}", "redis.sock")


def create_celery(settings: Settings) -> Celery:
    app = Celery(
        "wheelyard", broker=settings.redis_url or f"redis+socket://{redis_socket(settings)}", set_as_current=False
    )
    app.conf.update(
        # To every worker, since only each knows whether it can take the build. None is ever stored or sent twice.
        task_queues=[Broadcast("wheelyard", exchange=_EVERYONE)],
        task_default_queue="wheelyard",
        task_ignore_result=True,
        task_publish_retry=False,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_transport_options={"socket_timeout": 10, "fanout_patterns": False},
    )
    return app


class Broker:
    def __init__(self, settings: Settings) -> None:
        self.celery = create_celery(settings)

    def wake(self, count: int = 1) -> None:
        """Call this after the commit. If Redis is away, the workers' own sweep finds the builds."""
        try:
            with self.celery.connection_for_write(transport_options={"max_retries": 0}) as connection:
                for _ in range(count):
                    self.celery.send_task(
                        WAKE_TASK, connection=connection, exchange=_EVERYONE.name, declare=[_EVERYONE]
                    )
        except (KombuError, OSError) as error:
            _log.warning("Redis did not take a wake-up, so builds start a few seconds late: %s", error)
