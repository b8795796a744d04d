"""The repair and the test of a project's second build, which reuse and overlap work."""

import pytest

from support.projects import compiling_project, write

pytestmark = [pytest.mark.sandbox, pytest.mark.long]

_LIBRARY = """
open("big.c", "w").write("char big[300000] = {1};")
subprocess.run(["gcc", "-shared", "-fPIC", "big.c", "-o", "libbig.so"], check=True)
files["libbig.so"] = open("libbig.so", "rb").read()
tag = "py3-none-linux_x86_64"
if os.path.exists("spoil"):
    files["demo-1.0.data/nowhere/file"] = ""
"""


@pytest.fixture
def project(wheelyard, tmp_path):
    project = compiling_project(tmp_path / "demo", _LIBRARY)
    assert wheelyard.build(project).code == 0
    return project


def test_a_kept_stream_gives_the_wheel_of_a_clean_build(wheelyard, project):
    [entry] = wheelyard.data.glob("compiler-caches/*/deflated/*")
    written = entry.stat().st_mtime_ns
    outcome = wheelyard.build(write(project, {"notes.txt": ""}), "--verify")
    assert outcome.build["verdict"] == "reproducible"
    assert list(entry.parent.iterdir()) == [entry]
    assert entry.stat().st_mtime_ns > written


def test_a_wheel_that_pip_refuses_fails_in_the_test_step(wheelyard, project):
    outcome = wheelyard.build(write(project, {"spoil": ""}))
    assert outcome.steps["test"] == "failed"
    before, _, after = outcome.log.partition("==> test")
    assert "Unknown scheme key" in after
    assert "Unknown scheme key" not in before
