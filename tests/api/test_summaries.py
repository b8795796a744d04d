"""The summary tables equal a recount, and the queue's order and positions follow from them."""

import random
import re

import pytest
from sqlalchemy import MetaData
from sqlmodel import col, delete, update

from benchmarks import filling
from support.service import Site
from support.summaries import check_summaries
from wheelyard.core.records import Status
from wheelyard.core.settings import Settings
from wheelyard.service.builds import positions
from wheelyard.service.database.connection import Database
from wheelyard.service.database.migrate import migrate
from wheelyard.service.database.tables import BuildRow, ProjectRow, StepRow, now
from wheelyard.service.maintenance.backups import back_up, restore
from wheelyard.service.maintenance.retention import expire_rows
from wheelyard.service.monitoring import build_counts


def random_rows(chance):
    rows = filling.Rows(4)
    for _ in range(20):
        rows.add_wheel(chance.randint(1, 3), chance.choice(["release", "branch/a"]), chance.choice("abcd") * 64)
        rows.add_queued(chance.randint(1, 3), priority=chance.randint(0, 1), needs=chance.choice([{}, {"cores": 2}]))
    return rows


def change_at_random(site, chance):
    """Each statement changes several rows, which PostgreSQL's triggers treat differently from SQLite's."""
    some = chance.sample(range(1, 41), 8)
    built_on = [None, *({"worker": name, "machine": "m", "since": now().isoformat()} for name in "ab")]
    choices = {"status": ["queued", "queued", "running", "failed"], "priority": [0, 1], "needs": [{}, {"gpu": True}]}
    choices |= {"variant": ["cpu", "cu128"], "task": ["build", "verify"], "waits_for": [None, 3], "built_on": built_on}
    choices |= {"attempt": [1, 2], "log_size": [0, 3 << 30]}
    with site.service.db.writing() as session:
        values = {name: chance.choice(choices[name]) for name in chance.sample(sorted(choices), 2)}
        session.exec(update(BuildRow).where(col(BuildRow.id).in_(some)).values(values))
        session.exec(update(StepRow).where(col(StepRow.build_id).in_(some)).values(seconds=chance.choice([None, 2.5])))
        session.exec(delete(StepRow).where(col(StepRow.build_id) == some[0]))
        session.exec(update(ProjectRow).where(col(ProjectRow.id) == some[0] % 4).values(last_turn_at=now()))
        expire_rows(session, some[:5])


@pytest.mark.slow
def test_the_summaries_equal_a_recount_after_any_change_and_a_restore(tmp_path, each_database):
    chance, site = random.Random(1), Site(tmp_path, database_url=None)
    random_rows(chance).write(site.service.db)
    check_summaries(site)
    back_up(site.service, tmp_path / "backup.tar")
    (tmp_path / "restored").mkdir()
    site = Site(tmp_path / "restored", **each_database)
    restore(site.service.settings, tmp_path / "backup.tar")
    for _ in range(20):
        check_summaries(site)
        change_at_random(site, chance)
    site.add_project("p5")
    site.queue("p5")
    check_summaries(site)


@pytest.mark.slow
def test_the_migration_counts_what_is_there(tmp_path, each_database):
    settings = Settings(data=tmp_path / "data", **each_database)
    migrate(settings, "0011")
    with Database(settings).writing() as session:
        stored = MetaData()
        stored.reflect(session.connection())
        for table, rows in random_rows(random.Random(2)).by_table():
            if (then := stored.tables.get(table.__tablename__)) is None:
                continue
            session.execute(then.insert(), [{key: row[key] for key in row if key in then.c} for row in rows])
    check_summaries(Site(tmp_path, **each_database))


def ahead_of_each(site):
    reasons = {
        each["id"]: each["waiting_reason"] for each in site.admin.get("/api/v1/builds?status=queued").json()["builds"]
    }
    return {
        build_id: int((re.findall(r"\d+", reason) or [0])[0])
        for build_id, reason in reasons.items()
        if "GPU" not in reason
    }


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_each_build_has_a_position_of_its_own_and_the_first_starts_next(tmp_path, seed):
    chance, site, rows = random.Random(seed), Site(tmp_path), filling.Rows(4)
    for _ in range(15):
        needs = chance.choice([{}, {}, {"cores": 2}, {"gpu": True}])
        rows.add_queued(chance.randint(1, 4), priority=chance.choice([0, 0, 0, 1]), needs=needs)
    rows.write(site.service.db)
    site.report(slots=0)  # no build is about to be taken, so every reason gives a number
    for _ in range(8):
        stated = ahead_of_each(site)
        assert sorted(stated.values()) == list(range(len(stated)))
        claim = site.claim(slots=0)
        assert stated[claim.build.id] == 0
        if chance.random() < 0.5:
            claim.finish(None)


def test_far_back_in_the_queue_the_position_is_a_lower_bound(site, monkeypatch):
    monkeypatch.setattr(positions, "MOST_IN_LANE", 3)
    ids = [site.queue() for _ in range(6)]
    site.report()
    assert [site.build(ids[place])["waiting_reason"] for place in (2, 5)] == [
        "2 builds are ahead of it in the queue.",
        "At least 3 builds are ahead of it in the queue.",
    ]


def test_a_worker_finds_its_build_behind_many_projects_that_need_more(tmp_path):
    site, rows = Site(tmp_path), filling.Rows(70)
    for project in range(1, 70):
        rows.add_queued(project, needs={"cores": 100 + project % 40})
    last = rows.add_queued(70)
    rows.write(site.service.db)
    assert site.claim().build.id == last


def test_with_very_many_projects_the_metrics_leave_out_the_counts_that_are_zero(site, monkeypatch):
    def series():
        return re.findall(r'wheelyard_builds{project="(\w+)",status="(\w+)"} (.*)', site.admin.get("/metrics").text)

    monkeypatch.setattr(build_counts, "MOST_WITH_ZEROS", 1)
    site.queue()
    assert len(series()) == len(Status)
    site.add_project("other")
    assert series() == [("demo", "queued", "1.0")]
