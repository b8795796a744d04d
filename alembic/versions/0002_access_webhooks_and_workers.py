"""Tokens, sign-ins, webhooks, workers, and more about projects and builds"""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    time = sa.DateTime(timezone=True)
    for column in (
        sa.Column("pythons", sa.JSON(), nullable=False, server_default='["3.12"]'),
        sa.Column("gpu", sa.JSON(), nullable=False, server_default="[false]"),
        sa.Column("push_branches", sa.JSON(), nullable=False, server_default="[]"),
        sa.Column("push_tags", sa.JSON(), nullable=False, server_default="[]"),
        sa.Column("public_badge", sa.Boolean(), nullable=False, server_default=sa.false()),
        sa.Column("notify_url", sa.String()),
        sa.Column("notify_secret", sa.String()),
        sa.Column("webhook_secret", sa.String()),
        sa.Column("credential", sa.JSON()),
    ):
        op.add_column("project", column)
    op.add_column("build", sa.Column("requested_by", sa.String()))
    op.add_column("build", sa.Column("matrix", sa.Integer()))
    op.add_column("build", sa.Column("ref_namespace", sa.String()))
    op.add_column("build", sa.Column("commit_subject", sa.String()))
    op.add_column("build", sa.Column("progress", sa.Float()))
    op.create_index("ix_build_matrix", "build", ["matrix"])
    op.add_column("wheel", sa.Column("yanked", sa.String()))
    op.create_index("ix_wheel_distribution", "wheel", ["distribution"])
    op.create_table(
        "token",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("name", sa.String(), nullable=False, unique=True),
        sa.Column("sha256", sa.String(), nullable=False, unique=True),
        sa.Column("role", sa.String(), nullable=False),
        sa.Column("project_id", sa.Integer(), sa.ForeignKey("project.id")),
        sa.Column("expires_at", time),
        sa.Column("revoked_at", time),
        sa.Column("created_at", time, nullable=False),
    )
    op.create_table(
        "sign_in",
        sa.Column("sha256", sa.String(), primary_key=True),
        sa.Column("token_sha256", sa.String(), nullable=False),
        sa.Column("is_link", sa.Boolean(), nullable=False),
        sa.Column("expires_at", time, nullable=False),
    )
    op.create_table(
        "reply",
        sa.Column("key", sa.String(), primary_key=True),
        sa.Column("request_digest", sa.String(), nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.Column("created_at", time, nullable=False, index=True),
    )
    op.create_table(
        "worker",
        sa.Column("name", sa.String(), primary_key=True),
        sa.Column("sandbox", sa.String(), nullable=False),
        sa.Column("slots", sa.Integer(), nullable=False),
        sa.Column("cores", sa.Integer(), nullable=False),
        sa.Column("disk_free", sa.BigInteger(), nullable=False),
        sa.Column("disk_size", sa.BigInteger(), nullable=False),
        sa.Column("seen_at", time, nullable=False),
    )
    op.create_table(
        "notice",
        sa.Column("id", sa.String(), primary_key=True),
        sa.Column("project_id", sa.Integer(), sa.ForeignKey("project.id"), nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.Column("tries", sa.Integer(), nullable=False),
        sa.Column("due_at", time, nullable=False),
    )
