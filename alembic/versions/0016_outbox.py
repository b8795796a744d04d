"""The outbox, which takes over the notices that are waiting"""

import json

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    time = sa.DateTime(timezone=True)
    outbox = op.create_table(
        "outbox",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("key", sa.String(), nullable=False),
        sa.Column("project_id", sa.Integer(), nullable=False),
        sa.Column("build_id", sa.Integer()),
        sa.Column("title", sa.String(), nullable=False),
        sa.Column("payload", sa.JSON(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("tries", sa.Integer(), nullable=False),
        sa.Column("due_at", time),
        sa.Column("error", sa.Text()),
        sa.Column("lease", sa.String()),
        sa.Column("lease_expires_at", time),
        sa.PrimaryKeyConstraint("id", name="pk_outbox"),
        sa.UniqueConstraint("kind", "key", name="uq_outbox_kind_key"),
        sa.ForeignKeyConstraint(["project_id"], ["project.id"], name="fk_outbox_project_id"),
        sa.ForeignKeyConstraint(["build_id"], ["build.id"], name="fk_outbox_build_id"),
    )
    for columns in (["kind", "due_at"], ["project_id"], ["build_id"]):
        op.create_index("_".join(["ix_outbox", *columns]), "outbox", columns)
    waiting = sa.text("SELECT id, project_id, body, tries, due_at FROM notice").columns(due_at=time)
    same = {"kind": "notification", "title": "Notification", "version": 0}
    for key, project_id, body, tries, due_at in op.get_bind().execute(waiting).all():
        build_id = json.loads(body).get("build", {}).get("id")
        row = {"key": key, "project_id": project_id, "build_id": build_id, "tries": tries, "due_at": due_at}
        op.bulk_insert(outbox, [same | row | {"payload": {"body": body}}])
    op.drop_table("notice")
