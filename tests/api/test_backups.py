import tarfile

import pytest

from support.projects import make_tar, make_wheel
from support.service import Site, let_files_age
from wheelyard.core.errors import InputError
from wheelyard.core.settings import Settings
from wheelyard.service.builds import claims
from wheelyard.service.maintenance import backups
from wheelyard.service.maintenance.checking import check_store
from wheelyard.service.maintenance.retention import collect_wheels

pytestmark = pytest.mark.slow


@pytest.fixture
def backup(site, tmp_path):
    site.publish(make_wheel(tmp_path, "demo", "1.0"))
    backups.back_up(site.service, tmp_path / "backup.tar")
    return tmp_path / "backup.tar"


def test_a_backup_restores_everything_across_database_kinds(tmp_path, each_database):
    for name in ("first", "second", "third"):
        (tmp_path / name).mkdir()
    site = Site(tmp_path / "first", database_url=None)
    site.add_project(recipe="gcc = 12", credential={"token": "t" * 20})
    token, wheel = site.token("ci", "build"), make_wheel(tmp_path, "demo", "1.0")
    published, running = site.publish(wheel), site.queue()
    site.say(site.claim(), "één", "two")
    paths = ("/api/v1/projects", "/api/v1/tokens", "/api/v1/wheels", "/simple/demo/", f"/api/v1/builds/{running}/log")
    expected = [site.admin.get(path).text for path in paths]

    for name, database in (("second", each_database), ("third", {"database_url": None})):
        assert backups.back_up(site.service, tmp_path / f"{name}.tar") == backups.Contents(
            builds=2 + (name == "third"), files=3
        )
        backups.restore(Settings(data=tmp_path / name / "data", **database), tmp_path / f"{name}.tar")
        site = Site(tmp_path / name, **database)
        assert [site.admin.get(path).text for path in paths] == expected
        assert site.client(token).get(published["wheels"][0]["url"]).content == wheel.read_bytes()
        assert site.admin.get("/api/v1/workers").json()["workers"] == []
        assert site.queue() == 3 + (name == "third")
    assert claims.expire_leases(site.service) == 1
    assert site.build(running)["status"] == "queued"
    assert (tmp_path / "third.tar").stat().st_mode & 0o777 == 0o600


def test_a_restore_never_replaces_an_installation(site, backup):
    with pytest.raises(InputError, match="never replaces"):
        backups.restore(site.service.settings, backup)


@pytest.mark.parametrize("damage", ["cut", "flipped", "other", "newer", "escaping"])
def test_a_damaged_backup_is_refused_and_an_intact_one_still_restores(tmp_path, backup, damage):
    content, bad = bytearray(backup.read_bytes()), tmp_path / "bad.tar"
    with tarfile.open(backup) as archive:
        last = archive.getmembers()[-1]
    content[last.offset_data + 5000] ^= damage == "flipped"
    bad.write_bytes({"cut": content[: last.offset], "other": b"text"}.get(damage, content))
    if damage in ("newer", "escaping"):
        make_tar(bad, {"manifest.json": f'{{"format": {2 + (damage == "newer")}}}', "../escaped": "x"})
    settings = Settings(data=tmp_path / "new/data")
    with pytest.raises(InputError, match="format 3" if damage == "newer" else "not a complete backup"):
        backups.restore(settings, bad)
    assert backups.restore(settings, backup).builds == 1
    assert list(tmp_path.rglob("escaped")) == []


def test_retention_during_a_backup_leaves_it_consistent(tmp_path, monkeypatch):
    site = Site(tmp_path, keep_wheels="0")
    site.add_project()
    site.publish(make_wheel(tmp_path, "demo", "1.0"), "branch/main")
    add = backups._add_stored

    def add_after_retention(*arguments):
        let_files_age()
        list(collect_wheels(site.service, dry_run=False))
        return add(*arguments)

    monkeypatch.setattr(backups, "_add_stored", add_after_retention)
    assert backups.back_up(site.service, tmp_path / "backup.tar").lacking == []
    assert backups.restore(Settings(data=tmp_path / "new/data"), tmp_path / "backup.tar").lacking == []
    assert Site(tmp_path / "new", database_url=None).build(1)["wheels"][0]["expired"] is True


def test_the_check_and_the_backup_name_what_is_missing_or_damaged(tmp_path, wheelyard):
    site = Site(tmp_path, database_url=None)
    site.add_project()
    damaged, missing = (site.publish(make_wheel(tmp_path, "demo", version))["wheels"][0] for version in ("1.0", "2.0"))
    assert check_store(site.service, quick=False).faults == []
    site.service.artifacts.path(damaged["sha256"]).write_bytes(b"x")
    site.service.artifacts.path(missing["sha256"]).unlink()
    outcome = wheelyard.run("check")
    assert outcome.code == 3
    assert [line[:17] for line in outcome.stdout.split("\n")[:2]] == ["Damaged: demo-1.0", "Missing: demo-2.0"]
    outcome = wheelyard.run("backup", tmp_path)
    assert outcome.code == 3
    assert "demo-1.0" in outcome.log
    assert "demo-2.0" in outcome.log


def test_a_backup_of_the_wrong_database_is_refused(tmp_path, wheelyard, each_database):
    outcome = wheelyard.run("backup", tmp_path, database_url=each_database["database_url"] or "")
    assert outcome.code == 2
    assert "holds no installation" in outcome.log
