"""Projects, builds, logs and wheels"""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "project",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("source", sa.String(), nullable=False),
        sa.Column("recipe", sa.Text(), nullable=True),
        sa.Column("release_pattern", sa.String(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_project")),
        sa.UniqueConstraint("name", name=op.f("uq_project_name")),
    )
    op.create_table(
        "build",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("project_id", sa.Integer(), nullable=False),
        sa.Column("ref", sa.String(), nullable=True),
        sa.Column("python", sa.String(), nullable=False),
        sa.Column("variant", sa.String(), nullable=False),
        sa.Column("platform", sa.String(), nullable=False),
        sa.Column("status", sa.String(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("lost_attempts", sa.Integer(), nullable=False),
        sa.Column("worker", sa.String(), nullable=True),
        sa.Column("lease_expires_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("cancel_requested", sa.Boolean(), nullable=False),
        sa.Column("commit", sa.String(), nullable=True),
        sa.Column("image", sa.String(), nullable=True),
        sa.Column("lock_digest", sa.String(), nullable=True),
        sa.Column("channel", sa.String(), nullable=True),
        sa.Column("reused", sa.Boolean(), nullable=False),
        sa.Column("error", sa.JSON(), nullable=True),
        sa.Column("log_lines", sa.Integer(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("finished_at", sa.DateTime(timezone=True), nullable=True),
        sa.ForeignKeyConstraint(["project_id"], ["project.id"], name=op.f("fk_build_project_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_build")),
        sqlite_autoincrement=True,
    )
    with op.batch_alter_table("build", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_build_project_id_id"), ["project_id", "id"], unique=False)
        batch_op.create_index(batch_op.f("ix_build_status_id"), ["status", "id"], unique=False)

    op.create_table(
        "distribution",
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("project_id", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["project_id"], ["project.id"], name=op.f("fk_distribution_project_id")),
        sa.PrimaryKeyConstraint("name", name=op.f("pk_distribution")),
    )
    op.create_table(
        "log_chunk",
        sa.Column("build_id", sa.Integer(), nullable=False),
        sa.Column("last_line", sa.Integer(), nullable=False),
        sa.Column("first_line", sa.Integer(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["build_id"], ["build.id"], name=op.f("fk_log_chunk_build_id")),
        sa.PrimaryKeyConstraint("build_id", "last_line", name=op.f("pk_log_chunk")),
    )
    op.create_table(
        "step",
        sa.Column("build_id", sa.Integer(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("status", sa.String(), nullable=False),
        sa.Column("seconds", sa.Float(), nullable=True),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("first_line", sa.Integer(), nullable=True),
        sa.Column("last_line", sa.Integer(), nullable=True),
        sa.ForeignKeyConstraint(["build_id"], ["build.id"], name=op.f("fk_step_build_id")),
        sa.PrimaryKeyConstraint("build_id", "attempt", "name", name=op.f("pk_step")),
    )
    op.create_table(
        "wheel",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("build_id", sa.Integer(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("filename", sa.String(), nullable=False),
        sa.Column("sha256", sa.String(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("metadata_sha256", sa.String(), nullable=False),
        sa.Column("lock_sha256", sa.String(), nullable=False),
        sa.Column("distribution", sa.String(), nullable=False),
        sa.Column("version", sa.String(), nullable=False),
        sa.Column("requires_python", sa.String(), nullable=True),
        sa.Column("channel", sa.String(), nullable=False),
        sa.Column("variant", sa.String(), nullable=False),
        sa.Column("unlisted_reason", sa.String(), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["build_id"], ["build.id"], name=op.f("fk_wheel_build_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_wheel")),
    )
    with op.batch_alter_table("wheel", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_wheel_build_id"), ["build_id"], unique=False)
        batch_op.create_index(
            batch_op.f("ix_wheel_channel_variant_distribution"), ["channel", "variant", "distribution"], unique=False
        )
        batch_op.create_index(batch_op.f("ix_wheel_sha256"), ["sha256"], unique=False)

    op.create_table(
        "listing",
        sa.Column("wheel_id", sa.Integer(), nullable=False),
        sa.Column("channel", sa.String(), nullable=False),
        sa.Column("variant", sa.String(), nullable=False),
        sa.Column("distribution", sa.String(), nullable=False),
        sa.Column("filename", sa.String(), nullable=False),
        sa.Column("target", sa.String(), nullable=False),
        sa.Column("fetched_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["wheel_id"], ["wheel.id"], name=op.f("fk_listing_wheel_id")),
        sa.PrimaryKeyConstraint("wheel_id", name=op.f("pk_listing")),
        sa.UniqueConstraint(
            "channel",
            "variant",
            "distribution",
            "filename",
            name=op.f("uq_listing_channel_variant_distribution_filename"),
        ),
    )
