from datetime import UTC, datetime

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.script import ScriptDirectory

from support.service import Site
from wheelyard.core.errors import ServiceError
from wheelyard.core.settings import Settings
from wheelyard.service.database.connection import open_engine
from wheelyard.service.database.migrate import alembic_config, migrate

pytestmark = pytest.mark.slow

THEN = datetime(2025, 1, 1, tzinfo=UTC)
FILE = {"filename": "demo-1.0-py3-none-any.whl", "distribution": "demo", "channel": "release", "variant": "cpu"}
TARGET = {"python": "3.12", "variant": "cpu", "platform": "linux_x86_64"}
COUNTS = {"attempt": 1, "lost_attempts": 0, "cancel_requested": False, "reused": False, "log_lines": 2}
HASHES = dict.fromkeys(("sha256", "metadata_sha256", "lock_sha256"), "a" * 64)
# A row for every table of the first schema.
ROWS = {
    "project": {"name": "demo", "source": "/srv/demo", "release_pattern": "*", "created_at": THEN},
    "distribution": {"name": "demo", "project_id": 1},
    "build": {"project_id": 1, "status": "succeeded", "channel": "release", "created_at": THEN, **TARGET, **COUNTS},
    "step": {"build_id": 1, "attempt": 1, "name": "build", "status": "succeeded", "seconds": 1.5},
    "log_chunk": {"build_id": 1, "first_line": 1, "last_line": 2, "text": "één\ntwo"},
    "wheel": {"build_id": 1, "attempt": 1, "size": 3 << 30, "version": "1.0", "created_at": THEN, **FILE, **HASHES},
    "listing": {"wheel_id": 1, "target": "3.12/linux_x86_64", "fetched_at": THEN, **FILE},
}


def test_each_migration_keeps_the_data_and_the_last_matches_the_models(tmp_path, each_database):
    settings = Settings(data=tmp_path / "data", **each_database)
    first, *later = reversed(
        [script.revision for script in ScriptDirectory.from_config(alembic_config(settings)).walk_revisions()]
    )
    migrate(settings, first)
    engine, tables = open_engine(settings), sa.MetaData()
    with engine.begin() as connection:
        tables.reflect(connection)
        assert tables.tables.keys() - ROWS.keys() == {"alembic_version"}
        for name, row in ROWS.items():
            connection.execute(tables.tables[name].insert(), row)

    def contents():
        with engine.connect() as connection:
            return [connection.execute(tables.tables[name].select()).all() for name in ROWS]

    before = contents()
    for revision in later:
        migrate(settings, revision)
        assert contents() == before
    engine.dispose()
    command.check(alembic_config(settings))  # raises on any drift from the models

    site = Site(tmp_path, **each_database)
    assert site.build(1)["wheels"][0]["size"] == 3 << 30
    assert site.admin.get("/api/v1/builds/1/log").text == "één\ntwo\n"
    assert FILE["filename"] in site.admin.get("/simple/demo/").text
    assert "wheelyard_log_bytes 8.0" in site.admin.get("/metrics").text
    assert len(site.admin.get("/api/v1/wheels?q=demo").json()["wheels"]) == 1
    assert site.queue() == site.claim().build.id == 2


def test_a_newer_database_is_refused_and_left_alone(site):
    with site.service.db.engine.begin() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(ServiceError, match="does not know"):
        migrate(site.service.settings)
    assert site.admin.get("/api/v1/projects/demo").status_code == 200


def test_sqlite_is_in_wal_mode(tmp_path):
    with open_engine(Settings(data=tmp_path)).connect() as connection:
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"


@pytest.mark.long
def test_a_database_that_does_not_answer_is_named_without_its_password(wheelyard, server):
    outcome = wheelyard.run("migrate", database_url=f"postgresql://yard:hunter2@127.0.0.1:{server.port}/wheels")
    assert outcome.code == 3
    assert "The database wheels on 127.0.0.1" in outcome.log
    assert "hunter2" not in outcome.log
    assert "hunter2" not in wheelyard.run("migrate", database_url="mysql://yard:hunter2@host/wheels").log
