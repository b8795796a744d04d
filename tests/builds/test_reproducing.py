import json
import shutil
import uuid

import pytest

from support.commands import ROOT
from support.projects import (
    c_project,
    commit,
    compiling_project,
    git,
    link_submodule,
    make_sdist,
    scripted_project,
    write,
)
from wheelyard.core.files import remove_tree, sha256_of
from wheelyard.workers.lock.reading import read_lock
from wheelyard.workers.lock.validation import flags_to_rebuild

pytestmark = pytest.mark.sandbox

# Each cause in a text file, and in a library. Each build has a fixed seed, as random values can look like times.
CARELESS = """
import datetime, random, socket, tempfile
chance = random.Random(socket.gethostname() == "wheelyard")
values = {
    "clock": str(datetime.date.today()),
    "random": chance.randbytes(16).hex(),
    "hostname": socket.gethostname(),
    "jobs": "built with %s jobs" % os.environ["MAX_JOBS"],
    "path": subprocess.check_output(["mktemp", "-d"], text=True).strip() + "/main.c",
}
for cause, value in values.items():
    files[cause + ".py"] = "# generated\\nvalue = %r\\n" % value
    compile("lib%s.so" % cause, 'const char *value = "%s";' % value)
files["short-date.clock"], files["day.clock"] = time.strftime("built %y%m%d"), "DAY = %d" % time.gmtime().tm_mday
files["minute.clock"], files["upper.hostname"] = time.strftime("%H:%M"), socket.gethostname().upper()
files["cores.jobs"], files["allowed.jobs"] = "N = %d" % os.cpu_count(), "N = %d" % len(os.sched_getaffinity(0))
files["bytes.random"] = b"\\0" + chance.randbytes(32)
compile("libseed.so", "unsigned long long seed = 0x%s;" % chance.randbytes(8).hex())
compile("libdigit.so", 'const char *jobs = "%s";' % os.environ["MAX_JOBS"])
compile("libseconds.so", "long seconds = %d;" % time.time())
compile("libthreads.so", "int threads(void) { return %s; }" % os.environ["MAX_JOBS"])
parts = ["int one(void) { return 1; }", "int two(void) { return 2; }"]
compile("liborder.so", "\\n".join(parts[:: 1 if socket.gethostname() == "wheelyard" else -1]))
"""


# A shifted clock must stall none of these.
WAITING = """
import subprocess, threading, time
spinner = threading.Thread(target=lambda: sum(range(3000000)))
spinner.start()
time.sleep(0.01)
threading.Event().wait(0.01)
spinner.join()
subprocess.check_call(["sleep", "0.01"])
"""
# libfaketime can share a semaphore between processes. One subshell's end removes it, and another process then exits.
SUBSHELLS = "(exit); bash -c 'exec true'; true"


def lock_of(outcome):
    return outcome.wheel.with_name(f"{outcome.wheel.name}.lock.json")


def test_a_sound_project_verifies_and_says_what_was_varied(wheelyard, tmp_path, each_sandbox):
    project = c_project(tmp_path / "app", extra_c="const char *stamp = __DATE__;", before=WAITING)
    commit(write(project, {"wheelyard.toml": f"before-build = {json.dumps(SUBSHELLS)}"}))
    build = wheelyard.build(project, "--verify", sandbox=each_sandbox).build
    assert build["verdict"] == "reproducible"
    assert build["differences"] == []
    assert {"the date", "the host name", "the job count"} <= set(build["varied"])
    assert "the machine" in build["not_varied"]


def test_the_random_folders_of_pip_do_not_reach_the_wheel(wheelyard, tmp_path):
    script = """
        import tempfile
        folder = subprocess.check_output([sys.executable, "-c", MAKE_FOLDER], text=True).strip()
        pathlib.Path(folder, "where.h").write_text("const char *where(void) { return __FILE__; }")
        compile("libdemo.so", "#include <where.h>", "-g", "-I" + folder + "/.")
    """.replace("MAKE_FOLDER", '''"import tempfile; print(tempfile.mkdtemp(prefix='pip-build-env-'))"''')
    outcome = wheelyard.build(compiling_project(tmp_path / "app", script), "--verify")
    assert outcome.build["verdict"] == "reproducible"
    assert b"/tmp/pip-build-env/./where.h" in outcome.member("libdemo.so")


