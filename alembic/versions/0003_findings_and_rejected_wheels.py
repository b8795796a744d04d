"""A build's findings, and what a wheel needs or why it was rejected"""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("build", sa.Column("findings", sa.JSON(), nullable=False, server_default="[]"))
    op.add_column("build", sa.Column("hermetic", sa.Boolean(), nullable=False, server_default=sa.true()))
    op.add_column("wheel", sa.Column("rejected", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("wheel", sa.Column("needs", sa.JSON(), nullable=False, server_default="[]"))
    op.add_column("wheel", sa.Column("architectures", sa.JSON(), nullable=False, server_default="[]"))
