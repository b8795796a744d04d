"""Each of our HTTP clients waits as long as a busy server asks, within a limit."""

import time
from datetime import timedelta

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlmodel import select

from support.projects import commit, write
from wheelyard.client.api import Client
from wheelyard.core.downloads import Downloader
from wheelyard.core.errors import BuildFailedError, ServiceError
from wheelyard.core.progress import Progress
from wheelyard.core.remotes import Transport
from wheelyard.core.retry_after import seconds_to_wait
from wheelyard.core.settings import Settings
from wheelyard.service.builds.notices import NOTICE
from wheelyard.service.database.tables import CallRow, now
from wheelyard.service.outbox.sending import send_due_calls
from wheelyard.workers.sources.remote import Remote


@pytest.fixture
def progress():
    progress = Progress(print)
    progress.pauses = []
    progress.sleep = progress.pauses.append
    return progress


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        (" 7 ", 7),
        ("1.5", 1.5),
        ("Sun, 06 Nov 1994 08:50:07 GMT", 30),
        ("Sunday, 06-Nov-94 08:50:07 GMT", 30),
        ("Sun Nov  6 08:50:07 1994", 30),
        ("Sun, 06 Nov 1994 08:00:00 GMT", 0),
        ("-5", 0),
        ("soon", 0),
    ],
)
def test_retry_after_is_seconds_or_a_date_on_the_servers_clock(value, seconds):
    assert seconds_to_wait({"retry-after": value, "date": "Sun, 06 Nov 1994 08:49:37 GMT"}) == seconds


@given(st.lists(st.sampled_from(["Sun,", "06", "Nov", "9" * 30, "99:99", "08:49:37", "+9999", "GMT", "-", "²"])))
def test_no_retry_after_gives_an_error(words):
    assert seconds_to_wait({"retry-after": " ".join(words)}) >= 0


@pytest.mark.slow
def test_a_download_waits_as_asked_and_gives_up_at_once_past_the_limit(server, tmp_path, progress):
    (server.folder / "file").write_bytes(b"content")
    downloader, server.failure_status, server.retry_after = Downloader(tmp_path, tries=3), 429, "45"
    server.failures["/file"] = 2
    downloader.fetch(f"{server.url}/file", None, progress)
    server.failures["/file"], server.retry_after = 1, "3600"
    with pytest.raises(ServiceError, match="asks for a wait of 3600 s, over the limit of 120 s"):
        downloader.fetch(f"{server.url}/file", None, progress)
    assert progress.pauses == [45, 45]


@pytest.mark.slow
def test_git_waits_as_asked(server, tmp_path, progress):
    head = commit(write(tmp_path / "app", {"a.txt": ""}))
    url = server.add_repository(tmp_path / "app", "app.git")
    server.failures["/app.git/info/refs"], server.failure_status, server.retry_after = 2, 429, "45"
    remote = Remote(url, Transport(Settings(data=tmp_path)), Downloader(tmp_path, tries=1), None, progress)
    assert head in remote.list_refs("HEAD")
    assert progress.pauses == [45]


@pytest.mark.parametrize("status", [429, 503])
def test_the_client_waits_as_asked_within_its_patience(monkeypatch, status):
    answers = [httpx.Response(status, headers={"Retry-After": wait}) for wait in ("9", "600")]
    answers.insert(1, httpx.Response(200, json="done"))
    monkeypatch.setattr(time, "sleep", (pauses := []).append)
    proxy = httpx.MockTransport(lambda _: answers.pop(0))
    client = Client("http://localhost", None, patience_seconds=60, warn=print, transport=proxy)
    assert client.call("GET", "/builds") == "done"
    with pytest.raises(ServiceError, match=f"HTTP {status}"):
        client.call("GET", "/builds")
    assert pauses == [9]


@pytest.mark.parametrize(("asked", "minutes"), [("600", 10), ("9" * 400, 60)])
def test_a_notification_is_put_off_as_asked(site, server, asked, minutes):
    site.admin.patch("/api/v1/projects/demo", json={"notify_url": f"{server.url}/hook", "notify_secret": "s" * 32})
    site.queue()
    site.claim().finish(BuildFailedError("build-failed", "It broke.", "Mend it."))
    server.failures["/hook"], server.retry_after = 1, asked
    with httpx.Client(verify=False) as client:
        send_due_calls(site.service, client, NOTICE)
    with site.service.db.reading() as session:
        assert round((session.exec(select(CallRow.due_at)).one() - now()) / timedelta(minutes=1)) == minutes
