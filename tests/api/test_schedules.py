import signal
from datetime import datetime, timedelta

import pytest
from sqlmodel import col, func, select, update

from support.commands import wait_for
from support.projects import commit, make_sdist, scripted_project
from support.scripted_worker import ScriptedWorker
from support.servers import free_port
from support.service import Site, problem
from wheelyard.core.limits import MOST_RELEASES_AT_ONCE
from wheelyard.service.chores.registry import CHORES
from wheelyard.service.database.tables import BuildRow, ScheduledRequestRow, ScheduleRow, now
from wheelyard.workers.daemon.attempt import Attempt

pytestmark = pytest.mark.slow

YEARLY = "0 0 29 2 *"


@pytest.fixture
def yard(tmp_path, server):
    site = Site(tmp_path, python_index=server.index)
    site.worker = ScriptedWorker(site, server.index)
    return site


def do_chores(site):
    for chore in CHORES:
        chore.run(site.service)


def come_due(site, days_ago=0):
    with site.service.db.writing() as session:
        session.exec(update(ScheduleRow).values(due_at=now() - timedelta(days=days_ago)))


def run_schedule(site):
    """Let the schedule's time come, run what it queues, and return those builds."""
    come_due(site)
    do_chores(site)
    return work(site)


def work(site):
    ids = []
    while claim := site.claim():
        Attempt(claim, site.worker.pipeline.resources).run()
        ids.append(claim.build.id)
    return list(map(site.build, dict.fromkeys(ids)))


def schedule_of(site):
    return site.admin.get("/api/v1/projects/demo/schedule").json()


def until(text):
    return datetime.fromisoformat(text) - now()


def count_builds(site):
    with site.service.db.reading() as session:
        return session.exec(select(func.count()).select_from(BuildRow)).one()


def release(server, folder, version):
    make_sdist(scripted_project(folder / version, version=version), server.folder / "simple/demo", version=version)


def test_a_schedule_is_set_shown_kept_through_a_refusal_and_ended(yard):
    yard.add_project()
    assert schedule_of(yard)["next_run_at"] is None
    changed = yard.admin.patch("/api/v1/projects/demo", json={"schedule": " CRON_TZ=Asia/Tokyo  30 2 * * *\r\n"})
    assert changed.json()["schedule"] == "CRON_TZ=Asia/Tokyo 30 2 * * *"
    refusal = problem(yard.admin.patch("/api/v1/projects/demo", json={"schedule": "61 * * * *"}), 422)
    assert "'61' is not a valid minute" in refusal["detail"]
    do_chores(yard)
    shown = schedule_of(yard)
    assert (shown["time_zone"], shown["next_run_at"][11:16], shown["last_run"]) == ("Asia/Tokyo", "17:30", None)

    browser = yard.browser()
    assert "At 02:30 every day (Asia/Tokyo)" in browser.get("/projects/demo").text
    refused = browser.post("/projects/demo/schedule", data={"csrf": browser.csrf, "schedule": "<b>"})
    assert refused.status_code == 422
    assert 'value="&lt;b&gt;"' in refused.text
    come_due(yard)
    browser.post("/projects/demo/schedule", data={"csrf": browser.csrf, "schedule": YEARLY, "forget": "yes"})
    do_chores(yard)
    assert (schedule_of(yard)["schedule"], count_builds(yard)) == (None, 0)


def test_missed_times_make_one_run_and_runs_do_not_pile_up_without_a_worker(yard):
    yard.add_project(schedule=YEARLY, pythons=["3.12", "3.13"])
    come_due(yard, days_ago=10_000)
    yard.admin.patch("/api/v1/projects/demo", json={"schedule": YEARLY, "verify": "all"})  # this loses no run
    do_chores(yard)
    do_chores(yard)
    shown = schedule_of(yard)
    assert [build["python"] for build in shown["last_run"]["builds"]] == ["3.12", "3.13"]
    assert until(shown["next_run_at"]) > timedelta(0)
    come_due(yard)
    do_chores(yard)
    assert count_builds(yard) == 2
    assert "still waits for a worker" in schedule_of(yard)["last_run"]["note"]