def test_each_cause_is_caught_with_its_file_and_the_wheel_is_still_written(wheelyard, tmp_path, each_sandbox):
    outcome = wheelyard.build(compiling_project(tmp_path / "app", CARELESS), "--verify", jobs=3, sandbox=each_sandbox)
    assert outcome.build["status"] == "succeeded"
    assert outcome.build["verdict"] == "differs"
    assert outcome.wheel.exists()
    found = {difference["path"]: difference for difference in outcome.build["differences"]}
    causes = ("clock", "random", "hostname", "jobs", "path")
    expected = {name: cause for cause in causes for name in (f"{cause}.py", f"lib{cause}.so")}
    expected |= {"libseconds.so": "clock", "libthreads.so": "jobs", "liborder.so": "order"}
    named = "short-date.clock day.clock minute.clock upper.hostname cores.jobs allowed.jobs bytes.random"
    expected |= {name: name.partition(".")[2] for name in named.split()}
    expected |= {"libseed.so": "random", "libdigit.so": "jobs"}
    assert {path: difference["cause"] for path, difference in found.items()} == expected
    shown = [found["jobs.py"][field] for field in ("place", "first", "second")]
    assert shown == ["line 2", "value = 'built with 3 jobs'", "value = 'built with 2 jobs'"]
    assert found["libhostname.so"]["place"].startswith("section .rodata")


@pytest.mark.long
def test_a_lock_rebuilds_elsewhere_after_the_branch_and_the_index_have_moved(wheelyard, tmp_path, server, cache):
    server.add_wheel("tool", "1.0")
    make_sdist(scripted_project(tmp_path / "unbuilt", name="unbuilt"), server.folder / "simple/unbuilt", "unbuilt")
    script = """
        import tool, unbuilt
        files["seen"] = tool.version + subprocess.check_output("git describe --tags; git branch", shell=True, text=True)
    """
    commit(project := scripted_project(tmp_path / "app", script, requires=["tool", "unbuilt"]))
    git(project, "tag", "-a", "v1", "-m", "One")
    first = wheelyard.build(project.as_uri(), python_index=server.index)
    git(project, "tag", "-a", "v2", "-m", "Two", date="2025-01-01T00:00:00Z")
    commit(write(project, {"backend.py": "raise SystemExit"}))
    server.add_wheel("tool", "2.0")
    (server.folder / "demo.lock.json").write_bytes(lock_of(first).read_bytes())

    # Only the toolchain is shared, since assembling it again is a test of its own.
    (tmp_path / "empty-cache").mkdir()
    (tmp_path / "empty-cache/layers").symlink_to(cache / "layers")
    elsewhere = {"data": tmp_path / "empty-data", "cache": tmp_path / "empty-cache", "python_index": server.index}
    again = wheelyard.run("rebuild", f"{server.url}/demo.lock.json", "--json", **elsewhere)
    assert again.code == 0
    assert again.build["verdict"] == "reproducible"
    assert sha256_of(again.wheel) == first.sha256


@pytest.mark.long  # it assembles every layer again
def test_a_bundle_rebuilds_with_every_download_refused(wheelyard, tmp_path, server):
    server.add_wheel("tool", "1.0")
    (data := server.folder / "data.txt").write_text(str(uuid.uuid4()))
    write(
        tmp_path,
        {"r.toml": f"[[downloads]]\nurl = '{server.url}/data.txt'\nsha256 = '{sha256_of(data)}'\npath = 'data.txt'"},
    )
    script = """
        import tool
        files["seen"] = subprocess.check_output("git describe; cat data.txt dep/value uncommitted", shell=True)
    """
    commit(project := scripted_project(tmp_path / "app", script, requires=["tool"]))
    link_submodule(project, "dep", "../dep", commit(write(tmp_path / "dep", {"value": "1"})))
    git(project, "tag", "-a", "v1", "-m", "One")
    first = wheelyard.build(write(project, {"uncommitted": "2"}), "--recipe", "r.toml", python_index=server.index)
    assert wheelyard.run("bundle", lock_of(first), "x.tar", "--allow-host", "127.0.0.1").code == 0

    for gone in (project, tmp_path / "dep", *server.folder.iterdir()):
        remove_tree(gone)
    server.requests.clear()
    nothing = {"data": tmp_path / "new-data", "cache": tmp_path / "new-cache"}
    again = wheelyard.run("rebuild", "x.tar", "--json", python_index=server.index, conda_channel=server.url, **nothing)
    assert (again.code, sha256_of(again.wheel), server.requests) == (0, first.sha256, [])


