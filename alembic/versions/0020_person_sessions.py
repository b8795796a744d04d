"""The sessions of people who signed in at a provider"""

import sqlalchemy as sa
from alembic import op

revision = "0020"
down_revision = "0019"


def upgrade() -> None:
    op.create_table(
        "person_session",
        *(sa.Column(name, sa.String(), nullable=False) for name in ("sha256", "issuer", "name")),
        sa.Column("groups", sa.JSON(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("sha256", name="pk_person_session"),
    )
    for name in ("name", "created_at"):
        op.create_index(f"ix_person_session_{name}", "person_session", [name])
