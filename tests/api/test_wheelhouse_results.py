"""What a wheelhouse offers, and for how long. Its worker really plans it, and builds on a scripted sandbox."""

import json
import tracemalloc

import pytest
from uv import find_uv_bin

from support.commands import HOST_PYTHON, pip, run, wait_for
from support.projects import make_sdist, make_wheel, scripted_project, write
from support.scripted import Ending
from support.scripted_worker import ScriptedWorker
from support.secret_scan import database_bytes
from support.servers import FileServer
from support.service import Site, let_files_age, listening, problem
from support.stack import TOKEN
from support.wheelhouse_worker import ask_for, states, wheelhouse
from wheelyard.core.settings import Settings
from wheelyard.core.wheelhouses import Wheelhouse
from wheelyard.service.maintenance.backups import back_up, restore
from wheelyard.service.maintenance.checking import check_store
from wheelyard.service.maintenance.kept_wheelhouses import collect_wheelhouses
from wheelyard.service.maintenance.retention import collect_wheels
from wheelyard.service.wheelhouses.results import Archive
from wheelyard.workers.daemon.attempt import Attempt

pytestmark = pytest.mark.slow


class Yard(Site):
    """`app` is published, and needs `demo`, which has only a source."""

    def __init__(self, folder, server, **settings):
        super().__init__(folder, allowed_hosts={"127.0.0.1"}, **settings)
        worker = {"allowed_hosts": {"127.0.0.1"}, "upstream_indexes": settings.get("upstream_indexes", "")}
        self.pipeline = ScriptedWorker(self, server.index, **worker).pipeline
        server.add_wheel("app", "1.0", depends=["demo"], code="import demo")
        make_sdist(scripted_project(folder / "source"), server.folder / "simple/demo", "demo", "1.0")

    def work(self, most=100):
        """Run what is queued, and return the tasks."""
        tasks = []
        while len(tasks) < most and (claim := self.claim()):
            Attempt(claim, self.pipeline.resources).run()
            tasks.append(claim.build.task)
        return tasks

    def make(self, text="app", status="succeeded", **fields):
        number = ask_for(self, text, python=HOST_PYTHON, **fields)
        self.work()
        made = wheelhouse(self, number)
        assert made["status"] == status, (made["error"], [each["error"] for each in made["packages"]])
        return made

    def collect(self):
        let_files_age()
        return [*collect_wheelhouses(self.service, dry_run=False), *collect_wheels(self.service, dry_run=False)]


@pytest.fixture
def yard(tmp_path, server):
    return Yard(tmp_path, server)


def test_pip_and_uv_install_from_its_index_its_lock_and_its_archive(yard, server, host_venv, tmp_path):
    yard.make()
    server.requests.clear()
    with listening(yard) as url:
        made = yard.client(url=url).get("/api/v1/wheelhouses/1").json()
        pip(host_venv, *made["install_command"].split()[1:])
        assert run(host_venv, "-c", "import app; print(app.demo.__name__)") == "demo"
        uv = [find_uv_bin(), "pip", "install", "--no-config", "--no-cache", "--python", host_venv, "--target"]
        run(*uv, tmp_path / "by-index", "--index-url", made["index_url"], "App")
        (tmp_path / "pylock.toml").write_text(yard.client(url=url).get(made["pylock_url"]).text)
        run(*uv, tmp_path / "by-lock", "-r", tmp_path / "pylock.toml")
    (tmp_path / "all.tar").write_bytes(yard.admin.get("/api/v1/wheelhouses/1/archive").content)
    run("tar", "-xf", tmp_path / "all.tar", "-C", tmp_path)
    folder = tmp_path / "wheelhouse-1"
    run(*uv, tmp_path / "by-archive", "--no-index", "--find-links", folder, "-r", folder / "requirements.txt")
    assert sorted(path.parent.name for path in tmp_path.glob("by-*/demo-1.0.dist-info")) == [
        *("by-archive", "by-index", "by-lock")
    ]
    assert {"pylock.toml", "report.txt", "demo-1.0-py3-none-any.whl.lock.json"} < {
        each.name for each in folder.iterdir()
    }
    problem(yard.admin.get("/index/wheelhouse/1/simple/pip/"), 404)
    assert server.requests == []


