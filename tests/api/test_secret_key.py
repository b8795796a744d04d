"""Stored secrets are encrypted, and their key can be changed, mislaid and lost."""

import json
import logging
import re
import tarfile

import httpx
import hypothesis
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlmodel import SQLModel

from support.projects import make_wheel
from support.secret_scan import database_bytes, decrypted_secrets, readable_in
from support.service import Site, problem
from support.wheelhouse_worker import ask_for, plan, to_build, wheelhouse
from wheelyard.core.errors import InputError, ServiceError
from wheelyard.core.settings import Settings
from wheelyard.service.builds.notices import NOTICE
from wheelyard.service.context import open_service, open_service_without_key
from wheelyard.service.database.encryption import lifecycle, stored
from wheelyard.service.database.encryption.columns import Encrypted, JSONWithUrls
from wheelyard.service.database.encryption.health import examine_key, key_trouble, secret_faults
from wheelyard.service.database.encryption.key_ring import KeyPlace, KeyRing
from wheelyard.service.database.encryption.keys import Key
from wheelyard.service.maintenance import backups
from wheelyard.service.outbox.sending import send_due_calls
from wheelyard.service.projects.registration import NewProject
from wheelyard.service.publishing.signing import signing_key

pytestmark = pytest.mark.slow

OLD, NEW = "an-old-key-" * 4, "a-new-key-" * 4
GIVEN = {
    name: f"{name}-0123456789abcdef"
    for name in ("repository", "webhook", "notify-path", "notify", "recipe", "requirements", "job", "upload", "forge")
}
RECIPE = f'gcc = 12\nrequires = ["tool @ https://me:{GIVEN["recipe"]}@example.invalid/tool-1.0.tar.gz"]\n'
# Columns whose names suggest a secret, and that hold none.
NOT_SECRET = re.compile(r"sha256$|^(reply|outbox)\.key$|job_key$")
_POSTGRESQL_IS_LONG = pytest.mark.parametrize(
    "each_database", ["sqlite", pytest.param("postgresql", marks=pytest.mark.long)], indirect=True
)


def stocked_site(folder, **settings):
    """Return a site that holds every kind of secret. Its `secrets` lists them."""
    folder.mkdir(exist_ok=True)
    site = Site(folder, allowed_hosts="example.invalid", **settings)
    site.add_project(
        credential={"token": GIVEN["repository"]},
        webhook_secret=GIVEN["webhook"],
        notify_url=f"http://127.0.0.1:9/{GIVEN['notify-path']}",
        notify_secret=GIVEN["notify"],
        recipe=RECIPE,
        forge_token=GIVEN["forge"],
        upload_url="http://127.0.0.1:9/",
        upload_token=GIVEN["upload"],
    )
    build = {"project": "demo", "python": "3.12"}
    site.admin.post("/api/v1/builds", json=build, headers={"Idempotency-Key": "once"})
    site.finish(site.claim(), make_wheel(folder, "demo", "1.0"))
    ask_for(site, f"a @ https://me:{GIVEN['requirements']}@example.invalid/a-1.0.tar.gz")
    while (claim := site.claim()).build.task != "wheelhouse":
        claim.finish(None)
    job = {"url": f"https://example.invalid/a-1.0.tar.gz?token={GIVEN['job']}"}
    plan(site, to_build("a").model_copy(update={"job": job}), claim=claim)
    with site.service.db.writing() as session:
        private_key = max(signing_key(session).splitlines(), key=len)
    site.secrets = [*GIVEN.values(), private_key, site.token("ci", "build")]
    return site


def refusal(settings):
    with pytest.raises(ServiceError) as raised:
        open_service(settings)
    return raised.value


