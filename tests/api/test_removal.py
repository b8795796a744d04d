import re
import threading

import pytest
from sqlalchemy import event
from sqlmodel import SQLModel, func, select, update

from benchmarks import filling
from support.commands import HOST_PYTHON, wait_for
from support.projects import commit, make_wheel, scripted_project
from support.releases import end, listed, set_project
from support.scripted_worker import ScriptedWorker
from support.service import Site, let_files_age, problem
from support.summaries import check_summaries
from support.wheelhouse_worker import ask_for
from wheelyard.core.errors import WheelyardError
from wheelyard.service.builds.claims import LeaseLostError
from wheelyard.service.database.summaries import SUMMARY_TABLES
from wheelyard.service.database.tables import (
    ProjectRow,
    RemovalRow,
    RetiredFileRow,
    ScheduleRow,
    WheelRow,
    cache_scope,
    now,
)
from wheelyard.service.maintenance.backups import back_up, restore
from wheelyard.service.maintenance.checking import check_store
from wheelyard.service.maintenance.retention import collect_wheels
from wheelyard.service.removal import finishing, rows
from wheelyard.service.removal.finishing import finish_removals
from wheelyard.service.triggers.schedules import queue_due_builds
from wheelyard.storage.project_folders import downloads_folder
from wheelyard.workers.daemon.attempt import Attempt

pytestmark = pytest.mark.slow

# The columns that name a project, a build or a wheel with no foreign key, and what a removal does about each.
WITHOUT_A_KEY = {
    "token.project_ids": "The token is revoked, or loses the project",
    "removal.last_wheel_id": "It is there to outlive the wheel",
    "audit.project": "The audit log stays",
    "wheelhouse.planner": "A wheelhouse's builds belong to no registered project",
}


@pytest.fixture
def yard(tmp_path, server):
    site = Site(tmp_path, python_index=server.index, pass_on_names=True)
    site.add_project()
    return site


@pytest.fixture
def unhurried(monkeypatch):
    """The request deletes no rows, as if the server were killed after its first transaction."""
    monkeypatch.setattr("wheelyard.service.api.removals.delete_first_rows", lambda *_: None)


def remove(site, name="demo", finish=True):
    response = site.admin.delete(f"/api/v1/projects/{name}?confirm={name}")
    assert response.status_code == 200, response.text
    if finish:
        let_files_age()
        finish_removals(site.service)
    return response.json()


def filled_tables(site):
    with site.service.db.reading() as session:
        tables = SQLModel.metadata.tables.items()
        return {name for name, table in tables if session.exec(select(func.count()).select_from(table)).one()}


def tables_below(table):
    found, waiting = set(), [table]
    while waiting:
        new = {column.table for column in rows.references_to(waiting.pop())} - found
        found |= new
        waiting += new
    return found


def test_no_table_can_be_forgotten():
    """If this fails, give the column a foreign key. Or have `start_removal` deal with it, and list it above."""
    tables = SQLModel.metadata.tables
    followed = tables_below(tables["project"])
    loose = {
        str(column)
        for table in tables.values()
        if table not in followed or table.name in rows.OUTLIVE_A_PROJECT
        for column in table.columns
        if re.search(r"project|build|matrix|wheel(?!house)", column.name) and not column.foreign_keys
        if table.name not in SUMMARY_TABLES
    }
    assert loose <= WITHOUT_A_KEY.keys()
    for table in {tables["project"], *followed}:
        for column in rows.references_to(table):
            assert [key.column for key in column.foreign_keys] == table.primary_key.columns.values(), column


def test_it_says_what_goes_and_needs_a_confirmation(yard, tmp_path):
    yard.add_project("other")
    wheel = make_wheel(tmp_path, "demo_lib", "1.0")
    size = yard.publish(wheel)["wheels"][0]["size"]
    yard.publish(make_wheel(tmp_path, "demo_lib", "1.0"), "branch/main")
    yard.queue()
    for name, projects in {"ci": "demo", "both": ["demo", "other"], "theirs": "other"}.items():
        yard.token(name, "admin", project=projects)
    expected = {"builds": 3, "unfinished_builds": 1, "files": 1, "size": size, "names": ["demo-lib"]}
    expected |= {"revoked_tokens": ["ci"], "narrowed_tokens": ["both"]}
    assert yard.admin.get("/api/v1/projects/demo/removal").json().items() >= expected.items()

    for query in ("", "?confirm=other"):
        assert "Tokens revoked: ci." in problem(yard.admin.delete(f"/api/v1/projects/demo{query}"), 409)["detail"]
    browser = yard.browser()
    mistyped = browser.post("/projects/demo/remove", data={"csrf": browser.csrf, "confirm": "dem"})
    assert (mistyped.status_code, "Builds deleted, with their logs: 3." in mistyped.text) == (422, True)
    assert yard.admin.get("/simple/demo-lib/").status_code == 200

    browser.post("/projects/demo/remove", data={"csrf": browser.csrf, "confirm": "demo"})
    assert [each["name"] for each in yard.admin.get("/api/v1/projects").json()["projects"]] == ["other"]
    assert yard.admin.get("/api/v1/builds?task=any").json()["builds"] == []
    assert len(yard.admin.get("/api/v1/audit?project=demo").json()["entries"]) > 5
    assert "demo" not in yard.admin.get("/metrics").text + yard.admin.get("/api/v1/overview").text


