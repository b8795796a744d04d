"""Pull requests"""

import sqlalchemy as sa
from alembic import op

revision = "0021"
down_revision = "0020"


def upgrade() -> None:
    time = sa.DateTime(timezone=True)
    op.add_column("project", sa.Column("pull_requests", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("project", sa.Column("forge_token", sa.String()))
    op.add_column("build", sa.Column("pull_request", sa.Integer()))
    op.add_column("build", sa.Column("from_fork", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.create_table(
        "pull_request",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("project_id", sa.Integer(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        *(
            sa.Column(name, sa.String(), nullable=False)
            for name in ("forge", "repository", "repository_url", "title", "author", "branch", "commit")
        ),
        sa.Column("url", sa.String()),
        sa.Column("from_fork", sa.Boolean(), nullable=False),
        sa.Column("is_open", sa.Boolean(), nullable=False),
        sa.Column("changed_at", time, nullable=False),
        sa.Column("earlier_commits", sa.JSON(), nullable=False),
        sa.Column("approved_by", sa.String()),
        sa.Column("first_build", sa.Integer()),
        sa.Column("reported", sa.String()),
        sa.Column("index_expires_at", time),
        sa.PrimaryKeyConstraint("id", name="pk_pull_request"),
        sa.UniqueConstraint("project_id", "number", name="uq_pull_request_project_id_number"),
        sa.ForeignKeyConstraint(["project_id"], ["project.id"], name="fk_pull_request_project_id"),
    )
    op.create_index("ix_pull_request_index_expires_at", "pull_request", ["index_expires_at"])
