import pytest
import sqlalchemy as sa

from support.service import Site
from wheelyard.core.settings import Settings
from wheelyard.service.database.connection import open_engine
from wheelyard.service.database.migrate import migrate
from wheelyard.service.database.tables import now

# A release's stored tokens are also opened in tests/compatibility, but only on SQLite.
pytestmark = pytest.mark.long


def test_a_token_keeps_its_limit_to_a_project(tmp_path, each_database):
    settings = Settings(data=tmp_path / "data", **each_database)
    migrate(settings, "0009")
    engine, tables = open_engine(settings), sa.MetaData()
    with engine.begin() as connection:
        tables.reflect(connection)
        project = {"id": 12, "name": "demo", "source": "/srv/demo", "release_pattern": "*", "created_at": now()}
        connection.execute(tables.tables["project"].insert(), project)
        for name, project_id in (("limited", 12), ("open", None)):
            token = {"name": name, "sha256": name, "role": "read", "project_id": project_id, "created_at": now()}
            connection.execute(tables.tables["token"].insert(), token)
    engine.dispose()
    listed = Site(tmp_path, **each_database).admin.get("/api/v1/tokens").json()["tokens"]
    assert [token["projects"] for token in listed] == [["demo"], None]
