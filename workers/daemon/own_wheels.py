"""Offers the wheels of this service's projects to a build or a wheelhouse, as `WheelsAtHand.owned`."""

from collections.abc import Callable

from packaging.utils import canonicalize_name

from wheelyard.core.channels import RELEASE
from wheelyard.core.targets import Target
from wheelyard.service.catalogue.own_wheels import listed_wheels, owner_of_name
from wheelyard.service.context import Service
from wheelyard.service.database.tables import WheelRow
from wheelyard.workers.daemon.database_retries import retry_database
from wheelyard.workers.lock.model import WheelPin
from wheelyard.workers.sources.at_hand import file_of
from wheelyard.workers.sources.index import IndexFile


class OwnWheels:
    """Each name is looked up once per instance, so one resolution sees one state of the index."""

    def __init__(
        self, service: Service, target: Target, *, channel_of: Callable[[str], str] = lambda _name: RELEASE
    ) -> None:
        self._service = service
        self._target = target
        self._channel_of = channel_of
        self._known: dict[str, list[IndexFile] | None] = {}

    def __call__(self, name: str) -> list[IndexFile] | None:
        name = canonicalize_name(name)
        if name not in self._known:
            self._known[name] = retry_database(lambda: self._look_up(name), self._service.settings.lease_seconds)
        return self._known[name]

    def _look_up(self, name: str) -> list[IndexFile] | None:
        with self._service.db.reading() as session:
            if owner_of_name(session, name) is None:
                return None
            return list(map(_file_of, listed_wheels(session, name, self._channel_of(name), self._target)))


def _file_of(wheel: WheelRow) -> IndexFile:
    pin = WheelPin(
        name=wheel.distribution, version=wheel.version, filename=wheel.filename, sha256=wheel.sha256, built_here=True
    )
    return file_of(pin, wheel.requires_python, yanked=wheel.yanked is not None)
