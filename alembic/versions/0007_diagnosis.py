"""Diagnoses, the files that a failed build keeps, and the memory that a project has been found to need"""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("project", sa.Column("learned_memory", sa.JSON()))
    op.add_column("build", sa.Column("diagnosis", sa.JSON()))
    op.add_column("build", sa.Column("files", sa.JSON(), nullable=False, server_default="[]"))
    op.create_table(
        "kept_file",
        sa.Column("build_id", sa.Integer(), sa.ForeignKey("build.id"), primary_key=True),
        sa.Column("name", sa.String(), primary_key=True),
        sa.Column("text", sa.Text(), nullable=False),
    )
