"""A configure run is restored from the cache only when nothing that it could have used has changed."""

import pytest

from support.projects import commit, git, scripted_project, write
from wheelyard.workers.inside.configure_store import RESTORED

pytestmark = pytest.mark.sandbox

# With no language, CMake looks for no compiler, and takes a moment.
_CONFIGURING = """
subprocess.run(["cmake", "-B", "/tmp/build"], check=True, env=os.environ | json.load(open("variables.json")))
subprocess.run(["cmake", "--build", "/tmp/build"], check=True)
files["found.txt"] = open("/tmp/build/found.txt").read()
"""
# CMake does not open two files whose sizes differ.
_COMPARING = """
file(WRITE /tmp/other 12)
execute_process(COMMAND cmake -E compare_files unread.txt /tmp/other RESULT_VARIABLE found)
"""
_RUNNING_ITS_OWN_SCRIPT = """
file(WRITE /tmp/size.py "import os\\nprint(os.path.getsize('unread.txt'))")
execute_process(COMMAND python /tmp/size.py OUTPUT_VARIABLE found)
"""
# As CMake 3.18 does, if the project has a bracket argument with a backslash.
_OLD_CMAKE = """#!/bin/bash
[[ $1 == --version ]] && exec echo cmake version 3.18.4
[[ $* != *--trace-expand* ]] && exec /opt/wheelyard/tools/bin/cmake "$@"
"""


def configuring(folder, lines, script=_CONFIGURING):
    ending = 'message("Found ${found}")\nfile(WRITE ${CMAKE_BINARY_DIR}/found.txt "${found}")'
    lists = f"cmake_minimum_required(VERSION 3.20)\nproject(demo NONE)\n{lines}\n{ending}\n"
    files = {"CMakeLists.txt": lists, "variables.json": "{}", "read.txt": "1", "unread.txt": "1"}
    return write(scripted_project(folder / "demo", script), files)


def found(outcome):
    """Return what the configure run found, and whether it came from the cache."""
    return outcome.member("found.txt").decode(), RESTORED in outcome.log


def test_a_run_is_restored_until_a_file_that_it_read_changes(wheelyard, tmp_path):
    project = configuring(tmp_path, "file(READ read.txt found)")
    assert found(first := wheelyard.build(project)) == ("1", False)
    assert "trace" not in first.log.lower().replace(str(tmp_path), "")

    assert found(second := wheelyard.build(write(project, {"unread.txt": "22"}))) == ("1", True)
    assert "Found 1" in second.log
    assert second.log.count("Configuring done") == 1

    assert found(wheelyard.build(write(project, {"read.txt": "2"}))) == ("2", False)


@pytest.mark.long
@pytest.mark.parametrize(
    ("lines", "change", "expected"),
    [
        ("file(SIZE ${CMAKE_SOURCE_DIR}/unread.txt found)", {"unread.txt": "22"}, "2"),
        ("execute_process(COMMAND stat -c%s unread.txt OUTPUT_VARIABLE found)", {"unread.txt": "22"}, "2\n"),
        (_COMPARING, {"unread.txt": "12"}, "0"),
        (_RUNNING_ITS_OWN_SCRIPT, {"unread.txt": "22"}, "2\n"),
        ("if(EXISTS ${CMAKE_SOURCE_DIR}/new.txt)\nset(found yes)\nendif()", {"new.txt": ""}, "yes"),
        ("set(found $ENV{CHOICE})", {"variables.json": '{"CHOICE": "new"}'}, "new"),
        ("file(READ read.txt found)\nfile(WRITE read.txt 0)", {"read.txt": "0"}, "0"),
    ],
)
def test_an_input_that_is_not_a_file_s_content_is_seen(wheelyard, tmp_path, lines, change, expected):
    assert found(wheelyard.build(project := configuring(tmp_path, lines)))[0] != expected
    assert found(wheelyard.build(write(project, change))) == (expected, False)


@pytest.mark.long
def test_a_new_commit_restores_a_run_and_a_release_never_does(wheelyard, tmp_path, each_sandbox):
    project = configuring(tmp_path, "file(READ read.txt found)")
    for number, is_restored in ((1, False), (2, True)):
        commit(project, date=f"202{number}-05-01T12:00:00Z")
        git(project, "tag", f"v{number}")
        assert found(wheelyard.build(project, "--ref", "main", sandbox=each_sandbox)) == ("1", is_restored)
        assert found(wheelyard.build(project, "--ref", f"v{number}", sandbox=each_sandbox)) == ("1", False)


@pytest.mark.long
def test_a_build_that_may_download_or_has_another_process_at_work_restores_nothing(wheelyard, tmp_path):
    busy = 'subprocess.Popen(["sleep", "600"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)' + _CONFIGURING
    for script, options in ((_CONFIGURING, ["--allow-host", "127.0.0.1:9"]), (busy, [])):
        wheelyard.build(project := configuring(tmp_path, "set(found 1)", script), *options)
        assert found(wheelyard.build(write(project, {"unread.txt": "2"}), *options)) == ("1", False)


@pytest.mark.long
def test_a_damaged_memo_is_a_miss(wheelyard, tmp_path):
    wheelyard.build(project := configuring(tmp_path, "set(found 1)"))
    [memo] = wheelyard.data.glob("compiler-caches/**/configured/*-*")
    memo.write_bytes(memo.read_bytes()[:-1])

    assert found(wheelyard.build(write(project, {"unread.txt": "2"}))) == ("1", False)
    assert found(wheelyard.build(write(project, {"unread.txt": "3"}))) == ("1", True)


@pytest.mark.long
def test_a_cmake_that_fails_when_it_is_traced_is_not_traced(wheelyard, tmp_path):
    recipe = 'before-build = "chmod +x old/cmake && export PATH=/project/old:$PATH"'
    project = write(configuring(tmp_path, "set(found 1)"), {"old/cmake": _OLD_CMAKE, "wheelyard.toml": recipe})
    assert found(wheelyard.build(project)) == ("1", False)


@pytest.mark.long
def test_the_trace_takes_no_disk_space_after_the_run(wheelyard, tmp_path):
    script = _CONFIGURING + 'files["left.txt"] = " ".join(os.listdir("/tmp/wheelyard/configure"))'
    assert wheelyard.build(configuring(tmp_path, "set(found 1)", script)).member("left.txt") == b"result"


@pytest.mark.long
def test_a_header_that_only_the_compiler_cache_has_looked_at_is_seen(wheelyard, tmp_path):
    # ccache remembers the digest of a file that is two seconds old.
    script = 'subprocess.run("sleep 2.1; gcc -c probe.c -o /tmp/early.o", shell=True, check=True)' + _CONFIGURING
    lines = "execute_process(COMMAND gcc -c probe.c -o /tmp/probe.o)\nfile(STRINGS /tmp/probe.o found REGEX answer=)"
    project = write(configuring(tmp_path, lines, script), {"probe.c": '#include "probe.h"'})
    for answer in ("answer=1", "answer=2"):
        outcome = wheelyard.build(write(project, {"probe.h": f'char text[] = "{answer}";'}))
        assert found(outcome) == (answer, False)
        assert "as it compiled through the compiler cache" in outcome.log
