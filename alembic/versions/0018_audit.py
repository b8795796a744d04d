"""The audit log"""

import sqlalchemy as sa
from alembic import op

revision = "0018"
down_revision = "0017"


def upgrade() -> None:
    op.create_table(
        "audit",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        *(sa.Column(name, sa.String(), nullable=False) for name in ("actor_kind", "action", "outcome")),
        *(sa.Column(name, sa.String()) for name in ("actor", "address", "project", "subject", "detail", "code")),
        sa.Column("fields", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_audit"),
    )
    op.create_index("ix_audit_at", "audit", ["at"])
    for name in ("actor_kind", "actor", "action", "project", "subject", "outcome"):
        op.create_index(f"ix_audit_{name}_id", "audit", [name, "id"])