def test_a_build_that_no_worker_can_take_does_not_stop_the_schedule(yard):
    recipe = '[[overrides]]\npython = "3.13"\nneeds = {cores = 512}'
    yard.add_project(schedule=YEARLY, pythons=["3.12", "3.13"], recipe=recipe)
    for _ in range(2):
        come_due(yard)
        do_chores(yard)
        yard.claim().finish(None)
        assert yard.claim() is None
    assert [yard.build(each)["status"] for each in (1, 2, 3, 4)] == ["succeeded", "cancelled", "succeeded", "queued"]


def test_an_unchanged_lock_is_skipped_and_a_changed_one_is_built(yard, tmp_path):
    commit(app := scripted_project(tmp_path / "app"))
    yard.add_project(source=app, schedule=YEARLY)
    [first] = run_schedule(yard)
    assert (first["status"], first["requested_by"]) == ("succeeded", "the schedule")

    [second] = run_schedule(yard)
    assert (second["status"], second["error"]["code"], second["wheels"]) == ("skipped", "unchanged", [])
    assert {step["name"]: step["status"] for step in second["steps"]}["build"] == "skipped"
    assert len(yard.admin.get("/api/v1/wheels").json()["wheels"]) == 1
    assert f"same as that of build {first['id']}" in yard.browser().get("/projects/demo").text
    yard.queue()
    assert [build["status"] for build in work(yard)] == ["succeeded"]

    commit(scripted_project(app, version="1.1"))
    [third] = run_schedule(yard)
    assert (third["status"], third["reused"]) == ("succeeded", False)


@pytest.mark.parametrize("status", [503, pytest.param(404, marks=pytest.mark.long)])
def test_a_forge_that_is_down_is_shown_and_tried_again(yard, server, tmp_path, status):
    commit(app := scripted_project(tmp_path / "app"))
    yard.add_project(source=server.add_repository(app, "demo.git"), schedule=YEARLY)
    server.failures["/demo.git/info/refs"], server.failure_status = 1000, status

    def retry():
        with yard.service.db.writing() as session:
            session.exec(update(ScheduledRequestRow).values(retry_at=now()))
        do_chores(yard)
        return work(yard)

    [lost] = run_schedule(yard)
    for minutes in (1, 5):
        do_chores(yard)
        do_chores(yard)
        assert work(yard) == []
        assert round(until(schedule_of(yard)["retry_at"]) / timedelta(minutes=1)) == minutes
        assert "outage ended are tried again" in yard.browser().get("/projects/demo").text
        server.failures["/demo.git/info/refs"] = 1000 * (minutes == 1)
        [build] = retry()
    assert (lost["wheels"], build["id"], build["status"]) == ([], lost["id"], "succeeded")
    logged = [each for each in yard.admin.get("/api/v1/audit").json()["entries"] if each["actor_kind"] == "schedule"]
    assert [each["action"] for each in logged] == ["retry-build", "retry-build", "queue-builds"]
    assert {(each["project"], each["subject"]) for each in logged} == {("demo", "build 1")}
    do_chores(yard)
    assert schedule_of(yard)["retry_at"] is None


@pytest.mark.long
def test_a_held_release_is_built_again_and_a_published_one_is_skipped(yard, server, tmp_path):
    release(server, tmp_path, "1.0")
    yard.add_project(source="pypi:demo==1.0", schedule=YEARLY, verify="none", releases="approved")
    assert [build["status"] for _ in range(2) for build in run_schedule(yard)] == ["succeeded"] * 2
    assert yard.admin.post("/api/v1/releases/2/approve").is_success
    assert [build["status"] for build in run_schedule(yard)] == ["skipped"]
    assert yard.admin.get("/api/v1/releases/3").json()["status"] == "dropped"


def test_a_failure_of_the_project_waits_for_the_next_run(yard, tmp_path):
    (app := scripted_project(tmp_path / "app")).joinpath("pyproject.toml").write_text("[")
    commit(app)
    yard.add_project(source=app, schedule=YEARLY)
    assert [build["status"] for build in run_schedule(yard)] == ["failed"]
    do_chores(yard)
    assert schedule_of(yard)["retry_at"] is None