def test_no_secret_is_readable_in_the_database_a_log_a_reply_or_a_backup(tmp_path, each_database, caplog):
    caplog.set_level(logging.INFO, "wheelyard")
    site = stocked_site(tmp_path, **each_database)
    with httpx.Client() as client:
        send_due_calls(site.service, client, NOTICE)  # it fails, which is logged and shown
    backups.back_up(site.service, tmp_path / "backup.tar", without_key=True)
    secrets = [*site.secrets, (tmp_path / "data/secret-key").read_text().strip()]

    values = {"name": "demo", "build_id": "1", "wheel_id": "1", "wheelhouse_id": "1"}
    routes = [path for path, methods in site.app.openapi()["paths"].items() if "get" in methods]
    paths = [re.sub(r"{(\w+)}", lambda found: values.get(found[1], "1"), path) for path in routes]
    paths += ["/", "/projects/demo", "/builds/1", "/wheelhouses/1"]
    browser = site.browser()
    # An event stream does not end, and /refs would ask the source's host.
    replies = {path: browser.get(path) for path in paths if not path.endswith(("/events", "/refs"))}
    assert {replies[path].status_code for path in ("/api/v1/projects/demo", *paths[-4:])} == {200}

    places = {path: reply.content for path, reply in replies.items()} | {
        "database": database_bytes(tmp_path / "data", **each_database),
        "backup": (tmp_path / "backup.tar").read_bytes(),
        "log": caplog.text,
    }
    assert readable_in(places["database"], ["https://example.invalid/demo.git"]), "the scan sees nothing"
    assert {place: found for place, content in places.items() if (found := readable_in(content, secrets))} == {}
    assert readable_in(json.dumps(decrypted_secrets(site.service.db)), GIVEN.values()) == sorted(GIVEN.values())


def test_a_column_that_is_named_like_a_secret_is_encrypted():
    columns = [column for table in SQLModel.metadata.sorted_tables for column in table.columns]
    hidden = {name for name, field in NewProject.model_fields.items() if "Never returned" in (field.description or "")}
    like_a_secret = re.compile(r"(secret|token|password|credential|key|verifier)$")
    suspects = [column for column in columns if column.name in hidden or like_a_secret.search(column.name)]
    assert "project.credential" in map(str, suspects)
    plain = [str(column) for column in suspects if not isinstance(column.type, Encrypted)]
    assert [name for name in plain if not NOT_SECRET.search(name)] == []


_URLS = st.sampled_from(["https://me:pw@a.invalid/", "http://a.invalid/?token=x\n", Key(OLD).encrypt("another secret")])


@hypothesis.settings(max_examples=30)
@given(st.dictionaries(st.text(max_size=5), st.lists(st.text(max_size=20) | _URLS, max_size=3), max_size=2) | _URLS)
def test_any_value_comes_back_as_it_was_stored(value):
    ring, kind = KeyRing(KeyPlace(Settings(secret_key=OLD))), JSONWithUrls()
    ring.current = Key(OLD)
    encrypted = kind.encrypt(value, ring)
    assert kind.decrypt(encrypted, ring) == value
    assert "me:pw@" not in json.dumps(encrypted)


