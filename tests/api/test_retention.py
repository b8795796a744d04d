import json
import os
import sqlite3
import time
from contextlib import closing

import pytest

from support.nesting import nest
from support.projects import make_wheel, write
from support.service import Site, let_files_age, problem
from wheelyard.core import usage
from wheelyard.core.files import remove_tree
from wheelyard.service.maintenance.checking import check_store
from wheelyard.service.maintenance.retention import collect_wheels
from wheelyard.workers.daemon.local_cleanup import collect_garbage
from wheelyard.workers.runtime.resources import WorkerResources

pytestmark = pytest.mark.slow


def make_site(tmp_path, **settings):
    site = Site(tmp_path, cache=tmp_path / "cache", sandbox="bubblewrap", **settings)
    site.add_project()
    return site


def publish(site, number, channel="branch/main", **options):
    return site.publish(
        make_wheel(site.folder / "made", "demo", "1.0", build=str(number), code=f"{number}"), channel, **options
    )


def collect(site, dry_run=False):
    let_files_age()
    return list(collect_garbage(site.service, WorkerResources(site.service.settings), dry_run=dry_run))


def stored(site):
    return sorted(entry.key for entry in site.service.artifacts.entries())


def test_a_release_and_a_pinned_build_outlast_any_limit(tmp_path):
    site = make_site(tmp_path, keep_wheels="0d, 0, 0B")
    release, pinned, plain = publish(site, 1, "release"), publish(site, 2), publish(site, 3)
    rejected = publish(site, 4, "release", rejection="It crashed.")
    assert site.admin.post(f"/api/v1/builds/{pinned['id']}/pin").json()["pinned"] is True

    before, foreseen = stored(site), collect(site, dry_run=True)
    assert stored(site) == before
    assert site.admin.get(plain["wheels"][0]["url"]).status_code == 200
    assert collect(site) == foreseen
    assert [(removal.kind, removal.name[-7:]) for removal in foreseen] == [("wheel", "build 3"), ("wheel", "build 4")]
    statuses = [site.admin.get(build["wheels"][0]["url"]).status_code for build in (release, pinned, plain, rejected)]
    assert statuses == [200, 200, 404, 404]
    assert len(before) - len(stored(site)) == 2
    assert problem(site.admin.get(plain["wheels"][0]["url"]), 404)["code"] == "file-expired"
    assert site.admin.get(f"{plain['index_url']}demo/").status_code == 404
    assert "removed by retention" in site.admin.get(f"/builds/{plain['id']}").text
    assert collect(site) == []
    assert check_store(site.service, quick=False).faults == []

    site.admin.post(f"/api/v1/builds/{pinned['id']}/unpin")
    assert [removal.name[-7:] for removal in collect(site)] == ["build 2"]


@pytest.mark.parametrize(("limit", "left"), [("forever", 4), ("1h", 4), ("2", 2), ("1400B", 2), ("0s", 0)])
def test_the_oldest_wheels_are_removed_first(tmp_path, limit, left):
    site = make_site(tmp_path, keep_wheels=limit)
    builds = [publish(site, number) for number in range(4)]
    assert 1400 / 3 < builds[0]["wheels"][0]["size"] <= 1400 / 2
    collect(site)
    assert [not site.build(build["id"])["wheels"][0]["expired"] for build in builds] == [False] * (4 - left) + [
        True
    ] * left


def test_the_name_of_a_removed_wheel_is_not_reused_for_other_bytes(tmp_path):
    site = make_site(tmp_path, keep_wheels="0")
    first = publish(site, 1)
    collect(site)
    other = site.publish(make_wheel(tmp_path, "demo", "1.0", build="1", code="other"), "branch/main")
    assert "already published a different file" in other["wheels"][0]["unlisted_reason"]
    assert publish(site, 1)["wheels"][0]["url"] == first["wheels"][0]["url"]
    assert site.admin.get(first["wheels"][0]["url"]).status_code == 200


def test_logs_beyond_the_count_are_removed_unless_pinned_or_running(tmp_path):
    site = make_site(tmp_path, keep_logs="1")
    ids = [site.queue() for _ in range(4)]
    for build_id in ids:
        site.say(claim := site.claim(), "one", "two")
        if build_id != ids[-1]:
            claim.finish(None)
    site.admin.post(f"/api/v1/builds/{ids[0]}/pin")
    assert [removal.name for removal in collect(site)] == [f"build {ids[1]}"]
    logs = [site.admin.get(f"/api/v1/builds/{build_id}/log").text[:9] for build_id in ids]
    assert logs == ["one\ntwo\n", "Retention", "one\ntwo\n", "one\ntwo\n"]
    assert site.admin.get(f"/builds/{ids[1]}").status_code == 200
    assert check_store(site.service, quick=True).faults == []


def test_a_file_stored_by_a_running_build_is_not_removed(tmp_path):
    site = make_site(tmp_path)
    site.queue()
    claim = site.claim()
    time.sleep(0.02)
    blob = site.service.artifacts.add(b"not published yet")
    assert collect(site) == []
    claim.finish(None)
    assert [removal.kind for removal in collect(site)] == ["leftover"]
    assert blob.sha256 not in site.service.artifacts