def test_a_repeated_request_does_not_remove_a_new_project_of_that_name(yard):
    def ask():
        return yard.admin.delete("/api/v1/projects/demo?confirm=demo", headers={"Idempotency-Key": "1"}).json()

    first = ask()
    assert ask() == first
    yard.add_project()
    assert ask() == first
    assert yard.admin.get("/api/v1/projects/demo").status_code == 200


def test_nothing_is_left_but_names_and_a_new_project_inherits_nothing(tmp_path, server):
    site = Site(tmp_path, python_index=server.index)
    secrets = {"webhook_secret": "s" * 20, "notify_secret": "n" * 20, "notify_url": server.url}
    site.add_project("other")
    site.add_project(source=(app := scripted_project(tmp_path / "app")), schedule="@daily", **secrets)
    own, shared = (site.token(name, "admin", project=each) for name, each in [("a", "demo"), ("b", ["demo", "other"])])
    worker, store = ScriptedWorker(site, server.index), site.service.artifacts
    site.queue()
    [wheel] = worker.run()["wheels"]
    site.publish(make_wheel(tmp_path, "demo", "2.0"))
    store.storage.write(f"{downloads_folder(cache_scope(2, 'demo'))}/a.file.json", b"{}")
    old_cache = set(tmp_path.glob("**/compiler-caches/*"))

    remove(site)
    kept = {"project", "token", "removal", "retired_file", "reserved_name", "audit", "signing_key", "worker", "fact"}
    assert filled_tables(site) <= kept | {"total", "build_count"}
    stored = (
        entry.key for name in ("artifacts", "kept", "released", "downloads") for entry in store.storage.entries(name)
    )
    assert [key for key in stored if not key.endswith(".shared.json")] == []  # retention always removes those
    with site.service.db.reading() as session:
        assert not re.search(f"s{{20}}|n{{20}}|daily|{app}", str(session.get_one(ProjectRow, 2).model_dump()))
        assert session.get_one(RemovalRow, 2).finished_at

    site.add_project(source=app)
    problem(site.client(own).get("/api/v1/projects/demo"), 401)
    problem(site.client(shared).patch("/api/v1/projects/demo", json={}), 403)
    assert site.client(shared).patch("/api/v1/projects/other", json={}).is_success
    site.queue()
    build = worker.run()
    assert (build["id"], build["reused"], build["wheels"][0]["id"]) == (3, False, 3)
    problem(site.admin.get(f"/api/v1/wheels/{wheel['id']}"), 404)
    assert len(set(tmp_path.glob("**/compiler-caches/*"))) == 2 * len(old_cache) == 2


@pytest.mark.long
def test_a_published_file_name_never_gets_other_bytes_even_after_a_restore(yard, tmp_path):
    yard.publish(make_wheel(tmp_path, "demo", "1.0"))
    remove(yard)
    assert yard.admin.delete("/api/v1/reserved-names/demo").is_success
    back_up(yard.service, tmp_path / "backup.tar")
    (tmp_path / "new").mkdir()
    restore((site := Site(tmp_path / "new")).service.settings, tmp_path / "backup.tar")
    site.add_project("heir")
    [other] = site.publish(make_wheel(tmp_path, "demo", "1.0", code="x = 2"), project="heir")["wheels"]
    assert "has been removed published a different file" in other["unlisted_reason"]
    problem(site.admin.get("/simple/demo/"), 404)
    [same] = site.publish(make_wheel(tmp_path, "demo", "1.0"), project="heir")["wheels"]
    assert same["sha256"] in site.admin.get("/simple/demo/").text


