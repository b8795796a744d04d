import json
import threading
import time
from datetime import timedelta

import httpx
import pytest
import sqlalchemy as sa
from sqlmodel import update

from support.service import Site, problem
from wheelyard.core.settings import Settings
from wheelyard.service.builds.notices import NOTICE
from wheelyard.service.database.connection import open_engine
from wheelyard.service.database.migrate import migrate
from wheelyard.service.database.tables import BuildRow, CallRow, now
from wheelyard.service.outbox.calls import add_call
from wheelyard.service.outbox.kinds import CallError, Kind
from wheelyard.service.outbox.sending import send_due_calls


def add(site, kind, said="first"):
    with site.service.db.writing() as session:
        add_call(session, kind, session.get_one(BuildRow, 1), key="k", title="Greeting", payload={"said": said})


def send(site, kind, *, now_due=False):
    if now_due:
        with site.service.db.writing() as session:
            session.exec(update(CallRow).where(CallRow.due_at > now()).values(due_at=now()))
    send_due_calls(site.service, None, kind)
    [call] = site.build(1)["calls"]
    return call["status"], call["tries"], call["error"]


def test_a_failed_call_is_shown_given_up_and_sent_again_by_hand(site):
    faults = [KeyError("secret"), CallError("It is <b>down</b>.")]

    def greet(call):
        if faults:
            raise faults.pop(0)

    kind = Kind("greeting", greet, most_tries=2)
    site.queue()
    add(site, kind)
    unforeseen = ("waiting", 1, "An unforeseen KeyError. The worker's log has the details.")
    assert send(site, kind) == send(site, kind) == unforeseen
    assert send(site, kind, now_due=True) == send(site, kind, now_due=True) == ("failed", 2, "It is <b>down</b>.")
    browser = site.browser()
    assert "It is &lt;b&gt;down" in browser.get("/builds/1").text
    browser.post("/builds/1/retry-calls", data={"csrf": browser.csrf})
    assert send(site, kind) == ("sent", 1, None)
    assert problem(site.admin.post("/api/v1/builds/1/retry-calls"), 409)["code"] == "no-failed-call"


@pytest.mark.slow
def test_a_long_call_keeps_its_lease_and_a_newer_one_comes_after_it(tmp_path):
    site, heard, started, may_end = Site(tmp_path, lease_seconds=2), [], threading.Event(), threading.Event()

    def greet(call):
        heard.append(call.payload["said"])
        started.set()
        may_end.wait(30)

    kind = Kind("greeting", greet)
    site.add_project()
    site.queue()
    add(site, kind)
    sender = threading.Thread(target=send_due_calls, args=(site.service, None, kind))
    sender.start()
    started.wait(30)
    add(site, kind, "second")
    add(site, kind, "third")
    time.sleep(2.2)
    send(site, kind)
    assert heard == ["first"]
    may_end.set()
    sender.join()
    assert heard == ["first", "third"]


def test_a_call_whose_sender_died_is_taken_over_when_the_lease_ends(site):
    def die(call):
        raise SystemExit

    site.queue()
    add(site, Kind("greeting", die))
    with pytest.raises(SystemExit):
        send(site, Kind("greeting", die))
    assert send(site, Kind("greeting", print)) == ("waiting", 1, None)
    with site.service.db.writing() as session:
        session.exec(update(CallRow).values(lease_expires_at=now() - timedelta(seconds=1)))
    assert send(site, Kind("greeting", print)) == ("sent", 2, None)


@pytest.mark.long
def test_a_notification_that_a_release_left_waiting_is_sent(tmp_path, each_database, server):
    settings, body = Settings(data=tmp_path / "data", **each_database), json.dumps({"event": "build.finished"})
    migrate(settings, "0009")
    engine, tables = open_engine(settings), sa.MetaData()
    with engine.begin() as connection:
        tables.reflect(connection)
        project = {"id": 12, "name": "demo", "source": "/srv/demo", "release_pattern": "*", "created_at": now()}
        project |= {"notify_url": f"{server.url}/hook", "notify_secret": "s" * 16}
        connection.execute(tables.tables["project"].insert(), project)
        notice = {"id": "n-1", "project_id": 12, "body": body, "tries": 3, "due_at": now()}
        connection.execute(tables.tables["notice"].insert(), notice)
    engine.dispose()
    with httpx.Client() as client:
        send_due_calls(Site(tmp_path, **each_database).service, client, NOTICE)
    assert [(headers["webhook-id"], sent) for headers, sent in server.posts] == [("n-1", body.encode())]
