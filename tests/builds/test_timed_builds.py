"""What the real wrappers record."""

import pytest

from support.projects import scripted_project, write

pytestmark = [pytest.mark.sandbox, pytest.mark.long]

_CMAKE = """
import subprocess
subprocess.run("cmake -S . -B build && cmake --build build", shell=True, check=True)
"""
_FILES = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.20)
        project(demo C CXX)
        add_library(both SHARED src/plain.c src/heavy.cpp)
    """,
    "src/plain.c": "int plain;",
    "src/heavy.cpp": "#include <regex>\nbool heavy(const char *text) { return std::regex(text).mark_count(); }",
}


def files_of(outcome):
    return {file["name"]: (file["kind"], file["cached"]) for file in outcome.build["timings"]["slowest"]}


def test_a_cmake_build_is_timed_whether_it_passes_or_fails(wheelyard, tmp_path):
    project = write(scripted_project(tmp_path / "app", _CMAKE, recipe='packages = ["cmake"]'), _FILES)
    built = wheelyard.build(project)
    assert built.code == 0, built.log
    timings = built.build["timings"]
    assert files_of(built) == {
        "src/heavy.cpp": ("compile", False),
        "src/plain.c": ("compile", False),
        "libboth.so": ("link", None),
    }
    parts = [timings[part] for part in ("configure", "compile", "link")]
    assert min(parts) > 0
    assert sum(parts) < next(step["seconds"] for step in built.build["steps"] if step["name"] == "build")

    failed = wheelyard.build(write(project, {"src/heavy.cpp": "#error"}))
    assert failed.error["code"] == "build-failed"
    assert files_of(failed)["src/plain.c"] == ("compile", True)
    assert "src/heavy.cpp" in files_of(failed)


def test_a_build_that_times_out_keeps_what_was_timed(wheelyard, tmp_path):
    script = 'import subprocess\nsubprocess.run("cc -c plain.c && sleep 600", shell=True)'
    project = write(scripted_project(tmp_path / "app", script), {"plain.c": "int plain;"})
    stopped = wheelyard.build(project, timeout_seconds=45)
    assert stopped.error["code"] == "timed-out"
    assert list(files_of(stopped)) == ["plain.c"]
