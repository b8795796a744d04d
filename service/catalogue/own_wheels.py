"""Which distribution names belong to projects here, and the wheels that other builds may take of them."""

from collections.abc import Iterator
from itertools import combinations

from packaging.utils import canonicalize_name
from sqlmodel import Session, col, select

from wheelyard.core.targets import Target, cuda_of, variant_of
from wheelyard.service.database.tables import DistributionRow, ListingRow, ProjectRow, ReservedNameRow, WheelRow


def owner_of_name(session: Session, name: str) -> ProjectRow | None:
    """Return the project that owns a distribution's name, however it is spelled. This checks no permission.

    A project owns what it has published. Until it first publishes, it owns its own name, so that a stranger's package
    cannot stand in for it. One whose source is on the upstream index does not: that package is the same one.
    A removed project keeps its names until another publishes them, or an admin frees them.
    """
    name = canonicalize_name(name)
    if published := session.exec(select(ProjectRow).join(DistributionRow).where(DistributionRow.name == name)).first():
        return published
    has_published = select(DistributionRow.name).where(DistributionRow.project_id == ProjectRow.id).exists()
    alike = select(ProjectRow.id).where(col(ProjectRow.name).ilike(name.replace("-", "%")))
    for project in session.exec(select(ProjectRow).where(col(ProjectRow.id).in_(alike), ~has_published)):
        if canonicalize_name(project.name) == name and not project.source.lower().startswith("pypi:"):
            return project
    return session.exec(select(ProjectRow).join(ReservedNameRow).where(ReservedNameRow.name == name)).first()


def listed_wheels(session: Session, name: str, channel: str, target: Target) -> list[WheelRow]:
    """Return what the channel offers of a distribution, in the variant closest to the target's that has any of it."""
    for variant in usable_variants(target):
        place = (ListingRow.channel == channel, ListingRow.variant == variant, ListingRow.distribution == name)
        listed = session.exec(select(WheelRow).join(ListingRow).where(*place).order_by(col(WheelRow.id)))
        if wheels := [row for row in listed if not row.is_sdist]:
            return wheels
    return []


def usable_variants(target: Target) -> Iterator[str]:
    """Yield the target's own variant, then those with fewer of its frameworks, and then the same for the CPU."""
    for cuda in dict.fromkeys([cuda_of(target.variant), None]):
        for count in range(len(target.against), -1, -1):
            yield from (variant_of(cuda, against) for against in combinations(target.against, count))
