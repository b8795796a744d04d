import getpass
import hmac
import json
from datetime import timedelta

import pytest
from sqlmodel import select
from typer.testing import CliRunner

from support.projects import make_wheel
from support.service import Site, problem
from support.stack import TOKEN
from wheelyard.cli.main import app
from wheelyard.service.api import auditing
from wheelyard.service.api.description import rules_of
from wheelyard.service.audit import drafts, entries
from wheelyard.service.audit.entries import Actor, ActorKind, Entry, record, remove_old_entries
from wheelyard.service.database.tables import AuditRow, now

pytestmark = pytest.mark.slow

SECRET = "correct-horse-battery"


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def log_of(site, **filters):
    response = site.admin.get("/api/v1/audit", params=filters)
    assert response.status_code == 200, response.text
    return response.json()["entries"]


def newest(site, *names):
    return tuple(log_of(site)[0][name] for name in names)


def test_every_write_gets_one_entry_and_no_read_gets_any(site, monkeypatch):
    monkeypatch.setattr(auditing, "REFUSED_STRANGERS_PER_MINUTE", 1000)
    for method, path, rule in rules_of(site.app):
        if method not in ("GET", "HEAD"):
            before = len(log_of(site, limit=200))
            site.anonymous.request(method, path.replace("{", "").replace("}", ""), json={})
            assert len(log_of(site, limit=200)) - before == (rule.role != "read"), (method, path)
    assert {entry["outcome"] for entry in log_of(site, limit=200) if entry["action"] != "sign-out"} == {"refused"}


def test_an_entry_names_the_caller_the_action_and_its_subject(site, tmp_path):
    facts = ("actor_kind", "actor", "action", "project", "subject", "outcome")
    site.add_project()
    assert newest(site, *facts, "address") == ("token", "admin", "add-project", "demo", None, "done", "127.0.0.1")
    site.publish(make_wheel(tmp_path, "demo", "1.0"))
    ci = site.client(site.token("ci", "build"))
    assert newest(site, "subject", "detail") == ("token ci", "role build")
    ci.post("/api/v1/builds", json={"project": "demo", "python": "3.11"})
    assert newest(site, *facts) == ("token", "ci", "queue-builds", "demo", "build 2", "done")
    ci.post("/api/v1/builds", json={"project": "demo", "python": ["3.9", "3.10"]})
    assert newest(site, "project", "subject") == ("demo", "matrix 3")
    ci.post("/api/v1/wheels/1/yank")
    assert newest(site, *facts, "code") == ("token", "ci", "yank-wheel", "demo", "wheel 1", "refused", "role-too-low")
    site.admin.delete("/api/v1/tokens/ci")
    assert [entry["action"] for entry in log_of(site, actor="ci")] == ["yank-wheel", "queue-builds", "queue-builds"]


def test_changed_settings_are_named_and_no_secret_is_kept(site):
    site.add_project()
    change = {"webhook_secret": SECRET, "credential": {"token": SECRET}, "pythons": ["3.9"], "public_badge": False}
    assert site.admin.patch("/api/v1/projects/demo", json=change).status_code == 200
    assert newest(site, "fields") == (["credential", "pythons", "webhook_secret"],)
    problem(site.admin.patch("/api/v1/projects/demo", json={"public_badge": True, "pythons": ["1.0"]}), 422)
    assert newest(site, "fields", "outcome") == ([], "refused")
    token = site.token("ci", "read")
    problem(site.admin.delete(f"/api/v1/tokens/{token}"), 404)
    site.client().post("/sign-in", data={"token": SECRET})
    assert not any(secret in json.dumps(log_of(site)) for secret in (SECRET, token, TOKEN))


def test_forms_sign_ins_and_forbidden_pages_are_recorded(site):
    site.add_project()
    browser = site.browser(site.token("lead", "admin", project="demo"))
    browser.post("/projects/demo/recipe", data={"csrf": browser.csrf, "recipe": "not toml ["})
    browser.post("/projects/demo/webhook", data={"csrf": browser.csrf, "webhook_secret": SECRET})
    browser.get("/audit")
    browser.post("/sign-out")
    assert [(each["action"], each["outcome"], each["fields"]) for each in reversed(log_of(site, actor="lead"))] == [
        ("sign-in", "done", []),
        ("change-project", "refused", []),
        ("change-project", "done", ["webhook_secret"]),
        ("read-audit-log", "refused", []),
        ("sign-out", "done", []),
    ]
    browser.post("/projects/demo/recipe")
    assert newest(site, "actor_kind", "outcome", "code") == ("anonymous", "refused", "no-token")


