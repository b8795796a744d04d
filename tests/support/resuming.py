"""The pytest plugin of `make test-long`. It saves each result as it comes, and a later run skips what has passed."""

import hashlib
import json
import os
import subprocess
import time
from collections import Counter
from contextlib import suppress
from math import inf

import pytest

_PASSED_BEFORE, _NOT_STARTED = "passed before", "not started"


def pytest_addoption(parser):
    group = parser.getgroup("resuming")
    group.addoption("--afresh", action="store_true", help="Forget the saved results.")
    group.addoption("--any-commit", action="store_true", help="Also skip the tests that passed at another commit.")
    group.addoption("--minutes", type=float, default=inf, help="Start no test after this many minutes.")


def pytest_configure(config):
    if hasattr(config, "workerinput"):
        config.pluginmanager.register(Gate(**config.workerinput["gate"]))
    else:
        config.pluginmanager.register(results := Results(config))
        config.pluginmanager.register(Gate(**results.gate))


class Gate:
    """Runs in each process that runs tests."""

    def __init__(self, passed, deadline):
        self._passed, self._deadline = passed, deadline

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item):
        if item.nodeid in self._passed or time.time() >= self._deadline:
            reason = _PASSED_BEFORE if item.nodeid in self._passed else _NOT_STARTED
            item.user_properties.append(("left out", reason))
            pytest.skip(reason)


class Results:
    """Runs only in the main process, so the file has one writer."""

    def __init__(self, config):
        if not (minutes := config.getoption("--minutes")) > 0:
            raise pytest.UsageError("--minutes must be more than 0.")
        self._file = config.cache.mkdir("resuming") / "results.jsonl"
        self._commit = _state_of(config.rootpath)
        if config.getoption("--afresh"):
            self._file.unlink(missing_ok=True)
        self._passed = _last_passed(self._file)
        any_commit = config.getoption("--any-commit")
        used = {test: commit for test, commit in self._passed.items() if any_commit or commit == self._commit}
        self.gate = {"passed": used, "deadline": time.time() + minutes * 60}
        self._awaiting_teardown = set()
        self._skipped_by_commit = Counter()
        self._not_started = 0

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node):
        node.workerinput["gate"] = self.gate

    def pytest_report_header(self):
        yield f"Saving the results of {self._commit} in {self._file}"
        if unused := len(self._passed) - len(self.gate["passed"]):
            yield f"{unused} passed at other commits, and will run again. To skip those too, add --any-commit."

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report):
        reason = _why_left_out(report)
        return (reason, "=" if reason == _PASSED_BEFORE else "-", reason.upper()) if reason else None

    def pytest_runtest_logreport(self, report):
        test, reason = report.nodeid, _why_left_out(report)
        if reason == _PASSED_BEFORE:
            self._skipped_by_commit[self._passed[test]] += 1
        elif reason == _NOT_STARTED:
            self._not_started += 1
        elif report.failed:
            self._awaiting_teardown.discard(test)
            self._save(test, "failed")
        elif report.when == "call" and report.passed:
            self._awaiting_teardown.add(test)
        elif report.when == "teardown" and test in self._awaiting_teardown:
            self._save(test, "passed")

    def _save(self, test, outcome):
        with self._file.open("a") as file:
            # The line break comes first, since a machine that stopped may have left half a line.
            file.write("\n" + json.dumps({"test": test, "outcome": outcome, "commit": self._commit}))
            file.flush()
            os.fsync(file.fileno())

    def pytest_sessionfinish(self, session):
        if self._not_started and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.INTERRUPTED

    def pytest_terminal_summary(self, terminalreporter):
        for commit, count in self._skipped_by_commit.items():
            terminalreporter.line(f"Skipped {count} that passed at {commit}. To run every test again, add --afresh.")
        if self._not_started:
            terminalreporter.line(f"The time ran out with {self._not_started} not started. Run again to go on.")


def _why_left_out(report):
    return dict(getattr(report, "user_properties", ())).get("left out") if report.skipped else None


def _last_passed(file):
    """Return the commit at which each test passed, unless it has failed since."""
    commits = {}
    for line in file.read_bytes().splitlines() if file.exists() else ():
        with suppress(ValueError):
            result = json.loads(line)
            commits[result["test"]] = result["commit"] if result["outcome"] == "passed" else None
    return {test: commit for test, commit in commits.items() if commit}


def _state_of(root):
    """Return the commit, and a digest of any changes that are not committed."""

    def git(*arguments):
        done = subprocess.run(["git", "-C", root, *arguments], capture_output=True)
        if done.returncode:
            raise pytest.UsageError(f"Results are saved by commit, and git says: {done.stderr.decode().strip()}")
        return done.stdout

    commit = git("rev-parse", "HEAD").decode()[:10]
    new = [root / os.fsdecode(name) for name in git("ls-files", "-z", "--others", "--exclude-standard").split(b"\0")]
    changes = git("diff", "--binary", "--no-ext-diff", "HEAD")
    changes += b"".join(bytes(path) + path.read_bytes() for path in new if path.is_file())
    return f"{commit} with the changes {hashlib.sha256(changes).hexdigest()[:8]}" if changes else commit