def test_a_wheel_reused_during_retention_is_not_removed(tmp_path):
    site = make_site(tmp_path, keep_wheels="0")
    [wheel], storage = publish(site, 1)["wheels"], site.service.artifacts.storage
    record = json.dumps({"wheels": [wheel]}).encode()
    storage.write("kept/lock.json", record)
    let_files_age()
    collecting = collect_wheels(site.service, dry_run=False)
    assert next(collecting).kind == "wheel"
    storage.write("kept/lock.json", record)
    list(collecting)
    assert wheel["sha256"] in site.service.artifacts
    assert storage.entry("kept/lock.json") is not None


def test_another_database_removes_nothing_until_it_adopts_the_store_and_never_a_release(tmp_path, wheelyard):
    site = make_site(tmp_path, database_url=None)
    release, branch = (publish(site, *each)["wheels"][0]["sha256"] for each in [(1, "release"), (2, "branch/main")])
    before = stored(site)
    site.service.db.engine.dispose()
    (tmp_path / "data/wheelyard.db").unlink()
    settings = {"cache": tmp_path / "cache", "sandbox": "bubblewrap"}
    refused = wheelyard.run("gc", **settings)
    assert refused.code == 2
    assert "belong to another database" in refused.log
    assert stored(site) == before
    assert wheelyard.run("gc", "--adopt", **settings).code == 0
    assert [key.rpartition("/")[2] for key in before if key not in stored(site)] == [branch] != [release]


def test_mirrors_and_caches_are_removed_by_last_use_and_never_while_in_use(tmp_path):
    site = make_site(tmp_path, keep_mirrors="1", keep_caches="0B")
    cache = tmp_path / "cache"
    for name in ("git/old/HEAD", "git/new/HEAD", "layers/tools-1/a", "layers/shell-1/a", "layers/redis-1/a"):
        write(cache, {name: "x"})
        time.sleep(0.02)
    usage.use(cache / "git/old")
    write(tmp_path, {"data/work/command-1.x/a": "", "data/work/build-1-1.x/a": ""})
    let_files_age()
    with usage.running_build(cache):
        usage.use(cache / "layers/shell-1")
        assert [os.path.relpath(removal.name, tmp_path) for removal in collect(site)] == [
            "data/work/command-1.x",
            "cache/git/new",
            "cache/layers/tools-1",
        ]
    collect(site)
    assert [path.name for path in (cache / "layers").iterdir()] == ["redis-1"]


def test_very_deep_folders_are_collected_like_any_other(tmp_path):
    site = make_site(tmp_path, keep_caches="0")
    deep = [tmp_path / "data/work/command-1.x", tmp_path / "data/compiler-caches/demo"]
    try:
        for folder in deep:
            folder.mkdir(parents=True)
            nest(folder, 1200, "d")
        assert [removal.name for removal in collect(site)] == list(map(str, deep))
        assert [list(folder.parent.iterdir()) for folder in deep] == [[], []]
    finally:
        list(map(remove_tree, deep))  # pytest could not


def test_a_cached_folder_that_cannot_be_removed_stops_no_other(tmp_path):
    site, layers = make_site(tmp_path, keep_caches="0"), tmp_path / "cache/layers"
    write(layers, {"older-1/file": ""})
    (tmp_path / "elsewhere").mkdir()
    (layers / "link-1").symlink_to(tmp_path / "elsewhere")
    let_files_age()
    write(layers, {"newer-1/file": ""})
    with pytest.raises(OSError, match="symbolic links"):
        collect(site)
    assert [path.name for path in layers.iterdir()] == ["link-1"]


def test_gc_lists_what_it_would_remove(wheelyard, tmp_path):
    publish(make_site(tmp_path), 1)
    settings = {"cache": tmp_path / "cache", "sandbox": "bubblewrap", "keep_wheels": "0 days"}
    assert wheelyard.run("gc", "--dry-run", **settings).stdout.endswith("of build 1\nWould remove 1 item (0.0 MB).\n")
    assert len(json.loads(wheelyard.run("gc", "--json", **settings).stdout)["removed"]) == 1
    assert (
        "WHEELYARD_KEEP_LOGS is not valid: '3 weeks' is not a valid limit"
        in wheelyard.run("gc", keep_logs="3 weeks").log
    )


def test_a_database_of_an_earlier_version_shrinks_when_its_logs_are_removed(tmp_path):
    site, database = make_site(tmp_path, keep_logs="0", database_url=None), tmp_path / "data/wheelyard.db"
    site.service.db.engine.dispose()
    with closing(sqlite3.connect(database)) as connection:
        connection.executescript("PRAGMA auto_vacuum=NONE; VACUUM")
    site.queue()
    site.say(claim := site.claim(), *["x" * 999] * 5000)
    claim.finish(None)
    assert [removal.kind for removal in collect(site)] == ["log"]
    assert sum(path.stat().st_size for path in database.parent.glob("wheelyard.db*")) < 1_000_000
