"""The CUDA version that a request names, and the frameworks that builds and wheels are compiled against"""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.add_column("build", sa.Column("named_cuda", sa.String(), nullable=True))
    op.add_column("build", sa.Column("open_grid", sa.JSON(), nullable=True))
    for table in ("build", "wheel"):
        op.add_column(table, sa.Column("against", sa.JSON(), nullable=False, server_default="[]"))
