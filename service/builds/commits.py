"""Keeps the builds of a matrix on one commit, and tells when a branch had moved past a commit."""

from collections.abc import Sequence
from datetime import datetime

from sqlmodel import col, select, update

from wheelyard.core.records import Status
from wheelyard.service.builds.claims import Claim
from wheelyard.service.database.tables import BuildRow


def agree_on_commit(claim: Claim, found: str) -> str:
    """Return the commit of the build's matrix. The first of its builds to find one decides for all."""
    with claim.writing() as (session, build):
        if build.wanted_commit is not None:
            return build.wanted_commit
        matrix = update(BuildRow).where(col(BuildRow.matrix) == build.matrix)
        session.exec(matrix.values(wanted_commit=found))
        session.exec(matrix.where(col(BuildRow.status) == Status.QUEUED).values(commit=found))
        return found


def agree_on_release(claim: Claim, found: str) -> str:
    """Like `agree_on_commit`, for a `pypi:NAME` project. A build's ref is then the version."""
    with claim.writing() as (session, build):
        if build.ref is not None:
            return build.ref
        request = col(BuildRow.matrix) == build.matrix if build.matrix else col(BuildRow.id) == build.id
        session.exec(update(BuildRow).where(request).values(ref=found))
        return found


def first_request_for(claim: Claim, ref: str | None, commits: Sequence[str]) -> datetime | None:
    """Return when a build of this project and ref was first queued for any of these commits."""
    with claim.writing() as (session, build):
        query = select(BuildRow.created_at).where(BuildRow.project_id == build.project_id, BuildRow.ref == ref)
        return session.exec(query.where(col(BuildRow.commit).in_(commits)).order_by(col(BuildRow.id))).first()
