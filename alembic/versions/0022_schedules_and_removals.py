"""Schedules, and what outlives a removed project"""

import sqlalchemy as sa
from alembic import op

revision = "0022"
down_revision = "0021"

TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    _add_schedules()
    _add_removals()


def _add_schedules() -> None:
    op.add_column("project", sa.Column("schedule", sa.String(), nullable=True))
    _create_table(
        "schedule",
        ["project_id"],
        sa.Column("due_at", TIME, nullable=False),
        sa.Column("follows", sa.String(), nullable=True),
        sa.Column("seen_releases", sa.JSON(), nullable=True),
        sa.Column("failures", sa.Integer(), nullable=False),
        sa.Column("last_run_at", TIME, nullable=True),
        sa.Column("last_requests", sa.JSON(), nullable=False),
        sa.Column("last_note", sa.String(), nullable=True),
        sa.Column("last_error", sa.JSON(), nullable=True),
    )
    _create_table(
        "scheduled_request",
        ["first_build"],
        sa.Column("first_build", sa.Integer(), nullable=False, autoincrement=False),
        sa.Column("failures", sa.Integer(), nullable=False),
        sa.Column("retry_at", TIME, nullable=True),
        sa.ForeignKeyConstraint(["first_build"], ["build.id"], name="fk_scheduled_request_first_build"),
    )
    op.create_index("ix_schedule_due_at", "schedule", ["due_at"])
    op.create_index("ix_scheduled_request_project_id", "scheduled_request", ["project_id"])


def _add_removals() -> None:
    op.add_column("project", sa.Column("removed_at", TIME, nullable=True))
    _create_table(
        "removal",
        ["project_id"],
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("last_wheel_id", sa.Integer(), nullable=False),
        sa.Column("finished_at", TIME, nullable=True),
    )
    _create_table("reserved_name", ["name"], sa.Column("name", sa.String(), nullable=False))
    _create_table("freed_file", ["project_id", "sha256"], sa.Column("sha256", sa.String(), nullable=False))
    op.create_table(
        "retired_file",
        *(sa.Column(name, sa.String(), nullable=False) for name in ("filename", "channel", "variant", "sha256")),
        sa.PrimaryKeyConstraint("filename", "channel", "variant", name="pk_retired_file"),
    )
    for column in ("last_wheel_id", "finished_at"):
        op.create_index(f"ix_removal_{column}", "removal", [column])


def _create_table(name: str, key: list[str], *parts: sa.schema.SchemaItem) -> None:
    """Create a table whose rows belong to a project."""
    op.create_table(
        name,
        sa.Column("project_id", sa.Integer(), nullable=False, autoincrement=False),
        *parts,
        sa.PrimaryKeyConstraint(*key, name=f"pk_{name}"),
        sa.ForeignKeyConstraint(["project_id"], ["project.id"], name=f"fk_{name}_project_id"),
    )
