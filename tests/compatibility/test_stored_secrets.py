"""The secrets that a release stored as plain text are encrypted by an upgrade, and go on working."""

import hmac
import json
import sqlite3
import sys
from contextlib import closing

import httpx
import pytest

from compatibility.installation import serving
from compatibility.test_stored_data import bearer, unpack_data_folder
from support.commands import Wheelyard, wait_for
from support.projects import commit, scripted_project
from support.scripted_worker import ScriptedWorker
from support.secret_scan import database_bytes, readable_in
from support.service import Site
from support.stack import TOKEN, Api
from wheelyard.core.settings import Settings
from wheelyard.service.context import open_service
from wheelyard.service.database.encryption.health import secret_faults

pytestmark = pytest.mark.slow

PASSWORD, WEBHOOK, NOTIFY = (f"{name}-0123456789abcdef" for name in ("repository", "webhook", "notify"))
# It is long enough to fill pages of its own, which are free once it is removed.
REMOVED_KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\n" + "a-removed-deploy-key\n" * 300 + "-----END PRIVATE KEY-----\n"


def push(client, project, secret):
    body = json.dumps({"ref": "refs/heads/main", "after": "a" * 40}).encode()
    headers = {"X-Gitea-Event": "push", "X-Gitea-Signature": hmac.digest(secret.encode(), body, "sha256").hex()}
    return client.post(f"/api/v1/projects/{project}/webhooks/gitea", content=body, headers=headers)


def test_an_upgrade_leaves_no_plain_text_even_in_free_pages(release, wheelyard):
    unpack_data_folder(release, wheelyard)
    # This connection stays open, as a killed server's would, so its journal is not merged.
    with closing(sqlite3.connect(wheelyard.data / "wheelyard.db", isolation_level=None)) as old:
        [(project, secret)] = old.execute("SELECT name, webhook_secret FROM project WHERE webhook_secret NOT NULL")
        [(private_key,)] = old.execute("SELECT private_key FROM signing_key")
        old.execute("PRAGMA secure_delete=OFF")
        for credential in (json.dumps({"ssh_key": REMOVED_KEY * 20}), None):
            old.execute("UPDATE project SET credential = ?", [credential])
        secrets = sorted([secret, max(private_key.splitlines(), key=len), "a-removed-deploy-key"])
        assert readable_in(database_bytes(wheelyard.data), secrets) == secrets

        site = Site(wheelyard.folder, database_url=None)
        assert readable_in(database_bytes(wheelyard.data), secrets) == []
    assert push(site.anonymous, project, "another secret").status_code == 401
    assert push(site.anonymous, project, secret).json()["builds"]


def test_a_reader_that_delays_the_erasing_is_reported_and_the_next_start_finishes(release, wheelyard, monkeypatch):
    monkeypatch.setattr("wheelyard.service.database.space._ERASE_WAIT_SECONDS", 0)
    unpack_data_folder(release, wheelyard)
    with closing(sqlite3.connect(wheelyard.data / "wheelyard.db", isolation_level=None)) as reader:
        reader.execute("BEGIN")
        [(secret,)] = reader.execute("SELECT webhook_secret FROM project WHERE webhook_secret NOT NULL")
        [fault] = secret_faults(open_service(Settings(data=wheelyard.data)).db)
        assert "plain text" in fault
    assert secret_faults(open_service(Settings(data=wheelyard.data)).db) == []
    assert readable_in(database_bytes(wheelyard.data), [secret]) == []


@pytest.mark.long
@pytest.mark.parametrize("layout", ["sqlite", "postgresql", "several-machines"])
def test_what_the_released_server_stored_still_works(layout, released_source, request, tmp_path, server):
    commit(repository := scripted_project(tmp_path / "app"))
    server.require_login("x-access-token", PASSWORD)
    shared, variables = {"admin_token": TOKEN}, {}
    if layout != "sqlite":
        shared["database_url"] = request.getfixturevalue("postgres").database_for(tmp_path)
    if layout == "several-machines":
        bucket = request.getfixturevalue("bucket")
        shared, variables = shared | bucket.settings, bucket.variables

    def machine(name, settings):
        (tmp_path / name).mkdir(exist_ok=True)
        command = Wheelyard(tmp_path / name, sandbox="auto", program=(sys.executable, "-m", "wheelyard"))
        command.settings |= settings
        command.variables |= variables
        return command

    released = machine("first", shared)
    released.variables["PYTHONPATH"] = str(released_source / "src")
    api = Api()
    with api.http, released.start("serve", "--port", api.port) as process:
        try:
            wait_for(api.answers)
            private = {"credential": {"token": PASSWORD}, "webhook_secret": WEBHOOK, "push_branches": ["main"]}
            notify = {"notify_url": f"{server.url}/{NOTIFY}", "notify_secret": NOTIFY}
            api.add_project(server.add_repository(repository, "app.git"), **private, **notify)
            api.add_project("ssh://git@127.0.0.1:9/other.git", "other", credential={"ssh_key": REMOVED_KEY})
            assert api.http.patch("/api/v1/projects/other", json={"credential": None}).is_success
            token = api.post("/tokens", name="ci", role="build")["token"]
            public_key = api.http.get("/api/v1/signing-key").text
            assert released.run("backup", tmp_path / "old-backup.tar").code == 0
        finally:
            process.kill()
    secrets, url = [PASSWORD, WEBHOOK, NOTIFY, "a-removed-deploy-key"], shared.get("database_url")
    assert readable_in(database_bytes(released.data, url), secrets)[-3:] == sorted(secrets)[-3:], "today's code ran"

    upgraded = [machine("first", shared), machine("restored", {"admin_token": TOKEN})]
    assert upgraded[1].run("restore", tmp_path / "old-backup.tar").code == 0
    restored = Site(upgraded[1].folder, database_url=None)
    restored.queue(ref="main", verify=False)
    built = ScriptedWorker(restored, server.index).run()
    assert readable_in(restored.admin.get(f"/api/v1/builds/{built['id']}/log").text, secrets) == []
    if layout == "several-machines":
        upgraded.append(machine("second", shared))
    for command in upgraded:
        with serving(command) as api:
            for _ in ("before", "after a rotation by another process"):
                refs = httpx.get(f"{api.url}/api/v1/projects/demo/refs", headers=bearer(token))
                assert refs.json()["branches"] == ["main"]
                assert push(api.http, "demo", WEBHOOK).json()["builds"]
                assert api.http.get("/api/v1/signing-key").text == public_key
                assert readable_in(database_bytes(command.data, command.settings.get("database_url")), secrets) == []
                assert (command if command is upgraded[1] else upgraded[0]).run("key", "rotate").code == 0
        assert readable_in((command.folder / "serve.log").read_text(), [*secrets, token]) == []
        assert command.run("check").code == 0