def test_a_whole_release_with_a_retired_name_publishes_nothing(yard, tmp_path):
    yard.admin.patch("/api/v1/projects/demo", json={"releases": "whole"})
    yard.publish(make_wheel(tmp_path, "demo", "1.0"))
    remove(yard)
    assert "release" not in filled_tables(yard)
    yard.add_project(releases="whole")
    yard.queue(python=["3.12", "3.13"])
    yard.finish(yard.claim(), make_wheel(tmp_path, "demo", "1.0", tag="cp312-none-any"))
    yard.finish(yard.claim(), make_wheel(tmp_path, "demo", "1.0", code="x = 2"))
    assert "Raise the version" in yard.admin.get("/api/v1/releases/2").json()["reason"]
    problem(yard.admin.get("/simple/demo/"), 404)


@pytest.mark.long
def test_the_commands(wheelyard):
    def project(*arguments, status=0):
        outcome = wheelyard.run("project", *arguments)
        assert outcome.code == status, outcome.log
        return outcome.stdout + outcome.log

    project("add", "demo", "pypi:demo")
    assert "At 02:30 every day (UTC)" in project("set", "demo", "--schedule", "30 2 * * *")
    assert "has no schedule" in project("set", "demo", "--schedule", "")
    project("set", "demo", "--source", "https://example.invalid/demo.git")
    assert "nothing was removed" in project("remove", "demo", status=2)
    assert "Removed demo" in project("remove", "demo", "--yes")
    assert "demo, of the removed project demo" in project("reserved-names")
    assert "Freed demo" in project("free-name", "demo")


def test_its_names_are_passed_on_only_once_they_are_freed(yard, server, tmp_path):
    yard.add_project("Never_Built")
    browser = yard.browser()
    yard.publish(make_wheel(tmp_path, "secret", "1.0"))
    for name in ("secret", "never-built", "demo"):
        make_wheel(server.folder / "simple" / name, name.replace("-", "_"), "99.0")
    remove(yard)
    remove(yard, "Never_Built")

    def passed_on():
        return [name for name in ("secret", "never-built", "demo") if yard.admin.get(f"/simple/{name}/").is_success]

    def reserved():
        return [each["name"] for each in yard.admin.get("/api/v1/reserved-names").json()["names"]]

    assert (passed_on(), reserved()) == (["demo"], ["never-built", "secret"])
    assert "secret" in problem(yard.admin.delete("/api/v1/reserved-names/secrte"), 404)["detail"]
    assert "Free secret" in browser.post("/reserved-names/Never_Built/free", data={"csrf": browser.csrf}).text
    assert passed_on() == ["never-built", "demo"]

    yard.add_project("heir")
    yard.publish(make_wheel(tmp_path, "secret", "2.0"), project="heir")
    assert reserved() == []
    remove(yard, "heir")
    assert (passed_on(), reserved()) == (["never-built", "demo"], ["secret"])


def test_builds_end_at_once_and_cannot_publish_or_be_retried(yard, tmp_path, unhurried):
    yard.publish(make_wheel(tmp_path, "demo", "0.9"), "branch/main")
    yard.queue(python=["3.12", "3.13"])
    claim = yard.claim()
    remove(yard, finish=False)
    assert (claim.cancel_requested(), yard.claim()) == (True, None)
    with pytest.raises(LeaseLostError):
        yard.finish(claim, make_wheel(tmp_path, "demo", "1.0"))
    for path in ("builds/2/retry", "builds/1/verify", "matrices/2/retry"):
        assert yard.admin.post(f"/api/v1/{path}").is_client_error

    yard.add_project()
    yard.queue()
    with pytest.raises(WheelyardError, match="still being deleted"):
        yard.finish(heir := yard.claim(), make_wheel(tmp_path, "demo", "1.0"))
    finish_removals(yard.service)
    assert claim.cancel_requested()
    yard.finish(heir, make_wheel(tmp_path, "demo", "1.0"))
    assert "demo-1.0" in yard.admin.get("/simple/demo/").text


@pytest.mark.long
def test_a_removed_project_holds_up_no_schedule_and_publishes_no_release(yard, unhurried):
    set_project(yard, releases="approved", schedule="@daily")
    yard.queue(ref="v1.0", verify=False)
    end(yard, None)
    yard.add_project("other", schedule="@daily")
    remove(yard, finish=False)
    with yard.service.db.writing() as session:
        session.exec(update(ScheduleRow).values(due_at=now()))
    queue_due_builds(yard.service)
    assert yard.claim().project.name == "other"
    assert yard.admin.post("/api/v1/releases/1/approve").is_client_error
    assert listed(yard) == []


