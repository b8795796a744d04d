"""The rules for publishing an sdist that wheels do not need."""

from sqlmodel import Session, col, select

from wheelyard.service.database.tables import BuildRow, WheelRow
from wheelyard.wheels.sdists import other_sdist


def require_same_sdist(session: Session, build: BuildRow, sdist: WheelRow) -> None:
    """Raise if another build of the same request has published another sdist."""
    if build.matrix is None:
        return
    query = select(WheelRow).join(BuildRow).where(BuildRow.matrix == build.matrix, WheelRow.attempt == BuildRow.attempt)
    for other in session.exec(query.where(~col(WheelRow.rejected), WheelRow.sha256 != sdist.sha256)):
        if other.is_sdist:
            raise other_sdist(f"Build {other.build_id}")
