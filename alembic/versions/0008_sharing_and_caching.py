"""Which build waits for which, the compiler cache's hits, and indexes for long lists"""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("build", sa.Column("building", sa.String()))
    op.add_column("build", sa.Column("waits_for", sa.Integer()))
    op.add_column("build", sa.Column("compiler_cache", sa.JSON()))
    op.create_index("ix_build_python_id", "build", ["python", "id"])
    op.create_index("ix_build_ref_id", "build", ["ref", "id"])
    op.create_index("ix_wheel_removed_at", "wheel", ["removed_at"], sqlite_where=sa.text("removed_at IS NOT NULL"))
    op.create_index("ix_listing_filename_channel_variant", "listing", ["filename", "channel", "variant"])
    op.create_index("ix_listing_distribution_channel_wheel_id", "listing", ["distribution", "channel", "wheel_id"])
