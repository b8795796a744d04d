"""The lock files and the report that go with a wheelhouse."""

import subprocess
import sys
import tomllib

import pytest
import uv

from support.wheelhouse_records import package_in, wheelhouse_of
from wheelyard.core.records import Diagnosis, Problem
from wheelyard.core.wheelhouses import Wheelhouse
from wheelyard.wheels.wheelhouse_files import files_beside_wheels, render_pylock

pytestmark = pytest.mark.slow

THIS_PYTHON = "{}.{}".format(*sys.version_info)
PIP = [sys.executable, "-m", "pip", "--isolated", "install", "--disable-pip-version-check", "--no-index"]
UV = [uv.find_uv_bin(), "pip", "install", "--no-config", "--no-cache", "--offline", f"--python={sys.executable}"]
HASHED = ["--no-index", "--find-links", "a folder", "--require-hashes", "-r", "a folder/requirements.txt"]


@pytest.mark.parametrize("installer", [PIP, UV], ids=["pip", "uv"])
@pytest.mark.parametrize("arguments", [HASHED, ["-r", "a folder/pylock.toml"]], ids=["hashed", "pylock"])
def test_installers_take_each_lock_file(tmp_path, installer, arguments):
    folder = tmp_path / "a folder"
    packages = [package_in(folder, "my-app", needs=("lib",)), package_in(folder, "lib", "1!2.0+cpu.1")]
    tool = package_in(folder, "tool", is_installed=False)
    for name, text in files_beside_wheels(wheelhouse_of(*packages, tool, python=THIS_PYTHON)).items():
        (folder / name).write_text(text)
    subprocess.run([*installer, "--target=site", *arguments], cwd=tmp_path, check=True)
    assert sorted(path.name for path in (tmp_path / "site").glob("*.py")) == ["lib.py", "my_app.py"]


def test_a_lock_for_the_service_has_urls_and_names_its_target(tmp_path):
    package = package_in(tmp_path, "lib")
    lock = tomllib.loads(render_pylock(wheelhouse_of(package, python="3.14t", platform="win_amd64"), by_url=True))
    assert (lock["requires-python"], lock["environments"]) == ("==3.14.*", ['sys_platform == "win32"'])
    [wheel] = lock["packages"][0]["wheels"]
    assert (wheel["url"], wheel.get("path")) == (package.wheel.url, None)


def test_an_empty_set_has_a_valid_lock():
    assert tomllib.loads(render_pylock(wheelhouse_of()))["packages"] == []


def test_a_failed_set_has_a_report_and_no_lock_files(tmp_path):
    error = Problem(code="build-failed", message="It did not \x1b[31mcompile.", hint="See the log.")
    found = Diagnosis(cause="missing-header", subject="z.h", line=3, fix="Add zlib.", error="z.h: No such file")
    held = Problem(code="held-back", message="Its build needs lib 1.0, which failed.", hint="Mend that first.")
    wheelhouse = wheelhouse_of(
        package_in(tmp_path, "lib", origin="built", state="failed", wheel=None, error=error, diagnosis=found, build=7),
        package_in(tmp_path, "ext", origin="built", state="held", wheel=None, error=held, built_with=["lib", "tool"]),
        package_in(tmp_path, "old", origin="built", reused=True, why="It has no wheel.", is_direct=True),
        package_in(tmp_path, "ours", origin="project"),
        package_in(tmp_path, "tool", is_installed=False, why="It is in a cycle."),
        status="failed",
    )
    files = files_beside_wheels(wheelhouse)
    assert set(files) == {"report.txt", "report.json"}
    assert Wheelhouse.model_validate_json(files["report.json"]) == wheelhouse
    summary, failed, held_back, reused, project, tools = files["report.txt"].split("\n\n")
    assert summary.endswith("failed\n4 packages: 1 reused, 1 from projects, 1 failed, 1 held back")
    assert all(
        each in failed for each in ("lib 1.0", "did not compile", "missing-header: z.h", "Add zlib", "build     7")
    )
    assert all(each in held_back for each in ("Held back (1)", "ext 1.0", "needs lib 1.0"))
    assert all(each in reused for each in ("reused (1)", "It has no wheel.", "needed by the requirements"))
    assert "ours 1.0" in project
    assert all(each in tools for each in ("not built from source (1)", "It is in a cycle.", "builds    ext"))