def test_a_push_is_recorded_as_its_forge(site):
    site.add_project(webhook_secret=SECRET, push_branches=["main"])
    body = json.dumps({"ref": "refs/heads/main", "after": "a" * 40}).encode()
    headers = {"X-Gitea-Event": "push", "X-Gitea-Signature": hmac.digest(SECRET.encode(), body, "sha256").hex()}
    assert site.anonymous.post("/api/v1/projects/demo/webhooks/gitea", content=body, headers=headers).is_success
    assert newest(site, "actor_kind", "actor", "project", "subject") == ("webhook", "gitea", "demo", "build 1")


def test_a_change_is_not_stored_without_its_entry(site, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr(drafts, "record", lambda *_, **__: 1 / 0)
        site.add_project()
    assert site.admin.get("/api/v1/projects").json()["projects"] == []
    assert newest(site, "action", "outcome", "code") == ("add-project", "failed", "internal-error")


def test_anonymous_requests_cannot_fill_the_log_or_push_others_out(site, monkeypatch):
    monkeypatch.setattr(auditing, "REFUSED_STRANGERS_PER_MINUTE", 5)
    monkeypatch.setattr(entries, "MOST_ANONYMOUS_ENTRIES", 3)
    site.add_project()
    for number in range(1, 9):
        site.anonymous.post(f"/api/v1/builds/{number}/cancel")
    assert [entry["subject"] for entry in log_of(site)] == ["build 5", "build 4", "build 3", None]
    site.anonymous.patch(f"/api/v1/projects/a%00%1b{'b' * 5000}")
    site.admin.patch(f"/api/v1/projects/a%00%1b{'b' * 5000}", json={})
    assert newest(site, "project") == ("a??" + "b" * 297,)


def test_entries_are_filtered_paged_and_removed_when_old(tmp_path):
    site = Site(tmp_path, audit_days=3.5)
    with site.service.db.writing() as session:
        for number in range(6):
            record(session, Entry(Actor(ActorKind.SCHEDULE, "nightly"), "queue-builds", project=f"p{number % 2}"))
        for row in session.exec(select(AuditRow)):
            row.at = now() - timedelta(days=6 - row.id)

    def ids(**filters):
        return [entry["id"] for entry in log_of(site, **filters)]

    first = site.admin.get("/api/v1/audit?project=p1&limit=2").json()
    assert ids(project="p1", limit=2) + ids(project="p1", before=first["next_before"]) == [6, 4, 2]
    since, until = ((now() - timedelta(days=days)).isoformat() for days in (3.5, 0.5))
    assert ids(since=since, until=until) == [5, 4, 3]
    assert ids(since="2999-01-01") == ids(actor_kind="person") == []
    assert "since" in problem(site.admin.get("/api/v1/audit?since=yesterday"), 422)["detail"]
    remove_old_entries(site.service)
    assert ids() == [6, 5, 4, 3]
    assert site.browser().get("/audit?actor=&since=&outcome=&project=p0").text.count("queue-builds</a>") == 2


def test_commands_without_a_server_are_recorded_and_a_restore_keeps_both_logs(tmp_path):
    def wheelyard(folder, *arguments):
        places = {f"WHEELYARD_{name.upper()}": str(folder / name) for name in ("data", "cache")}
        result = CliRunner().invoke(app, arguments, env={**places, "WHEELYARD_SANDBOX": "bubblewrap"})
        assert result.exit_code == 0, result.exception
        return result.stdout

    (first := tmp_path / "first").mkdir()
    (second := tmp_path / "second").mkdir()
    Site(first, database_url=None)
    wheelyard(first, "token", "create", "ci")
    wheelyard(first, "backup", str(tmp_path / "backup.tar"))
    wheelyard(first, "key", "rotate")
    for options in ([], ["--dry-run"]):
        wheelyard(first, "gc", *options)
    lines = [line.split() for line in wheelyard(first, "audit").splitlines()[1:]]
    assert [line[1:4] for line in lines] == [
        [getpass.getuser(), "(command)", action] for action in ("gc", "rotate-key", "backup", "create-token")
    ]
    Site(second, database_url=None).browser()
    wheelyard(second, "restore", str(tmp_path / "backup.tar"))
    restored = json.loads(wheelyard(second, "audit", "--json"))["entries"]
    assert [entry["action"] for entry in restored] == ["restore", "sign-in", "create-token"]
