"""Follow-up tasks of a finished build: verifying it, and bundling its inputs. They are queued like builds."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from sqlmodel import Session, col, select

from wheelyard.core.channels import RELEASE
from wheelyard.core.errors import ConflictError
from wheelyard.core.records import Status, Task, Verdict
from wheelyard.service.database.tables import BuildRow, ProjectRow, WheelRow, WorkerRow, columns_of, now

# Below the lowest priority that a request can have, which is -10.
_VERIFYING_PRIORITY = -11
_BUNDLE_LIFETIME = timedelta(days=1)
_VERDICT_FIELDS = {"verdict", "differences", "varied", "not_varied"}


def wheels_of(session: Session, build: BuildRow) -> list[WheelRow]:
    query = select(WheelRow).where(WheelRow.build_id == build.id, WheelRow.attempt == build.attempt)
    return list(session.exec(query.order_by(col(WheelRow.id))))


def stored_wheels_of(session: Session, build: BuildRow) -> list[WheelRow]:
    """Return the wheels of an ended build. Raise if it made none, or if retention has removed one."""
    wheels = wheels_of(session, build) if Status(build.status).ended else []
    if not wheels:
        raise ConflictError("no-wheel", f"Build {build.id} has no wheel.", "Choose a build that has made one.")
    if any(wheel.removed_at for wheel in wheels):
        raise ConflictError("file-expired", f"Retention has removed the wheel of build {build.id}.", "Build it again.")
    return wheels


def queue_follow_up(session: Session, build: BuildRow, task: Task, requested_by: str | None) -> BuildRow:
    """Queue a verification or a bundle of the build. If one is already queued or running, return that one."""
    if build.status != Status.SUCCEEDED:
        raise ConflictError("not-succeeded", f"Build {build.id} has not succeeded.", "Choose a successful build.")
    stored_wheels_of(session, build)
    if (earlier := latest_follow_up(session, build.id, task)) and not Status(earlier.status).ended:
        return earlier
    same = build.model_dump(include={"project_id", "from_fork", "ref"}) | columns_of(build.target)
    row = BuildRow(task=task, of_build=build.id, requested_by=requested_by, **same)
    if task is Task.VERIFY:
        row.priority, row.built_on = _VERIFYING_PRIORITY, build_location(session, build)
        row.needs = {name: value for name, value in build.needs.items() if name != "gpu"}  # verification runs no tests
    session.add(row)
    session.flush()
    return row


def latest_follow_up(session: Session, build_id: int, task: Task) -> BuildRow | None:
    query = select(BuildRow).where(BuildRow.of_build == build_id, BuildRow.task == task)
    return session.exec(query.order_by(col(BuildRow.id).desc())).first()


def build_location(session: Session, build: BuildRow) -> dict[str, str]:
    """Return the `built_on` record: the worker and machine that compiled the wheel, and the current time."""
    worker = session.get(WorkerRow, build.worker) if build.worker else None
    place = build.built_on or {"worker": build.worker or "", "machine": worker.machine if worker else ""}
    return place | {"since": now().isoformat()}


def follow_up(session: Session, ended: BuildRow) -> None:
    """Handle the verdict of a build or task that has just ended.

    A new verdict is copied to all builds of the same wheels. A build that has none inherits an existing verdict, or
    gets a verification task if its project asks for one.
    """
    build = session.get_one(BuildRow, ended.of_build or ended.id)
    if ended.task == Task.VERIFY or ended.varied:
        _propagate_verdict(session, ended, build)
    elif ended.task == Task.BUILD and ended.status == Status.SUCCEEDED:
        twins = _verdicts_of_twins(session, build, hashes := _hashes(session, build))
        judged = (
            session.get_one(BuildRow, twin).model_dump(include=_VERDICT_FIELDS)
            for twin, verdict in twins.items()
            if verdict != Verdict.UNVERIFIED
        )
        if facts := earlier_difference(session, build, hashes) or next(judged, None):
            build.sqlmodel_update(facts)
        elif _wants_verdict(session, build) and not _any_verifying(session, twins):
            queue_follow_up(session, build, Task.VERIFY, None)


def live_bundles(session: Session) -> set[str]:
    """Return the hashes of the bundles that have not expired."""
    query = select(BuildRow.bundle_sha256).where(col(BuildRow.of_build).is_not(None), BuildRow.task == Task.BUNDLE)
    recent = col(BuildRow.finished_at).is_(None) | (col(BuildRow.finished_at) > now() - _BUNDLE_LIFETIME)
    return {sha256 for sha256 in session.exec(query.where(recent)) if sha256}


def has_bundle(row: BuildRow) -> bool:
    return bool(row.bundle_sha256 and row.finished_at and now() - row.finished_at < _BUNDLE_LIFETIME)


def earlier_difference(session: Session, build: BuildRow, hashes: set[str]) -> dict[str, Any] | None:
    """Return the verdict fields of an earlier `differs` result for these wheels and this build's lock, or None."""
    records = session.exec(select(WheelRow.differed).where(col(WheelRow.sha256).in_(hashes)))
    return next((record["facts"] for record in records if record and record["lock"] == build.lock_digest), None)


def _wants_verdict(session: Session, build: BuildRow) -> bool:
    wanted = session.get_one(ProjectRow, build.project_id).verify
    covered = wanted == "all" or (wanted == "releases" and build.channel == RELEASE)
    return covered and build.verify is not False and bool(wheels_of(session, build))


def _any_verifying(session: Session, build_ids: Iterable[int]) -> bool:
    query = select(BuildRow.task, BuildRow.status).where(col(BuildRow.of_build).in_(list(build_ids)))
    return any(task == Task.VERIFY and not Status(status).ended for task, status in session.exec(query))


def _propagate_verdict(session: Session, source: BuildRow, build: BuildRow) -> None:
    """Copy a verdict to all builds of the same wheels. Once a wheel has differed, no later verdict changes that."""
    facts = source.model_dump(include=_VERDICT_FIELDS)
    for wheel in wheels_of(session, build) if source.verdict == Verdict.DIFFERS else ():
        wheel.differed = {"lock": build.lock_digest, "facts": facts}
    facts = earlier_difference(session, build, hashes := _hashes(session, build)) or facts
    for twin, verdict in _verdicts_of_twins(session, build, hashes).items():
        if facts["varied"] and (facts["verdict"] != Verdict.UNVERIFIED or verdict == Verdict.UNVERIFIED):
            session.get_one(BuildRow, twin).sqlmodel_update(facts)


def _hashes(session: Session, build: BuildRow) -> set[str]:
    """Not the sdist's: builds that share it can still have different wheels."""
    return {wheel.sha256 for wheel in wheels_of(session, build) if not wheel.is_sdist}


def _verdicts_of_twins(session: Session, build: BuildRow, hashes: set[str]) -> dict[int, str]:
    """Map the id of each build that made these wheels from the same project and lock, this one too, to its verdict."""
    query = (
        select(BuildRow.id, BuildRow.project_id, BuildRow.verdict)
        .join(WheelRow)
        .where(col(WheelRow.sha256).in_(hashes), WheelRow.attempt == BuildRow.attempt)
    )
    # The project is compared here: the database would start from its index, and read all of its builds.
    found = session.exec(query.where(BuildRow.lock_digest == build.lock_digest))
    return {twin: verdict for twin, project_id, verdict in found if project_id == build.project_id}
