"""Messages over Redis: Celery wake-ups for workers, and change notifications for log streams.

The database is the queue, so a lost or duplicated message does no harm.
"""

import logging
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from urllib.parse import parse_qsl, urlencode

import redis
from celery import Celery
from kombu import Exchange
from kombu.common import Broadcast
from kombu.exceptions import KombuError

from wheelyard.core.errors import InputError
from wheelyard.core.files import digest_of
from wheelyard.core.settings import Settings

WAKE_TASK = "wheelyard.wake"

_ALL_WORKERS = Exchange("wheelyard", type="fanout")
_CHANGES_CHANNEL = "wheelyard.changes"
_LONGEST_SOCKET_PATH = 100
_log = logging.getLogger(__name__)


def redis_socket(settings: Settings) -> Path:
    """Return the private Redis's socket path: in the data folder, unless that is too long or needs URL escaping."""
    path = settings.data / "run/redis.sock"
    if len(bytes(path)) <= _LONGEST_SOCKET_PATH and path.as_uri() == f"file://{path}":
        return path
    return Path(tempfile.gettempdir(), f"wheelyard-{os.geteuid()}-{digest_of(str(path))[:16]}", "redis.sock")


def _redis_url(settings: Settings) -> str:
    """Return a URL that Celery and redis-py read alike. Left to itself, Celery would check no certificate."""
    url = settings.redis_url or f"redis+socket://{redis_socket(settings)}"
    if not url.lower().startswith("rediss://"):
        return url
    server, _, query = url.partition("?")
    options = ({"ssl_ca_certs": str(settings.ca_bundle)} if settings.ca_bundle else {}) | dict(parse_qsl(query))
    options["ssl_cert_reqs"] = options.get("ssl_cert_reqs", "required").lower().removeprefix("cert_")
    if options["ssl_cert_reqs"] not in ("required", "optional", "none"):
        raise InputError(
            "bad-setting",
            "`ssl_cert_reqs` in WHEELYARD_REDIS_URL must be required, optional or none.",
            "Leave it out, and the server's certificate is checked.",
        )
    return f"rediss://{server.partition('://')[2]}?{urlencode(options)}"


def connect_to_redis(settings: Settings, timeout: float) -> "redis.Redis":
    address = _redis_url(settings).replace("redis+socket://", "unix://")
    return redis.Redis.from_url(address, socket_timeout=timeout, socket_connect_timeout=timeout, retry=None)


def create_celery(settings: Settings) -> Celery:
    app = Celery("wheelyard", broker=_redis_url(settings), set_as_current=False)
    app.conf.update(
        # Broadcast, since only a worker knows whether it can take a build. Messages are never stored or resent.
        task_queues=[Broadcast("wheelyard", exchange=_ALL_WORKERS)],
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
        self._settings = settings
        self._listeners: dict[object, tuple[int, Callable[[], object]]] = {}
        self._subscribed = threading.Lock()

    @cached_property
    def redis(self) -> "redis.Redis":
        return connect_to_redis(self._settings, timeout=2)

    def announce(self, build_id: int) -> None:
        """Notify the build's log streams of a change. They also poll, so a lost notification only delays them."""
        with suppress(redis.RedisError, ValueError):
            self.redis.publish(_CHANGES_CHANNEL, build_id)

    @contextmanager
    def listening(self, build_id: int, on_change: Callable[[], object]) -> Iterator[None]:
        """Call `on_change`, from another thread, whenever this build is announced."""
        self._listeners[key := object()] = (build_id, on_change)
        if self._subscribed.acquire(blocking=False):
            threading.Thread(target=self._listen, name="announcements", daemon=True).start()
        try:
            yield
        finally:
            del self._listeners[key]

    def _listen(self) -> None:
        """Dispatch announcements until the connection fails. The next listener starts a new thread."""
        with suppress(redis.RedisError, ValueError, RuntimeError), self.redis.pubsub() as subscription:
            subscription.subscribe(_CHANGES_CHANNEL)
            while True:
                message = subscription.get_message(ignore_subscribe_messages=True, timeout=60)
                for build_id, on_change in list(self._listeners.values()):
                    if message and message["data"] == b"%d" % build_id:
                        on_change()
        self._subscribed.release()

    def wake(self, count: int = 1) -> None:
        """Wake the workers. Call this after the commit. If Redis is down, their periodic sweep finds the builds."""
        try:
            with self.celery.connection_for_write(transport_options={"max_retries": 0}) as connection:
                for _ in range(count):
                    self.celery.send_task(
                        WAKE_TASK, connection=connection, exchange=_ALL_WORKERS.name, declare=[_ALL_WORKERS]
                    )
        except (KombuError, OSError) as error:
            _log.warning("Could not wake the workers through Redis, so builds start a few seconds late: %s", error)
