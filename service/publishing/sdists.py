"""The rules for publishing an sdist that wheels do not need."""

from packaging.utils import parse_sdist_filename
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


def is_outdated_by(sdist_name: str, wheel: WheelRow) -> bool:
    """pip takes the highest version, so a branch must not keep an sdist whose version its wheels have left."""
    version = str(parse_sdist_filename(sdist_name)[1])
    return wheel.version != version and not (wheel.against and wheel.version.startswith((f"{version}+", f"{version}.")))
