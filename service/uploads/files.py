"""Chooses the files that an upload sends."""

from sqlmodel import Session, col, or_, select

from wheelyard.service.database.tables import BuildRow, ProjectRow, ReleaseRow, WheelRow


def files_to_upload(session: Session, subject: BuildRow, *, with_held: bool) -> list[WheelRow]:
    """Return the files of a build or, if it is the first of a release, of that release. Each file comes once.

    The sdist is last, so that nobody compiles it while the wheels are on their way.
    """
    builds = BuildRow.id == subject.id
    query = select(WheelRow).join(BuildRow).where(WheelRow.attempt == BuildRow.attempt)
    query = query.where(or_(builds, BuildRow.matrix == subject.id) if session.get(ReleaseRow, subject.id) else builds)
    variants = session.get_one(ProjectRow, subject.project_id).upload_variants
    files: dict[tuple[str, str], WheelRow] = {}
    rows = session.exec(query.order_by(col(WheelRow.id))).all()
    yanked = {row.sha256 for row in rows if row.yanked is not None}  # a yank marks the file in one variant only
    for row in (row for row in rows if row.sha256 not in yanked):
        is_offered = (with_held if row.held else not row.unlisted_reason) and not row.removed_at
        # The sdist is the same in every variant. Of two wheels with one name in a variant, the first gets listed.
        if is_offered and (row.is_sdist or not variants or row.variant in variants):
            files.setdefault((row.filename, "" if row.is_sdist else row.variant), row)
    distinct = {(row.filename, row.sha256): row for row in files.values()}
    return sorted(distinct.values(), key=lambda row: (row.is_sdist, row.filename))
