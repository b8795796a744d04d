"""CI jobs upgrade later than the server does, so a release's client must work with today's server."""

import sys

import pytest

from compatibility.bundles import sha256_of
from support.commands import Wheelyard
from support.projects import commit, scripted_project
from support.stack import TOKEN

# Runs the command, and notes which of Wheelyard's files that loaded.
_LAUNCHER = """
import pathlib, runpy, sys
try:
    runpy.run_module("wheelyard", run_name="__main__")
finally:
    files = [module.__file__ for name, module in sys.modules.items() if name.startswith("wheelyard.")]
    pathlib.Path("loaded.txt").write_text("\\n".join(files))
"""


@pytest.mark.sandbox
@pytest.mark.long
def test_a_released_client_submits_a_build_and_gets_its_wheel(released_source, stack, tmp_path, quickest_sandbox):
    commit(project := scripted_project(tmp_path / "app", "print('a line of the log')"))
    stack.start(sandbox=quickest_sandbox).add_project(project)
    (folder := tmp_path / "client").mkdir()
    client = Wheelyard(folder, sandbox="auto", program=(sys.executable, "-c", _LAUNCHER))
    client.variables["PYTHONPATH"] = str(released_source / "src")

    outcome = client.run("submit", "demo", "--wait", "--json", url=stack.url, token=TOKEN)

    assert outcome.code == 0, outcome.log
    assert "a line of the log" in outcome.log
    [wheel] = stack.build(outcome.build["id"])["wheels"]
    assert sha256_of(folder / "wheelhouse" / wheel["filename"]) == wheel["sha256"]
    loaded = (folder / "loaded.txt").read_text().splitlines()
    assert loaded
    assert [file for file in loaded if not file.startswith(f"{released_source}/")] == [], "today's code ran"
