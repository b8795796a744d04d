"""What each build downloaded, and requests that take new content"""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.add_column("build", sa.Column("refresh", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("build", sa.Column("download_totals", sa.JSON(), nullable=True))
    op.create_table(
        "download",
        sa.Column("build_id", sa.Integer(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("status", sa.String(), nullable=False),
        sa.Column("facts", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("build_id", "position", name="pk_download"),
        sa.ForeignKeyConstraint(["build_id"], ["build.id"], name="fk_download_build_id"),
    )
    op.create_index("ix_download_build_id_status_position", "download", ["build_id", "status", "position"])
