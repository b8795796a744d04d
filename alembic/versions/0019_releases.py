"""Releases whose files are published together, and the index that a project uploads to"""

import sqlalchemy as sa
from alembic import op

revision = "0019"
down_revision = "0018"


def upgrade() -> None:
    time = sa.DateTime(timezone=True)
    op.create_table(
        "release",
        sa.Column("id", sa.Integer(), nullable=False, autoincrement=False),
        sa.Column("project_id", sa.Integer(), nullable=False),
        sa.Column("ref", sa.String()),
        sa.Column("commit", sa.String()),
        sa.Column("status", sa.String(), nullable=False),
        sa.Column("reason", sa.Text()),
        sa.Column("approved_by", sa.String()),
        sa.Column("created_at", time, nullable=False),
        sa.Column("changed_at", time, nullable=False),
        sa.Column("published_at", time),
        sa.PrimaryKeyConstraint("id", name="pk_release"),
        sa.ForeignKeyConstraint(["id"], ["build.id"], name="fk_release_id"),
        sa.ForeignKeyConstraint(["project_id"], ["project.id"], name="fk_release_project_id"),
    )
    for names in ("status id", "project_id id", "project_id status id", "project_id ref status"):
        op.create_index("_".join(["ix_release", *names.split()]), "release", names.split())
    op.add_column("wheel", sa.Column("held", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("project", sa.Column("releases", sa.String(), nullable=False, server_default="each"))
    for name in ("upload_url", "upload_token", "upload_username", "upload_index_url"):
        op.add_column("project", sa.Column(name, sa.String()))
    op.add_column("project", sa.Column("upload_variants", sa.JSON(), nullable=False, server_default="[]"))
    op.add_column("project", sa.Column("auto_upload", sa.Boolean(), nullable=False, server_default=sa.false()))