def test_asking_again_builds_only_what_is_missing_and_a_success_never_changes(yard):
    yard.pipeline.sandbox.endings["build"] = [Ending(output="error: it broke")]
    failed = yard.make(status="failed")
    assert (failed["error"]["code"], states(yard)) == ("packages-failed", {"app": "ready", "demo": "failed"})
    assert "it broke" in yard.admin.get(failed["report_url"]).text
    assert yard.admin.get(failed["packages"][0]["wheel"]["url"]).is_success
    for path in ("/index/wheelhouse/1/simple/app/", "/api/v1/wheelhouses/1/archive"):
        assert problem(yard.admin.get(path), 409)["code"] == "not-succeeded"

    assert yard.admin.post("/api/v1/wheelhouses/1/retry").json()["id"] == 1
    assert yard.work() == ["wheelhouse", "package", "wheelhouse"]
    assert yard.admin.post("/api/v1/wheelhouses/1/retry").json()["id"] == 2
    assert yard.work() == ["wheelhouse"]
    assert [package["reused"] for package in wheelhouse(yard, 2)["packages"]] == [False, True]

    built = wheelhouse(yard)["packages"][1]["build"]
    yard.admin.post(f"/api/v1/builds/{built}/verify")
    assert (yard.work(), yard.build(built)["verdict"]) == (["verify"], "reproducible")


def test_a_name_that_a_project_owns_comes_only_from_its_releases(yard, server, tmp_path):
    yard.add_project()
    [release] = yard.publish(make_wheel(tmp_path, "demo", "0.5"))["wheels"]
    demo = yard.make()["packages"][1]
    assert (demo["origin"], demo["wheel"]["sha256"]) == ("project", release["sha256"])
    assert not any("demo" in path for path, _ in server.requests)


def test_credentials_are_used_and_never_shown(yard, server):
    server.require_login("me", "hunter2")
    index = server.index.replace("//", "//me:hunter2@")
    made = yard.make(f"--index-url {index}\napp\ndemo @ {index}/demo/demo-1.0.tar.gz")
    lost = yard.make(f"other @ {index}/other/other-1.0.tar.gz", "failed")
    paths = ["/api/v1/wheelhouses", "/api/v1/builds?task=any", lost["report_url"], "/api/v1/wheelhouses/2"]
    paths += [made["archive_url"], *(f"/api/v1/builds/{number}/log" for number in range(1, 5))]
    assert [path for path in paths if b"hunter2" in yard.admin.get(path).raise_for_status().content] == []
    assert b"hunter2" not in database_bytes(yard.folder / "data")


def test_each_name_comes_from_its_one_upstream_even_if_the_file_names_an_index(tmp_path, server):
    with FileServer(tmp_path / "first") as first, FileServer(tmp_path / "tied") as tied:
        tied.require_login("me", "hunter2")
        first.add_wheel("app", "0.5", depends=["demo"])
        tied.add_wheel("acme", "0.1")
        server.add_wheel("acme", "9.0")
        make_sdist(scripted_project(tmp_path / "own", requires=["Acme"]), tied.folder / "simple/demo", "demo", "1.0")
        login = tied.index.replace("//", "//me:hunter2@")
        yard = Yard(tmp_path, server, upstream_indexes=f"{first.index}, demo={login}, ac*={tied.index}")
        made = yard.make()
        assert [(each["name"], each["version"]) for each in made["packages"]] == [
            *(("app", "0.5"), ("demo", "1.0"), ("acme", "0.1"))
        ]
        assert yard.make(f"--index-url {server.index}\nacme")["packages"][0]["version"] == "0.1"
        assert server.requests == []
        assert not any("Authorization" in headers or "/app/" not in path for path, headers in first.requests)
    paths = ["/api/v1/wheelhouses/1", made["archive_url"], *(f"/api/v1/builds/{number}/log" for number in (1, 2, 3))]
    assert [path for path in paths if b"hunter2" in yard.admin.get(path).raise_for_status().content] == []


def test_with_all_a_package_whose_backend_asks_for_more_is_built_again(yard, server):
    server.add_wheel("plugin", "1.0")
    yard.pipeline.sandbox.backend_asks = ["plugin"]
    ask_for(yard, "demo", python=HOST_PYTHON, from_source="all")
    assert yard.work(most=2) == ["wheelhouse", "package"]
    [held] = wheelhouse(yard)["packages"]
    assert (held["state"], held["error"]["code"]) == ("held", "built-again")
    assert yard.work() == ["wheelhouse", "package", "wheelhouse"]
    made = wheelhouse(yard)
    demo, plugin = made["packages"]
    assert (made["status"], demo["error"], demo["built_with"]) == ("succeeded", None, [plugin["id"]])
    ask_for(yard, "demo", python=HOST_PYTHON, from_source="all")
    assert yard.work() == ["wheelhouse"]


