"""The commit that a build must use, and tokens for several projects"""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("build", sa.Column("wanted_commit", sa.String(), nullable=True))
    op.add_column("token", sa.Column("project_ids", sa.JSON(), nullable=True))
    token = sa.table("token", sa.column("project_id", sa.Integer()), sa.column("project_ids", sa.JSON()))
    as_list = "[" + sa.cast(token.c.project_id, sa.String()) + "]"
    # SQLite stores JSON as text, and would cast it to a number.
    as_json = as_list if op.get_bind().dialect.name == "sqlite" else sa.cast(as_list, sa.JSON())
    op.execute(token.update().where(token.c.project_id.is_not(None)).values(project_ids=as_json))
    with op.batch_alter_table("token") as table:
        table.drop_column("project_id")
