"""A pull request's event no longer says where the forge is"""

from alembic import op

revision = "0024"
down_revision = "0023"


def upgrade() -> None:
    with op.batch_alter_table("pull_request") as table:
        table.drop_column("repository_url")
