"""Fills a database with the rows of a large installation."""

from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

from sqlalchemy import insert
from sqlmodel import SQLModel

from wheelyard.core.channels import RELEASE
from wheelyard.core.files import digest_of
from wheelyard.core.records import Status, StepName
from wheelyard.service.context import Service
from wheelyard.service.database import tables
from wheelyard.service.database.connection import Database
from wheelyard.storage.kept_records import KeptFiles, record_key
from wheelyard.wheels.artifacts import Artifact

WORKER = "idle"


class Rows:
    """Collects rows, and writes them in one transaction. Project number 7 is named `p7`, as is its distribution."""

    def __init__(self, projects: int) -> None:
        self._rows: dict[type[SQLModel], list[dict[str, Any]]] = {}
        self._defaults: dict[type[SQLModel], dict[str, Any]] = {}
        self._then = tables.now() - timedelta(days=1)
        self._builds = 0
        for number in range(1, projects + 1):
            self._add(tables.ProjectRow, id=number, name=f"p{number}", source="pypi:demo==1.0", verify="none")
            self._add(tables.DistributionRow, name=f"p{number}", project_id=number)
            named = dict.fromkeys(("repository", "title", "author", "branch", "commit"), "demo")
            state = {"forge": "gitea", "from_fork": False, "is_open": True, "changed_at": self._then, "first_build": 1}
            self._add(tables.PullRow, project_id=number, number=1, **named | state)

    def add_worker(self) -> None:
        offer = dict.fromkeys(("memory", "slot_memory", "disk_free", "disk_size"), 1 << 36)
        tomorrow = tables.now() + timedelta(days=1)  # it sends no heartbeat, and must stay alive
        self._add(tables.WorkerRow, name=WORKER, sandbox="docker", slots=1, cores=8, seen_at=tomorrow, **offer)

    def add_token(self, name: str) -> None:
        self._add(tables.TokenRow, name=name, sha256=digest_of(name), role="read")

    def add_queued(self, project: int, **fields: Any) -> int:
        self._builds += 1
        target = {"python": "3.12", "variant": "cpu", "platform": "linux_x86_64", "ref": "main"}
        self._add(tables.BuildRow, id=self._builds, project_id=project, **target | fields)
        return self._builds

    def add_ended(self, project: int, status: Status, **fields: Any) -> int:
        times = {"started_at": self._then, "finished_at": self._then + timedelta(seconds=40)}
        build_id = self.add_queued(project, status=status, attempt=1, **times | fields)
        for name in StepName:
            self._add(tables.StepRow, build_id=build_id, attempt=1, name=name, status="succeeded", seconds=4)
        return build_id

    def add_wheel(
        self, project: int, channel: str = RELEASE, sha256: str | None = None, *, listed: bool = True, **fields: Any
    ) -> None:
        """Add a successful build with one wheel, whose version is `1.` and the build's id."""
        number = self.add_ended(project, Status.SUCCEEDED, channel=channel, **fields)
        names = {"channel": channel, "variant": "cpu", "distribution": f"p{project}"}
        names["filename"] = f"p{project}-1.{number}-py3-none-any.whl"
        hashes = dict.fromkeys(("sha256", "metadata_sha256", "lock_sha256"), sha256 or digest_of(number))
        facts = {"attempt": 1, "size": 1000, "version": f"1.{number}", "created_at": self._then}
        self._add(tables.WheelRow, id=number, build_id=number, **names | hashes | facts)
        if listed:
            self._add(tables.ListingRow, wheel_id=number, target="", fetched_at=self._then, **names)

    def add_wheelhouse(self, number: int) -> None:
        """Add a wheelhouse that has succeeded, with a chain of five published packages."""
        target = {"python": "3.12", "platform": "linux_x86_64"}
        self._add(tables.WheelhouseRow, id=number, file="requirements.txt", status=Status.SUCCEEDED, **target)
        usual = {"version": "1.0", "origin": "published", "source": "", "state": "ready", "is_installed": True}
        for position in range(5):
            name = f"w{position}"
            facts = usual | {"id": name, "name": name, "requires": [f"w{position - 1}"] if position else []}
            self._add(tables.PackageRow, wheelhouse_id=number, position=position, name=name, facts=facts)

    def by_table(self) -> Iterator[tuple[type[SQLModel], list[dict[str, Any]]]]:
        for table, rows in self._rows.items():
            for start in range(0, len(rows), 1000):
                yield table, [self._defaults[table] | row for row in rows[start : start + 1000]]

    def write(self, db: Database) -> None:
        with db.writing() as session:
            for table, rows in self.by_table():
                session.connection().execute(insert(table), rows)

    def _add(self, table: type[SQLModel], **fields: Any) -> None:
        if table not in self._rows:
            optional = {name: field for name, field in table.model_fields.items() if not field.is_required()}
            defaults = {name: field.get_default(call_default_factory=True) for name, field in optional.items()}
            self._rows[table], self._defaults[table] = [], {k: v for k, v in defaults.items() if k != "id"}
        self._rows[table].append(fields)


def long_queue(size: int) -> Rows:
    """Ten projects with some history, and `size` queued builds. The older half waits for a GPU that no worker has."""
    rows = Rows(10)
    for number in range(100):
        rows.add_wheel(number % 10 + 1)
    for number in range(size):
        rows.add_queued(number % 10 + 1, needs={"gpu": True} if number < size // 2 else {})
    rows.add_wheelhouse(1)
    rows.add_worker()
    return rows


def many_projects(size: int) -> Rows:
    """`size` projects, each with a token, a wheel, a failed build and a queued one, and as many wheelhouses."""
    rows = Rows(size)
    for project in range(1, size + 1):
        rows.add_wheel(project)
    for project in range(1, size + 1):
        rows.add_ended(project, Status.FAILED)
    for project in range(1, size + 1):
        rows.add_queued(project)
        rows.add_token(f"ci-{project}")
        rows.add_wheelhouse(project)
    rows.add_worker()
    return rows


def many_wheels(size: int) -> Rows:
    """One project with `size` wheels. Nine in ten are releases. The rest are on `main`, or on a branch each."""
    rows = Rows(1)
    for number in range(1, size + 1):
        # The oldest differ, so that a filter has to look far back.
        odd = {"python": "3.9", "ref": "old"} if number < 60 else {}
        if number % 20:
            rows.add_wheel(1, RELEASE if number % 10 else f"branch/b{number}", **odd)
        else:
            rows.add_wheel(1, "branch/main", listed=number > size - 20, **odd)  # each replaces the one before
    rows.add_wheelhouse(1)
    rows.add_worker()
    return rows


def stored_wheels(service: Service, count: int) -> None:
    """Store wheels with their files and cache records. Half are releases, which retention must pass over."""
    rows = Rows(1)
    for number in range(count):
        blob = service.artifacts.add(b"%d" % number)
        record = KeptFiles(wheels=(Artifact(filename=f"{number}.whl", sha256=blob.sha256, size=blob.size),))
        service.artifacts.storage.write(record_key(blob.sha256), record.model_dump_json().encode())
        rows.add_wheel(1, f"branch/b{number}" if number % 2 else RELEASE, blob.sha256)
    rows.write(service.db)


Shape = Callable[[int], Rows]
