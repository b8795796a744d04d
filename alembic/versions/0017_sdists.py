"""Whether a build makes an sdist, and whether a project's pushed tags ask for one"""

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"


def upgrade() -> None:
    op.add_column("build", sa.Column("with_sdist", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("project", sa.Column("sdist", sa.Boolean(), nullable=False, server_default=sa.false()))
