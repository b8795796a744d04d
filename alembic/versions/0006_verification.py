"""Verdicts, the tasks that follow a build, and what a project asks of them"""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("project", sa.Column("verify", sa.String(), nullable=False, server_default="releases"))
    op.add_column("project", sa.Column("require_reproducible", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("build", sa.Column("task", sa.String(), nullable=False, server_default="build"))
    op.add_column("build", sa.Column("of_build", sa.Integer()))
    op.add_column("build", sa.Column("verify", sa.Boolean()))
    op.add_column("build", sa.Column("built_on", sa.JSON()))
    op.add_column("build", sa.Column("bundle_sha256", sa.String()))
    op.add_column("build", sa.Column("verdict", sa.String(), nullable=False, server_default="unverified"))
    for name in ("differences", "varied", "not_varied"):
        op.add_column("build", sa.Column(name, sa.JSON(), nullable=False, server_default="[]"))
    op.add_column("wheel", sa.Column("rebuild_flags", sa.JSON(), nullable=False, server_default="[]"))
    op.add_column("wheel", sa.Column("differed", sa.JSON()))
    op.create_index("ix_build_of_build", "build", ["of_build"])
