"""With CAPTURE_LOGS=1, the first test writes the logs that tests/unit/test_explaining.py reads."""

import hashlib
import os
import pty
import subprocess

import pytest

from support.commands import ROOT
from support.failing import FAILING, cmake, meson
from support.projects import c_project, commit, make_tar, scripted_project, write
from wheelyard.recipes.changes import apply_change

pytestmark = pytest.mark.sandbox

SAMPLE = {"module", "werror", "parallel", "undefined-symbol"}
BY_HAND = "inherit = true\nauto-fix = false\n"


@pytest.mark.parametrize("name", [pytest.param(n, marks=[] if n in SAMPLE else pytest.mark.long) for n in FAILING])
def test_a_failure_gets_its_cause_and_an_offered_fix_mends_it(wheelyard, tmp_path, name):
    case = FAILING[name]
    project = case.make(tmp_path / "app")
    by_hand = write(tmp_path, {"by-hand.toml": BY_HAND}) / "by-hand.toml"
    outcome = wheelyard.build(project, *case.options, "--recipe", by_hand)
    found = outcome.build["diagnosis"]
    assert outcome.code == 1, outcome.log
    assert outcome.steps["preflight"] == "succeeded", outcome.log
    assert found["cause"] == case.cause, outcome.log
    assert found["subject"] == case.subject, outcome.log
    if os.environ.get("CAPTURE_LOGS") and name != "executable-stack":
        log = outcome.log[outcome.log.index("==> lock") :].replace(str(project), "/project")
        (ROOT / f"tests/logs/{name}.log").write_text("".join(x for x in log.splitlines(True) if str(tmp_path) not in x))
    assert found["error"].split()[-1] in " ".join(outcome.log.splitlines()[found["line"] - 1 :][:8])
    assert bool(found["recipe"]) or not case.mended
    if case.mended:
        write(tmp_path, {"mended.toml": apply_change(BY_HAND, found["recipe"])})
        mended = wheelyard.build(project, *case.options, "--recipe", "mended.toml")
        assert mended.code == 0, mended.log
        assert mended.build["diagnosis"] is None, mended.log


@pytest.mark.parametrize("policy", ["OLD", pytest.param("NEW", marks=pytest.mark.long)])
def test_cmake_does_not_pause_between_downloads_that_cannot_work(wheelyard, tmp_path, policy, quickest_sandbox):
    """With the policy CMP0168, FetchContent downloads in CMake's main process."""
    fetch = "include(FetchContent)\nFetchContent_Declare(Dep URL http://127.0.0.1:9/dep.tar)"
    text = f"endif()\ncmake_policy(SET CMP0168 {policy})\n{fetch}\nif(UNIX)\nFetchContent_MakeAvailable(Dep)"
    outcome = wheelyard.build(cmake(text)(tmp_path / "app"), sandbox=quickest_sandbox)
    assert outcome.error["code"] == "needs-network"
    assert "CMakeLists.txt:7 downloads http://127.0.0.1:9/dep.tar" in outcome.findings["warning network"]


@pytest.mark.long
def test_only_the_pauses_of_a_download_are_skipped(wheelyard, tmp_path, quickest_sandbox):
    pause = 'execute_process(COMMAND ${{CMAKE_COMMAND}} -E sleep {} RESULT_VARIABLE how)\nmessage("{}: ${{how}}")'
    text = pause.format(2, "own") + "\nexecute_process(COMMAND ${CMAKE_COMMAND} -P /project/download-dep.cmake)"
    project = cmake(text, **{"download-dep.cmake": pause.format(60, "download")})(tmp_path / "app")
    log = wheelyard.build(project, sandbox=quickest_sandbox).log
    assert "own: 0" in log
    assert "download: Subprocess terminated" in log


@pytest.mark.long
def test_the_host_of_a_refused_download_becomes_an_entry_of_the_recipe(wheelyard, tmp_path, server):
    make_tar(server.folder / "dep.tar", {"dep-1/CMakeLists.txt": 'message(STATUS "the dependency is here")'})
    fetch = (
        f"include(FetchContent)\nFetchContent_Declare(Dep URL {server.url}/dep.tar)\nFetchContent_MakeAvailable(Dep)"
    )
    project = cmake(fetch)(tmp_path / "app")
    found = wheelyard.build(project).build["diagnosis"]
    assert (found["cause"], found["subject"]) == ("network", f"127.0.0.1:{server.port}")
    write(tmp_path, {"mended.toml": apply_change(None, found["recipe"])})
    mended = wheelyard.build(project, "--recipe", "mended.toml")
    assert (mended.code, "the dependency is here" in mended.log) == (0, True)


@pytest.mark.long
def test_meson_tries_each_address_of_a_wrap_once(wheelyard, tmp_path, server):
    make_tar(archive := server.folder / "dep.tar", {"dep-1/meson.build": "project('dep')\nmessage('dep is here')"})
    wrap = f"""
        [wrap-file]
        directory = dep-1
        source_url = https://files.example.invalid/dep.tar
        source_fallback_url = {server.url}/dep.tar
        source_filename = dep.tar
        source_hash = {hashlib.sha256(archive.read_bytes()).hexdigest()}
    """
    project = write(meson("subproject('dep')")(tmp_path / "app"), {"subprojects/dep.wrap": wrap})
    refused = wheelyard.build(project)
    assert refused.build["diagnosis"]["subject"] == "files.example.invalid"
    allowed = wheelyard.build(project, "--allow-host", f"127.0.0.1:{server.port}")
    assert (allowed.code, "dep is here" in allowed.log) == (0, True)
    assert "Trying after a delay" not in refused.log + allowed.log