def test_its_index_serves_a_package_that_is_named_like_an_index(yard, server):
    server.add_wheel("simple", "1.0")
    assert "simple-1.0-py3-none-any.whl" in yard.admin.get(yard.make("simple")["index_url"] + "simple/").text


def test_its_files_stay_while_it_does_and_go_with_it(tmp_path, server):
    yard = Yard(tmp_path, server, keep_wheels="0")
    ask_for(yard, f"app\ndemo @ {server.index}/demo/demo-1.0.tar.gz", python=HOST_PYTHON)
    while yard.work(most=1):
        yard.collect()
    assert wheelhouse(yard)["status"] == "succeeded"
    before = yard.admin.get("/api/v1/wheelhouses/1/archive").content
    assert yard.admin.post("/api/v1/wheelhouses/1/pin").json()["pinned"]
    yard.service = Site(tmp_path, keep_wheels="0", keep_wheelhouses="0").service
    assert (yard.collect(), check_store(yard.service, quick=False).faults) == ([], [])
    yard.admin.post("/api/v1/wheelhouses/1/unpin")
    assert yard.admin.get("/api/v1/wheelhouses/1/archive").content == before
    assert yard.collect()[0].name == "wheelhouse 1"
    assert list(yard.service.artifacts.entries()) == []
    assert "retention" in problem(yard.admin.get("/index/wheelhouse/1/simple/"), 404)["hint"]


def test_a_damaged_wheel_is_found_and_asking_again_mends_it(yard):
    wheel = yard.make()["packages"][0]["wheel"]
    yard.service.artifacts.own_path(wheel["sha256"]).unlink()
    assert check_store(yard.service, quick=True).faults == [
        f"Missing: a file of app in wheelhouse 1 ({wheel['sha256']})"
    ]
    assert "again" in problem(yard.admin.get("/api/v1/wheelhouses/1/archive"), 503)["hint"]
    yard.admin.post("/api/v1/wheelhouses/1/retry")
    yard.work()
    assert len(yard.admin.get(wheel["url"]).content) == wheel["size"]


def test_a_backup_has_its_files(yard, tmp_path):
    archive = yard.admin.get(yard.make()["archive_url"]).content
    assert back_up(yard.service, tmp_path / "backup.tar").lacking == []
    assert restore(Settings(data=tmp_path / "new/data"), tmp_path / "backup.tar").lacking == []
    restored = Site(tmp_path / "new", database_url=None)
    assert restored.admin.get("/api/v1/wheelhouses/1/archive").content == archive
    assert ask_for(restored) == 2


def test_the_archive_is_never_held_in_memory(yard, server):
    server.add_wheel("large", "1.0", more={"data": b""})
    made = Wheelhouse.model_validate(yard.make("large"))
    blob = yard.service.artifacts.add(bytes(32 << 20))
    wheel = made.packages[0].wheel.model_copy(update={"sha256": blob.sha256})
    made = made.model_copy(update={"packages": [made.packages[0].model_copy(update={"wheel": wheel})]})
    tracemalloc.start()
    archive = Archive(yard.service.artifacts, made)
    sent, peak = sum(map(len, archive.chunks())), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (sent == archive.size > blob.size, peak < blob.size / 4) == (True, True)


def test_the_command_uploads_the_includes_and_downloads_the_result(yard, wheelyard, tmp_path):
    write(tmp_path, {"app/wanted.txt": "-r ../base.txt", "base.txt": "app"})
    with listening(yard) as url:
        options = ["--wheelhouse", "app/wanted.txt", "--python", HOST_PYTHON, "--out", "got", "--json"]
        command = wheelyard.start("submit", *options, url=url, token=TOKEN)
        wait_for(lambda: yard.work() or command.poll() is not None)
        output, log = command.communicate()
    assert (command.returncode, json.loads(output)["file"]) == (0, "app/wanted.txt"), log
    assert {"app-1.0-py3-none-any.whl", "demo-1.0-py3-none-any.whl.lock.json", "pylock.toml"} < {
        path.name for path in (tmp_path / "got").iterdir()
    }
    assert wheelyard.run("submit", "--wheelhouse", "base.txt", "--gpu", "--json").error["code"] == "bad-option"
