"""Recorded files, and a project's memory of them, under retention and in backups."""

import json
import os
import time

import pytest
from sqlmodel import update

from support.projects import make_wheel
from support.service import Site, let_files_age
from wheelyard.core.settings import Settings
from wheelyard.service.database.tables import WheelRow
from wheelyard.service.maintenance import backups
from wheelyard.service.maintenance.checking import check_store
from wheelyard.service.maintenance.retention import collect_wheels
from wheelyard.workers.downloads.memory import DownloadMemory
from wheelyard.workers.lock.model import RecordedFile

URL = "https://files.example.test/a.tar"


def memory_of(site):
    return DownloadMemory(site.service.artifacts.storage, "project 1 demo")


def record(site, url=URL):
    blob = site.service.artifacts.add(url.encode())
    memory_of(site).remember_file(recorded := RecordedFile(url=url, sha256=blob.sha256, size=blob.size, headers={}))
    return recorded


def publish_with(site, recorded):
    lock = json.dumps({"inputs": {"downloads": [recorded.model_dump()]}}).encode()
    site.publish(make_wheel(site.folder, "demo", "1.0"), "branch/main", lock=lock)
    with site.service.db.writing() as session:
        session.exec(update(WheelRow).values(inputs=[recorded.sha256]))


def collect(site):
    let_files_age()
    list(collect_wheels(site.service, dry_run=False))


def test_a_recording_that_no_wheel_needs_stays_while_a_build_uses_it(site):
    used, unused = record(site), record(site, f"{URL}.old")
    let_files_age()
    site.queue()
    claim = site.claim()
    let_files_age()
    memory_of(site).file(used.url)
    collect(site)
    assert [each.sha256 in site.service.artifacts for each in (used, unused)] == [True, False]
    claim.finish(None)
    collect(site)
    assert used.sha256 not in site.service.artifacts
    assert memory_of(site).file(unused.url) == unused


def test_an_address_is_forgotten_once_its_content_is_gone_and_a_year_has_passed(site):
    kept, asked_for, forgotten = (record(site, f"{URL}.{n}") for n in range(3))
    publish_with(site, kept)
    memory_of(site).file(forgotten.url)
    collect(site)
    data, long_ago = site.service.settings.data, time.time() - 366 * 86400
    for path in data.glob("downloads*/**/*"):
        os.utime(path, (long_ago, long_ago))
    memory_of(site).file(asked_for.url)
    collect(site)
    assert [path.name for path in data.glob("downloads-used/*")] == [asked_for.sha256]
    assert [memory_of(site).file(each.url) for each in (kept, asked_for, forgotten)] == [kept, asked_for, None]


@pytest.mark.slow
def test_a_backup_has_the_recordings_and_the_memory_and_a_lost_one_is_named(site, tmp_path):
    published, only_remembered = record(site), record(site, f"{URL}.other")
    publish_with(site, published)
    backups.back_up(site.service, tmp_path / "backup.tar")
    assert backups.restore(Settings(data=tmp_path / "new/data"), tmp_path / "backup.tar").lacking == []
    restored = Site(tmp_path / "new", database_url=None)
    assert [memory_of(restored).file(each.url) for each in (published, only_remembered)] == [published, only_remembered]

    restored.service.artifacts.path(published.sha256).unlink()
    name = f"the download {URL} of build 1"
    assert check_store(restored.service, quick=True).faults == [f"Missing: {name} ({published.sha256})"]
    assert backups.back_up(restored.service, tmp_path / "second.tar").lacking == [name]
