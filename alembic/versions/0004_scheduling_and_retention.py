"""What workers offer and builds need, priorities, pins, and what retention has removed"""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    time = sa.DateTime(timezone=True)
    op.add_column("project", sa.Column("last_turn_at", time))
    op.add_column("build", sa.Column("priority", sa.Integer(), nullable=False, server_default="0"))
    op.add_column("build", sa.Column("needs", sa.JSON(), nullable=False, server_default="{}"))
    op.add_column("build", sa.Column("pinned", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("build", sa.Column("log_size", sa.BigInteger(), nullable=False, server_default="0"))
    op.execute(
        "UPDATE build SET log_size = "
        "(SELECT coalesce(sum(length(text) + 1), 0) FROM log_chunk WHERE build_id = build.id)"
    )
    op.add_column("wheel", sa.Column("inputs", sa.JSON(), nullable=False, server_default="[]"))
    op.add_column("wheel", sa.Column("removed_at", time))
    op.add_column("worker", sa.Column("machine", sa.String(), nullable=False, server_default=""))
    op.add_column("worker", sa.Column("memory", sa.BigInteger(), nullable=False, server_default="0"))
    op.add_column("worker", sa.Column("slot_cores", sa.Integer(), nullable=False, server_default="1"))
    op.add_column("worker", sa.Column("slot_memory", sa.BigInteger(), nullable=False, server_default="0"))
    op.add_column("worker", sa.Column("gpu", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("worker", sa.Column("draining", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("worker", sa.Column("trouble", sa.String()))
    op.create_table(
        "fact", sa.Column("name", sa.String(), primary_key=True), sa.Column("value", sa.String(), nullable=False)
    )