def test_a_worker_stops_the_build_of_a_removed_project(tmp_path, server):
    site, compiling, removed = Site(tmp_path), threading.Event(), threading.Event()
    site.add_project(source=scripted_project(tmp_path / "app"))
    worker = ScriptedWorker(site, server.index)
    worker.pipeline.sandbox.content = lambda _: compiling.set() or (removed.wait(30) and "late")
    site.queue()
    attempt, outcome = Attempt(site.claim(), worker.pipeline.resources), []
    (thread := threading.Thread(target=lambda: outcome.append(attempt.run()))).start()
    wait_for(compiling.is_set)
    remove(site)
    removed.set()
    thread.join()
    assert [error.code for error in outcome] == ["lease-lost"]
    assert filled_tables(site).isdisjoint({"wheel", "listing", "build", "distribution"})


@pytest.mark.long
def test_a_wheelhouse_keeps_its_copy(tmp_path, server):
    site = Site(tmp_path)
    site.add_project()
    [wheel] = site.publish(make_wheel(tmp_path, "demo", "1.0"))["wheels"]
    ask_for(site, python=HOST_PYTHON)
    ScriptedWorker(site, server.index).run()
    assert remove(site)["wheelhouses"] == [1]
    link = f"/index/wheelhouse/1/files/{wheel['sha256']}/{wheel['filename']}"
    for path in (link, f"{link}.metadata", "/wheelhouses/1", "/api/v1/wheelhouses/1/archive"):
        assert site.admin.get(path).status_code == 200, path
    assert check_store(site.service, quick=False).faults == []

    site.admin.delete("/api/v1/wheelhouses/1")
    list(collect_wheels(site.service, dry_run=False))
    assert wheel["sha256"] not in site.service.artifacts


@pytest.mark.long
def test_a_wheel_that_another_lock_needs_is_kept_for_it(yard, server, tmp_path):
    [lib] = yard.publish(make_wheel(tmp_path, "lib", "1.0"))["wheels"]
    [unused] = yard.publish(make_wheel(tmp_path, "lib", "0.9"))["wheels"]
    commit(app := scripted_project(tmp_path / "app", name="app", requires=["lib"]))
    yard.add_project("app", app, recipe='own-wheels = "release"')
    worker = ScriptedWorker(yard, server.index)
    yard.queue("app")
    user = worker.run()["id"]
    server.add_wheel("lib", "99.0")
    remove(yard)
    assert (lib["sha256"] in yard.service.artifacts, unused["sha256"] in yard.service.artifacts) == (True, False)
    problem(yard.admin.get(lib["url"]), 404)
    assert check_store(yard.service, quick=False).faults == []
    assert yard.admin.post(f"/api/v1/builds/{user}/verify").is_success
    worker.run()
    assert yard.build(user)["verdict"] == "reproducible"

    later = yard.queue("app", refresh=True)
    Attempt(yard.claim(), worker.pipeline.resources).run()
    assert "has been removed" in yard.build(later)["error"]["hint"]


def large_site(tmp_path, wheels):
    site, made = Site(tmp_path), filling.Rows(2)
    for number in range(wheels):
        for project in (1, 2) if number % 10 == 0 else (1,):
            made.add_wheel(project, "release" if number % 3 else "branch/a", f"{number // 2:064x}")
        if number % 50 == 0:
            made.add_queued(1 + number % 100 // 50)
    made.write(site.service.db)
    return site


def test_a_removal_that_is_interrupted_anywhere_is_finished_and_keeps_the_summaries_right(
    tmp_path, monkeypatch, unhurried
):
    monkeypatch.setattr(rows, "_ROWS_AT_ONCE", 40)
    site = large_site(tmp_path, 100)
    check_summaries(site)
    remove(site, "p1", finish=False)
    interruptions = 0
    for _ in iter(lambda: next(rows.delete_rows(site.service.db, 1), "done"), "done"):
        if (interruptions := interruptions + 1) % 4 == 0:
            check_summaries(site)
    assert interruptions > 8
    finishing.finish_removals(site.service)
    check_summaries(site)
    with site.service.db.reading() as session:
        assert [session.exec(select(func.count()).select_from(each)).one() for each in (RetiredFileRow, WheelRow)] == [
            100,
            10,
        ]


@pytest.mark.long
def test_no_transaction_grows_with_the_project(tmp_path):
    site, changed = large_site(tmp_path, 5000), [0]

    @event.listens_for(site.service.db.engine, "after_cursor_execute")
    def count(_connection, cursor, statement, *_):
        changed[-1] += max(cursor.rowcount, 0) * (not statement.startswith("SELECT"))

    event.listen(site.service.db.engine, "commit", lambda _: changed.append(0))
    remove(site, "p1")
    assert max(changed) < 2000 < 20_000 < sum(changed)
    check_summaries(site)