@_POSTGRESQL_IS_LONG
def test_an_interrupted_rotation_loses_nothing_and_a_running_server_follows(tmp_path, each_database, monkeypatch):
    site = stocked_site(tmp_path, **each_database)
    before, settings = decrypted_secrets(site.service.db), site.service.settings
    store, written = stored.StoredSecret.store, []

    def store_a_few(secret, value):
        if len(written) == 6:
            raise KeyboardInterrupt
        written.append(store(secret, value))

    monkeypatch.setattr(stored, "_ROWS_AT_ONCE", 1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(stored.StoredSecret, "store", store_a_few)
        lifecycle.rotate_key(open_service(settings).db)
    assert decrypted_secrets(site.service.db) == decrypted_secrets(open_service(settings).db) == before
    assert ["has not finished" in fault for fault in secret_faults(site.service.db)] == [True]

    key, count = lifecycle.rotate_key(open_service(settings).db)
    assert count == sum(map(len, before.values()))
    site.add_project("later", webhook_secret="w" * 20)
    (tmp_path / "data/secret-key").write_text(f"\ufeff{key.text}\r\n")
    alone = open_service(settings).db
    assert (decrypted_secrets(alone), secret_faults(alone)) == (decrypted_secrets(site.service.db), [])


def test_a_key_from_a_setting_is_changed_in_steps_and_a_forgotten_process_stores_nothing(tmp_path):
    forgotten = stocked_site(tmp_path, secret_key=OLD)
    before = decrypted_secrets(forgotten.service.db)
    with pytest.raises(InputError, match="already encrypted"):
        lifecycle.rotate_key(forgotten.service.db)
    restarted = Site(tmp_path, secret_key=f"{NEW},{OLD}")
    restarted.admin.patch("/api/v1/projects/demo", json={"notify_secret": GIVEN["notify"], "sdist": True})
    assert forgotten.admin.get("/api/v1/projects/demo").status_code == 200

    lifecycle.rotate_key(restarted.service.db)
    new_project = {"name": "other", "source": "/srv/other", "webhook_secret": "w" * 20}
    for reply in (forgotten.admin.get("/api/v1/projects"), forgotten.admin.post("/api/v1/projects", json=new_project)):
        assert problem(reply, 503)["code"] == "wrong-secret-key"
    assert key_trouble(forgotten.service.db).code == "wrong-secret-key"
    (tmp_path / "mounted").write_text(NEW, encoding="utf-16")
    assert decrypted_secrets(Site(tmp_path, secret_key_file=tmp_path / "mounted").service.db) == before
    assert not (tmp_path / "data/secret-key").exists()


def test_a_missing_or_wrong_key_is_refused_and_never_replaced(tmp_path):
    site = stocked_site(tmp_path)
    before, settings, file = decrypted_secrets(site.service.db), site.service.settings, tmp_path / "data/secret-key"
    key = file.read_text()
    assert (file.stat().st_mode & 0o777, Key(key.strip()).id in examine_key(settings)) == (0o600, True)
    for content, code in (("", "no-secret-key"), (NEW, "wrong-secret-key"), (key[:20], "bad-secret-key")):
        file.write_text(content)
        error = refusal(settings)
        assert (error.code, str(file) in error.message, file.read_text()) == (code, True, content)
        assert readable_in(error.message + error.hint, [NEW, key[:20]]) == []
    file.unlink()
    assert (refusal(settings).code, file.exists()) == ("no-secret-key", False)
    with pytest.raises(ServiceError, match="is missing"):
        examine_key(settings)
    assert decrypted_secrets(Site(tmp_path, secret_key=key).service.db) == before


@_POSTGRESQL_IS_LONG
def test_after_a_lost_key_only_the_secrets_are_gone(tmp_path, each_database):
    site = stocked_site(tmp_path, **each_database)
    (tmp_path / "data/secret-key").unlink()
    db = open_service_without_key(site.service.settings).db
    listed = lifecycle.unreadable_secrets(db)
    assert "the credential of project demo" in listed
    assert refusal(site.service.settings).code == "no-secret-key"
    assert lifecycle.discard_unreadable_secrets(db) == listed

    again = Site(tmp_path, **each_database)
    project = again.admin.get("/api/v1/projects/demo").json()
    assert (project["credential_kind"], project["has_webhook_secret"]) == (None, False)
    assert project["recipe"] == RECIPE.replace(f"me:{GIVEN['recipe']}@", "")
    assert [package["name"] for package in wheelhouse(again)["packages"]] == ["a"]
    assert "demo-1.0" in again.admin.get("/simple/demo/").text
    assert again.admin.get("/api/v1/signing-key").status_code == 200
    assert secret_faults(again.service.db) == []


def test_check_names_a_damaged_secret_and_a_reset_deletes_no_other(site):
    site.admin.patch("/api/v1/projects/demo", json={"webhook_secret": "w" * 20, "credential": {"token": "t" * 20}})
    with site.service.db.engine.begin() as connection:
        connection.exec_driver_sql("UPDATE project SET webhook_secret = substr(webhook_secret, 1, 60)")
    assert problem(site.admin.get("/api/v1/projects/demo"), 503)["code"] == "damaged-secret"
    [fault] = secret_faults(site.service.db)
    assert fault.startswith("Cannot be decrypted: the webhook_secret of project demo.")
    lifecycle.discard_unreadable_secrets(site.service.db)
    assert site.admin.get("/api/v1/projects/demo").json()["credential_kind"] == "token"


def test_a_backup_holds_only_a_key_that_wheelyard_made(tmp_path):
    site = stocked_site(tmp_path / "first")
    before, key = decrypted_secrets(site.service.db), (site.folder / "data/secret-key").read_text()
    (site.folder / "data/admin-token").write_text(admin_token := "wy_the-admin-token-in-its-file\n")
    backups.back_up(site.service, tmp_path / "whole.tar")
    backups.back_up(Site(site.folder, secret_key=key).service, tmp_path / "keyless.tar")
    with tarfile.open(tmp_path / "keyless.tar") as archive:
        assert "secret-key" not in archive.getnames()
    assert readable_in((tmp_path / "whole.tar").read_bytes(), [*site.secrets, admin_token]) == []

    backups.restore(whole := Settings(data=tmp_path / "whole"), tmp_path / "whole.tar")
    assert decrypted_secrets(open_service(whole).db) == before
    assert [(whole.data / name).read_text() for name in ("secret-key", "admin-token")] == [key, admin_token]

    with pytest.raises(ServiceError, match="Neither the backup nor"):
        backups.restore(Settings(data=tmp_path / "keyless"), tmp_path / "keyless.tar")
    backups.restore(Settings(data=tmp_path / "keyless", secret_key=f"{NEW},{key}"), tmp_path / "keyless.tar")
    assert decrypted_secrets(open_service(Settings(data=tmp_path / "keyless", secret_key=NEW)).db) == before

    lost = backups.restore(bare := Settings(data=tmp_path / "bare"), tmp_path / "keyless.tar", without_secrets=True)
    assert "the credential of project demo" in lost.discarded
    assert (lost.files, secret_faults(open_service(bare).db)) == (3, [])


def test_a_recipe_that_is_saved_as_it_was_shown_keeps_its_credentials(site):
    def save(recipe):
        return site.admin.patch("/api/v1/projects/demo", json={"recipe": recipe})

    shown = save(RECIPE).json()["recipe"]
    assert shown == RECIPE.replace(f"me:{GIVEN['recipe']}", "***")
    save(shown.replace("gcc = 12", "gcc = 13"))
    assert decrypted_secrets(site.service.db)["project.recipe"] == [RECIPE.replace("gcc = 12", "gcc = 13")]
    assert problem(save(shown.replace("example.invalid", "other.invalid")), 422)["code"] == "hidden-credential"
    save(shown.replace("***@", ""))
    assert decrypted_secrets(site.service.db)["project.recipe"] == []


def test_a_projects_admin_cannot_move_a_hidden_credential_to_where_it_would_show(site):
    shown = site.admin.patch("/api/v1/projects/demo", json={"recipe": RECIPE}).json()["recipe"]
    limited, url = site.client(site.token("own", "admin", project="demo")), re.search(r'https[^"]+', shown)[0]
    for line in (f'before-build = "echo {url} | base64"', f'env.FROM = "{url}"', f'"{url}" = 1'):
        refused = limited.patch("/api/v1/projects/demo", json={"recipe": shown + line})
        assert (refused.status_code, GIVEN["recipe"] in refused.text) == (403, False)
    kept = shown.replace("requires = [", 'requires = ["cython", ')
    assert limited.patch("/api/v1/projects/demo", json={"recipe": kept}).json()["recipe"] == kept


@pytest.mark.long
def test_the_commands_change_the_key_and_go_on_without_it(tmp_path, wheelyard):
    stocked_site(tmp_path, database_url=None)
    file, first = tmp_path / "data/secret-key", wheelyard.run("key", "show").stdout
    assert file.read_text() == first
    rotated = json.loads(wheelyard.run("key", "rotate", "--json").stdout)
    second = wheelyard.run("key", "show").stdout
    assert (rotated["key"], file.read_text()) == (Key(second.strip()).id, second + first)
    third = wheelyard.run("key", "new").stdout.strip()
    assert wheelyard.run("key", "rotate", secret_key=f"{third},{second}").code == 0
    assert wheelyard.run("check", secret_key=third).code == 0

    for command in (["serve"], ["worker"], ["migrate"], ["check"], ["backup", "b.tar"], ["key", "rotate"]):
        outcome = wheelyard.run(*command)
        assert (outcome.code, Key(third).id in outcome.log, "key reset" in outcome.log) == (3, True, True), command
    listed = wheelyard.run("key", "reset")
    assert (listed.code, "Would delete the credential of project demo" in listed.stdout) == (2, True)
    assert wheelyard.run("check", secret_key=third).code == 0
    assert [wheelyard.run(*command).code for command in (["key", "reset", "--yes"], ["check"])] == [0, 0]
