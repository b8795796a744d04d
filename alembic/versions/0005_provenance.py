"""The signing key, and each wheel's provenance and SBOM"""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("wheel", sa.Column("provenance_sha256", sa.String()))
    op.add_column("wheel", sa.Column("sbom_sha256", sa.String()))
    op.create_table(
        "signing_key",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("private_key", sa.String(), nullable=False),
    )