def test_three_problems_come_in_one_report_with_nothing_compiled(wheelyard, tmp_path):
    project = write(
        tmp_path / "app",
        {
            "pyproject.toml": """
                [build-system]
                requires = ["scikit-build-core"]
                build-backend = "scikit_build_core.build"
                [project]
                name = "demo"
                version = "1"
                requires-python = ">=3.13"
            """,
            "CMakeLists.txt": "cmake_minimum_required(VERSION 2.8)\nproject(demo C)\nfind_package(SWIG REQUIRED)\n",
        },
    )
    outcome = wheelyard.build(project)
    assert list(outcome.findings) == ["error wrong-python", "error cmake-policy-removed", "error missing-tool"]
    assert outcome.code == 1
    assert outcome.steps["preflight"] == "failed"
    assert outcome.steps["build"] == "skipped"
    assert outcome.build["diagnosis"]["recipe"] == 'packages = ["cmake<4", "swig"]\n'
    assert "Choose from: 3.13, 3.14" in outcome.findings["error wrong-python"]
    dry = wheelyard.build(c_project(tmp_path / "sound"), "--dry-run")
    assert dry.code == 0
    assert dry.build["task"] == "preflight"
    assert dry.build["wheels"] == []
    assert dry.steps["lock"] == "skipped"


def test_a_module_of_the_projects_own_is_not_sought_on_the_index(wheelyard, tmp_path):
    project = write(scripted_project(tmp_path / "app", "import utils"), {"scripts/utils.py": ""})
    found = wheelyard.build(project).build["diagnosis"]
    assert found["subject"] == "utils"
    assert found["recipe"] is None


GREEDY = """
print("jobs:", os.environ["MAX_JOBS"])
if int(os.environ["MAX_JOBS"]) > 2:
    {}
"""


@pytest.mark.parametrize(
    ("sandbox", "greed"),
    [
        pytest.param("docker", "bytearray(b'x') * (1 << 30)", marks=pytest.mark.docker),
        ("auto", "sys.exit('c++: fatal error: Killed signal terminated program cc1plus')"),
    ],
)
@pytest.mark.long
def test_after_a_kill_it_tries_fewer_jobs_and_remembers(wheelyard, tmp_path, sandbox, greed, quickest_sandbox):
    project = scripted_project(tmp_path / "app", GREEDY.format(greed))
    limits = {"jobs": 5, "memory_limit": "300MiB", "sandbox": quickest_sandbox if sandbox == "auto" else sandbox}
    first = wheelyard.build(project, **limits)
    assert first.code == 0
    surely = "ran" if sandbox == "docker" else "may have run"
    assert f"The memory {surely} out with 5 jobs. Trying again with 2 jobs" in first.log
    second = wheelyard.build(project, "--no-cache", **limits)
    assert [line for line in second.log.splitlines() if line.startswith("jobs:")] == ["jobs: 2"]
    assert "since an earlier build ran out of memory" in second.log


@pytest.mark.long
def test_errors_have_the_hosts_paths_and_a_shell_opens_where_it_failed(wheelyard, tmp_path, each_sandbox):
    recipe = "env.FLAVOUR = 'plain'\nbefore-build = 'export EXTRA=more'"
    project = cmake("add_library(a src/a.c)", "C", recipe, **{"src/a.c": "int a = b;\n"})(tmp_path / "app")
    commit(project)
    failed = wheelyard.run("build", project, sandbox=each_sandbox)
    assert f"\n{project}/src/a.c:1:9: error: " in failed.log
    assert "cause  compile-error: b" in failed.stdout
    [folder] = wheelyard.data.glob("failures/*")
    assert "CMAKE_C_COMPILER" in (folder / "CMakeCache.txt").read_text()
    assert f"wheelyard shell {folder}/lock.json" in failed.stdout

    write(project, {"src/a.c": "changed since"})
    script = "echo $FLAVOUR $EXTRA $PWD; cat src/a.c; run-build"
    shell = wheelyard.run("shell", folder / "lock.json", "-c", script, sandbox=each_sandbox)
    assert shell.code == 2
    assert shell.stdout.startswith("plain more /project\nint a = b;\n")
    assert "/project/src/a.c:1:9: error: " in shell.stdout


def test_a_shell_on_a_terminal_has_one_of_its_own(wheelyard, tmp_path):
    project = scripted_project(tmp_path / "app", recipe="before-build = 'false'")
    ours, theirs = pty.openpty()
    os.write(ours, b"test -t 0 && exit $((6 * 7))\n")
    command = [*wheelyard.program, "shell", str(project)]
    ended = subprocess.run(command, env=wheelyard.environment(), stdin=theirs, stdout=theirs)
    os.close(ours)
    os.close(theirs)
    assert ended.returncode == 42


@pytest.mark.long
def test_a_failed_build_keeps_the_log_of_meson(wheelyard, tmp_path):
    files = wheelyard.build(meson("error('no')")(tmp_path / "app")).build["files"]
    assert [file["name"] for file in files] == ["lock.json", "meson-log.txt"]