def test_each_new_release_is_built_once_also_after_an_outage(yard, server, tmp_path):
    for version in ("0.9", "1.0", "2.0rc1"):
        release(server, tmp_path, version)
    yard.add_project(source="pypi:Demo", schedule=YEARLY, verify="none")

    yard.worker.pipeline.sandbox.content = lambda _: f"the bytes of build {count_builds(yard)} at {now()}"

    def built():
        locks = [(build["ref"], yard.admin.get(build["wheels"][0]["lock_url"]).json()) for build in run_schedule(yard)]
        return [(ref, lock["inputs"]["source"]["url"].removeprefix("pypi:demo==")) for ref, lock in locks]

    assert built() == [("1.0", "1.0")]
    assert built() == []
    assert schedule_of(yard)["last_run"]["note"] == "No new release. The newest is 1.0."

    for version in ("0.9.1", "1.1"):
        release(server, tmp_path, version)
    server.add_wheel("demo", "3.0")
    server.failures["/simple/demo/"] = 1
    assert built() == []
    assert until(schedule_of(yard)["next_run_at"]) < timedelta(minutes=1)
    assert "answered HTTP 503" in yard.browser().get("/projects/demo").text
    assert built() == [("0.9.1", "0.9.1"), ("1.1", "1.1")]
    assert built() == []
    assert schedule_of(yard)["last_run"]["error"] is None

    yard.queue(python=["3.12", "3.13"])
    yard.queue(ref="main")
    *newest, wrong = work(yard)
    assert [(build["ref"], build["status"]) for build in newest] == [("1.1", "succeeded")] * 2
    assert wrong["error"]["code"] == "bad-source"


@pytest.mark.long
def test_many_new_releases_are_spread_over_runs_and_a_misspelt_name_is_shown(yard, server):
    yard.add_project(source="pypi:demo", schedule=YEARLY)
    come_due(yard)
    do_chores(yard)
    assert schedule_of(yard)["last_run"]["error"]["code"] == "no-release"
    (folder := server.folder / "simple/demo").mkdir(parents=True)
    counts = []
    for releases in (1, MOST_RELEASES_AT_ONCE + 3, 0, 0):
        for number in range(releases):
            (folder / f"demo-1.{number}.tar.gz").touch()
        come_due(yard)
        do_chores(yard)
        counts.append(len(schedule_of(yard)["last_run"]["builds"]))
    assert counts == [1, MOST_RELEASES_AT_ONCE, 2, 0]


@pytest.mark.long
def test_three_server_processes_fire_each_time_once_and_make_up_what_they_missed(yard, server, tmp_path, wheelyard):
    release(server, tmp_path, "1.0")
    for number in range(20):
        yard.add_project(f"p{number}", "pypi:demo" if number % 2 else "/src", schedule=YEARLY)
    come_due(yard, days_ago=10_000)
    database = yard.service.settings.database_url
    shared = {"data": yard.service.settings.data, "python_index": server.index}
    shared |= {"database_url": database.get_secret_value()} if database else {}
    with (log := tmp_path / "servers.log").open("a") as output:
        processes = [wheelyard.start("serve", "--port", free_port(), stderr=output, **shared) for _ in range(3)]

    def none_is_due():
        with yard.service.db.reading() as session:
            return not session.exec(
                select(ScheduleRow).where(col(ScheduleRow.due_at) < now() + timedelta(hours=1))
            ).all()

    try:
        wait_for(lambda: log.read_text().count("Listening on") == 3, log.read_text)
        for run in range(1, 5):
            wait_for(none_is_due, log.read_text)
            assert count_builds(yard) == 20 * run
            release(server, tmp_path, f"1.{run}")
            with yard.service.db.writing() as session:
                session.exec(update(BuildRow).values(status="succeeded"))
            come_due(yard)
        assert "The chore" not in log.read_text()
    finally:
        for process in processes:
            process.send_signal(signal.SIGKILL)
            process.communicate()
