"""The platforms of a project's default matrix"""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("project", sa.Column("platforms", sa.JSON(), nullable=False, server_default='["linux_x86_64"]'))