@pytest.mark.long
def test_a_tag_that_came_after_the_mirror_is_fetched_and_one_that_is_gone_is_named(wheelyard, tmp_path, cache):
    commit(project := scripted_project(tmp_path / "app"))
    (tmp_path / "far").mkdir()
    (tmp_path / "far/layers").symlink_to(cache / "layers")
    wheelyard.build(project.as_uri(), cache=tmp_path / "far").wheel.unlink()
    git(project, "tag", "-a", "v1", "-m", "One")
    lock = lock_of(wheelyard.build(project.as_uri(), "--ref", "v1"))
    assert wheelyard.run("rebuild", lock, cache=tmp_path / "far").code == 0
    git(project, "tag", "-fa", "v1", "-m", "Another")
    remove_tree(tmp_path / "far/git")
    assert "the tag v1" in wheelyard.run("rebuild", lock, "--json", cache=tmp_path / "far").error["message"]


@pytest.mark.long  # CI has this on the scripted sandbox
def test_a_project_that_a_shifted_clock_breaks_verifies_without_it(wheelyard, tmp_path):
    build = wheelyard.build(scripted_project(tmp_path / "app", "assert 'FAKETIME' not in os.environ"), "--verify").build
    assert (build["verdict"], "the date" in build["not_varied"]) == ("reproducible", True)


@pytest.mark.long
def test_the_cuda_example_verifies_with_the_clock_shifted(wheelyard):
    build = wheelyard.build(ROOT / "examples/saxpy", "--gpu", "--verify").build
    assert (build["verdict"], "the date" in build["varied"]) == ("reproducible", True)


@pytest.mark.long
def test_a_second_build_that_runs_out_of_time_costs_only_the_verdict(wheelyard, tmp_path):
    project = scripted_project(tmp_path / "app", "time.sleep(600 * (os.uname().nodename != 'wheelyard'))")
    wheelyard.build(project).wheel.unlink()
    outcome = wheelyard.build(project, "--verify", timeout_seconds=15)
    assert outcome.wheel.exists()
    assert outcome.build["verdict"] == "unverified"
    assert "past its limit" in outcome.build["differences"][0]["place"]


@pytest.mark.long
def test_a_rebuild_that_differs_exits_1_says_where_and_replaces_nothing(wheelyard, tmp_path):
    commit(project := scripted_project(tmp_path / "app", "files['id.txt'] = os.urandom(8).hex()"))
    first = wheelyard.build(project)
    again = wheelyard.run("rebuild", lock_of(first), "--out", first.wheel.parent)
    assert again.code == 1
    assert "id.txt, line 1; likely cause: random" in again.stdout
    assert sha256_of(first.wheel) == first.sha256
    alone = wheelyard.run("rebuild", shutil.copy(lock_of(first), tmp_path), "--json")
    assert [difference["first"] for difference in alone.build["differences"]] == [first.sha256]


def test_a_lock_grants_nothing_without_a_flag_and_holds_downloads_to_their_hashes(wheelyard, tmp_path, server, cache):
    (data := server.folder / "data.txt").write_text(str(uuid.uuid4()))
    download = f"[[downloads]]\nurl = '{server.url}/data.txt'\nsha256 = '{sha256_of(data)}'\npath = 'data.txt'"
    write(tmp_path, {"r.toml": f"network = true\n{download}"})
    commit(project := scripted_project(tmp_path / "app"))
    lock = lock_of(wheelyard.build(project, "--recipe", "r.toml"))
    allowed = ["--allow-network", "--allow-host", "127.0.0.1"]

    def refusal(path, *flags, **settings):
        return wheelyard.run("rebuild", path, "--json", *flags, **settings).error["code"]

    assert refusal(lock) == "not-allowed"
    assert refusal(lock, allowed[0]) == "address-not-allowed"
    flags = flags_to_rebuild(read_lock(lock.read_bytes(), lock.name).inputs)
    assert wheelyard.run("rebuild", lock, *flags).code == 0
    data.write_text("changed")
    (tmp_path / "empty-cache").mkdir()
    (tmp_path / "empty-cache/layers").symlink_to(cache / "layers")
    assert refusal(lock, *allowed, cache=tmp_path / "empty-cache") == "hash-mismatch"
    write(tmp_path, {"newer.json": json.dumps(json.loads(lock.read_text()) | {"format": 2})})
    assert refusal("newer.json") == "other-lock-version"
    assert refusal("r.toml") == "bad-lock"
    assert refusal("none.json") == "unreadable-file"
