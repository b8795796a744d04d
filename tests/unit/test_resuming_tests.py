"""The plugin with which `make test-long` resumes, on a small suite in a repository of its own."""

import os
import subprocess
import sys

import pytest

from support.commands import ROOT
from support.projects import commit, write

pytestmark = pytest.mark.long

_SUITE = """
import os, pathlib, signal, time, pytest

@pytest.fixture(autouse=True)
def note(request):
    name = request.node.name.removeprefix("test_")
    with open("../ran", "a") as file:
        file.write(name + " ")
    yield
    assert os.environ.get("BAD_TEARDOWN") != name

def test_a():
    time.sleep(float(os.environ.get("PAUSE", 0)))

def test_b():
    assert "FAIL" not in os.environ

def test_c():
    if "DIE" in os.environ:
        os.kill(os.getpid(), signal.SIGKILL)
"""


class Suite:
    def __init__(self, folder):
        self.folder = write(folder / "suite", {"test_it.py": _SUITE, "pytest.ini": "", ".gitignore": ".pytest_cache"})
        self.commit = commit(self.folder)[:10]

    def run(self, *options, **env):
        """Return the tests that ran."""
        (ran := self.folder.with_name("ran")).write_text("")
        env |= {
            "PYTHONPATH": str(ROOT / "tests"),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        command = [sys.executable, "-m", "pytest", "-p", "xdist", "-p", "support.resuming", *options]
        done = subprocess.run(command, cwd=self.folder, env=os.environ | env, capture_output=True, text=True)
        self.code, self.output = done.returncode, done.stdout + done.stderr
        return "".join(sorted(ran.read_text().split()))


@pytest.fixture
def suite(tmp_path):
    return Suite(tmp_path)


def test_under_xdist_a_second_run_has_only_what_did_not_pass(suite):
    assert suite.run("-n2", FAIL="", BAD_TEARDOWN="c") == "abc"
    assert suite.run("-n2") == "bc"
    assert suite.code == 0
    assert f"Skipped 1 that passed at {suite.commit}. To run every test again, add --afresh." in suite.output
    assert "2 passed, 1 passed before" in suite.output


def test_results_outlive_a_killed_run_and_half_a_line(suite):
    assert suite.run(DIE="") == "abc"
    with (suite.folder / ".pytest_cache/d/resuming/results.jsonl").open("a") as file:
        file.write('\n{"test": "test_it.py::test_c", "outcome": "passed", "com')
    assert suite.run() == "c"
    assert suite.run() == ""
    assert suite.run("--afresh") == "abc"


def test_results_of_other_code_are_used_only_when_asked_for(suite):
    suite.run()
    write(suite.folder, {"new.txt": ""})
    assert suite.run("-k", "test_b", FAIL="") == "b"
    assert "3 passed at other commits, and will run again" in suite.output
    commit(suite.folder)
    assert suite.run("--any-commit") == "b"
    assert f"Skipped 2 that passed at {suite.commit}." in suite.output
    assert suite.run() == "ac"


def test_no_test_starts_after_the_time_limit_and_the_run_does_not_pass(suite):
    ran = suite.run("-n1", "--minutes", "0.05", PAUSE="3")
    assert ran in ("", "a")  # a busy machine can take that long to start
    assert suite.code == pytest.ExitCode.INTERRUPTED
    assert f"The time ran out with {3 - len(ran)} not started" in suite.output
    assert ran + suite.run() == "abc"
    assert suite.run("--minutes", "0") == ""
    assert "--minutes must be more than 0" in suite.output
