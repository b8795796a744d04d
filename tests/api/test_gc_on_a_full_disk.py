import json
import os
import shutil
import subprocess
from contextlib import suppress

import pytest

from benchmarks import filling
from support.commands import run
from support.projects import write
from support.service import Site, let_files_age
from wheelyard.service.maintenance.checking import check_store

pytestmark = pytest.mark.slow


@pytest.fixture
def disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", folder], capture_output=True).returncode:
        pytest.skip("this user cannot mount a small file system")
    yield folder
    run("umount", "--lazy", folder)


def gc_when_full(wheelyard, disk, **limits):
    with suppress(OSError), (disk / "filler").open("ab", buffering=0) as file:
        while True:
            file.write(bytes(4096))
    assert shutil.disk_usage(disk).free == 0
    let_files_age()
    return wheelyard.run("gc", "--json", data=disk / "data", cache=disk / "cache", sandbox="bubblewrap", **limits)


def test_gc_frees_the_space_of_wheels_and_logs(wheelyard, disk):
    site = Site(disk, database_url=None)
    filling.stored_wheels(site.service, 80)
    site.queue("p1")
    site.say(claim := site.claim(), *(os.urandom(500).hex() for _ in range(12_000)))
    claim.finish(None)
    site.service.db.engine.dispose()

    assert gc_when_full(wheelyard, disk).code == 0  # and it takes its spare room back, for the next run
    outcome = gc_when_full(wheelyard, disk, keep_wheels="0", keep_logs="0")
    assert outcome.code == 0, outcome.log
    assert [removal["kind"] for removal in json.loads(outcome.stdout)["removed"]] == ["wheel"] * 40 + ["log"]
    assert shutil.disk_usage(disk).free > 11_000_000
    assert check_store(site.service, quick=False).faults == []


@pytest.mark.long
def test_without_spare_room_gc_starts_with_the_caches_or_says_what_to_do(wheelyard, disk):
    Site(disk, database_url=None).service.db.engine.dispose()
    (disk / "data/room-for-gc").unlink()  # an earlier version kept none
    write(disk, {"cache/layers/old/file": "x" * (1 << 20)})

    refused = gc_when_full(wheelyard, disk)
    assert refused.code == 3
    assert "has no room for the database" in refused.log
    assert gc_when_full(wheelyard, disk, keep_caches="0B").code == 0
    assert shutil.disk_usage(disk).free >= 1 << 20
