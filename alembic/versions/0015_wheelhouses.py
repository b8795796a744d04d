"""Wheelhouses, their packages, and the jobs that build those"""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    time = sa.DateTime(timezone=True)
    op.add_column("build", sa.Column("wheelhouse", sa.Integer()))
    op.create_table(
        "wheelhouse",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("file", sa.String(), nullable=False),
        sa.Column("python", sa.String(), nullable=False),
        sa.Column("platform", sa.String(), nullable=False),
        sa.Column("from_source", sa.JSON(), nullable=False),
        sa.Column("requested_by", sa.String()),
        sa.Column("status", sa.String(), nullable=False),
        sa.Column("pinned", sa.Boolean(), nullable=False),
        sa.Column("planner", sa.Integer()),
        sa.Column("rounds", sa.Integer(), nullable=False),
        sa.Column("findings", sa.JSON(), nullable=False),
        sa.Column("error", sa.JSON()),
        sa.Column("created_at", time, nullable=False),
        sa.Column("finished_at", time),
        sa.PrimaryKeyConstraint("id", name="pk_wheelhouse"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "wheelhouse_upload",
        sa.Column("wheelhouse_id", sa.Integer(), nullable=False),
        sa.Column("files", sa.JSON(), nullable=False),
        sa.Column("extras", sa.JSON(), nullable=False),
        sa.Column("groups", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("wheelhouse_id", name="pk_wheelhouse_upload"),
        sa.ForeignKeyConstraint(["wheelhouse_id"], ["wheelhouse.id"], name="fk_wheelhouse_upload_wheelhouse_id"),
    )
    op.create_table(
        "wheelhouse_package",
        sa.Column("wheelhouse_id", sa.Integer(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("facts", sa.JSON(), nullable=False),
        sa.Column("awaits", sa.Integer()),
        sa.Column("files", sa.JSON(), nullable=False),
        sa.Column("sha256", sa.String()),
        sa.Column("metadata_sha256", sa.String()),
        sa.Column("requires_python", sa.String()),
        sa.PrimaryKeyConstraint("wheelhouse_id", "position", name="pk_wheelhouse_package"),
        sa.ForeignKeyConstraint(["wheelhouse_id"], ["wheelhouse.id"], name="fk_wheelhouse_package_wheelhouse_id"),
    )
    op.create_table(
        "wheelhouse_job",
        sa.Column("build_id", sa.Integer(), nullable=False),
        sa.Column("job_key", sa.String(), nullable=False),
        sa.Column("packages", sa.JSON(), nullable=False),
        sa.Column("outcome", sa.JSON()),
        sa.PrimaryKeyConstraint("build_id", name="pk_wheelhouse_job"),
        sa.ForeignKeyConstraint(["build_id"], ["build.id"], name="fk_wheelhouse_job_build_id"),
    )
    for table, *columns in (
        ("build", "wheelhouse", "task", "id"),
        ("wheelhouse", "status", "id"),
        ("wheelhouse_package", "wheelhouse_id", "name"),
        ("wheelhouse_package", "wheelhouse_id", "sha256"),
        ("wheelhouse_package", "awaits"),
        ("wheelhouse_package", "sha256"),
        ("wheelhouse_job", "job_key"),
    ):
        op.create_index("_".join(["ix", table, *columns]), table, columns)
