"""Says what removing a project takes away, for the confirmation."""

from packaging.utils import canonicalize_name
from pydantic import BaseModel, ByteSize, Field
from sqlalchemy import Text, cast
from sqlmodel import Session, col, func, select

from wheelyard.core.errors import list_choices
from wheelyard.core.records import Status, Task
from wheelyard.service.catalogue.own_wheels import owner_of_name
from wheelyard.service.database.summaries import BuildCountRow
from wheelyard.service.database.tables import BuildRow, DistributionRow, PackageRow, ProjectRow, TokenRow, WheelRow


class RemovalSummary(BaseModel, frozen=True):
    project: str
    builds: int
    unfinished_builds: int = Field(description="Those of `builds` that are queued or running. They are cancelled.")
    files: int = Field(description="Stored wheels and sdists.")
    size: int = Field(description="The bytes of `files`.")
    revoked_tokens: list[str] = Field(description="Tokens for this project alone.")
    narrowed_tokens: list[str] = Field(description="Tokens that keep their other projects.")
    names: list[str] = Field(description="Its distribution names. They stay reserved, and are not passed on.")
    wheelhouses: list[int] = Field(description="Wheelhouses that have one of its wheels. They keep it.")
    consequences: list[str] = Field(default=[], description="The same in sentences, to show to a person.")


def summarise_removal(session: Session, project: ProjectRow) -> RemovalSummary:
    counts = select(BuildCountRow.status, BuildCountRow.builds).where(BuildCountRow.project_id == project.id)
    builds = dict(session.exec(counts).all())
    stored = select(WheelRow.sha256, WheelRow.size).join(BuildRow).distinct()
    stored = stored.where(BuildRow.project_id == project.id, BuildRow.task == Task.BUILD)
    files = stored.where(col(WheelRow.removed_at).is_(None)).subquery()
    count, size = session.exec(select(func.count(), func.coalesce(func.sum(files.c.size), 0))).one()
    users = select(PackageRow.wheelhouse_id).where(col(PackageRow.sha256).in_(select(files.c.sha256))).distinct()
    tokens = [token for token in tokens_limited_to(session, project.id) if token.revoked_at is None]
    summary = RemovalSummary(
        project=project.name,
        builds=sum(builds.values()),
        unfinished_builds=builds.get(Status.QUEUED, 0) + builds.get(Status.RUNNING, 0),
        files=count,
        size=size,
        revoked_tokens=[token.name for token in tokens if token.project_ids == [project.id]],
        narrowed_tokens=[token.name for token in tokens if token.project_ids != [project.id]],
        names=owned_names(session, project),
        wheelhouses=sorted(session.exec(users)),
    )
    return summary.model_copy(update={"consequences": _in_sentences(summary)})


def tokens_limited_to(session: Session, project_id: int) -> list[TokenRow]:
    likely = select(TokenRow).where(cast(TokenRow.project_ids, Text).contains(str(project_id))).order_by(TokenRow.name)
    return [token for token in session.exec(likely) if project_id in (token.project_ids or ())]


def owned_names(session: Session, project: ProjectRow) -> list[str]:
    names = set(session.exec(select(DistributionRow.name).where(DistributionRow.project_id == project.id)))
    if (owner := owner_of_name(session, project.name)) and owner.id == project.id:
        names.add(canonicalize_name(project.name))
    return sorted(names)


def _in_sentences(summary: RemovalSummary) -> list[str]:
    size, names = ByteSize(summary.size).human_readable(separator=" "), list_choices(summary.names)
    wheelhouses = list_choices(f"#{number}" for number in summary.wheelhouses)
    sentences = {
        "Its settings, recipe and secrets are deleted.": True,
        f"Builds deleted, with their logs: {summary.builds:,}.": True,
        f"Queued or running builds cancelled: {summary.unfinished_builds:,}.": summary.unfinished_builds,
        f"Files deleted: {summary.files:,} ({size}). Their names can never get other bytes.": summary.files,
        f"Tokens revoked: {list_choices(summary.revoked_tokens)}.": summary.revoked_tokens,
        f"Tokens that keep their other projects: {list_choices(summary.narrowed_tokens)}.": summary.narrowed_tokens,
        f"Names that stay reserved, so that pip gets no stranger's package in their place: {names}.": summary.names,
        f"Wheelhouses that keep their copy of its wheels: {wheelhouses}.": summary.wheelhouses,
        "A file that another project's lock needs is kept for that lock, and is on no index.": summary.files,
    }
    return [sentence for sentence, applies in sentences.items() if applies]
