"""Where each build's time went"""

import sqlalchemy as sa
from alembic import op

revision = "0023"
down_revision = "0022"


def upgrade() -> None:
    op.add_column("build", sa.Column("timings", sa.JSON(), nullable=True))
