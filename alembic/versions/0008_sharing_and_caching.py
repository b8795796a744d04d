"""Which build waits for which, the compiler cache's hits, and indexes for long lists"""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("build", sa.Column("building", sa.String()))
    op.add_column("build", sa.Column("waits_for", sa.Integer()))
    op.add_column("build", sa.Column("compiler_cache", sa.JSON()))
