"""Which configure runs may be reused, judged from what they ran."""

import json

import pytest

from wheelyard.workers.inside.configure_reach import Reach, reach_of_cmake, reach_of_meson

_EPOCH = "1714564800"
_MODULES = "/opt/wheelyard/tools/share/cmake-4.4/Modules"


def cmake(command, *arguments, file="/project/CMakeLists.txt", texts=None):
    line = json.dumps({"args": arguments, "cmd": command, "file": file}, separators=(",", ":"))
    return reach_of_cmake([line], texts or {}, _EPOCH)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("uname;-m", Reach.FILES),
        ("/usr/bin/git;describe", Reach.FILES),
        ("git;clone;elsewhere", Reach.UNKNOWN),
        ("date;+%Y", Reach.UNKNOWN),
        ("cat;a;COMMAND;date", Reach.UNKNOWN),
        ("/project/cat", Reach.UNKNOWN),
        ("cmake;-E;copy;a;b", Reach.FILES),
        ("cmake;-P;script.cmake", Reach.UNKNOWN),
        ("/env/bin/python;-c;import sys, sysconfig;print(sys.prefix)", Reach.FILES),
        ("python;-c;import os;print(os.environ)", Reach.EPOCH),
        ("python;-c;from helper import stamp", Reach.EPOCH),
        ("python;-m;helper", Reach.EPOCH),
        ("python;-c;import os;print(os.path.getsize('a'))", Reach.UNKNOWN),
        ("python;-c;import time", Reach.UNKNOWN),
    ],
)
def test_a_program_that_the_project_runs(command, expected):
    assert cmake("execute_process", "COMMAND", command) is expected


def test_a_python_script_is_read_whatever_its_name():
    texts = {"/project/tools/stamp": "import time"}
    assert cmake("execute_process", "COMMAND", "python", "-B", "tools/stamp", texts=texts) is Reach.UNKNOWN


def test_cmake_s_own_modules_are_trusted_unless_they_run_the_project_s_commands():
    assert cmake("execute_process", "COMMAND", "sysctl", file=f"{_MODULES}/CMakeDetermineSystem.cmake") is Reach.FILES
    assert cmake("execute_process", "COMMAND", "sysctl", file=f"{_MODULES}/FetchContent.cmake") is Reach.UNKNOWN


def test_commands_that_read_a_time_or_a_size():
    assert cmake("STRING", "TIMESTAMP", "year") is Reach.UNKNOWN
    assert cmake("file", "SIZE", "a", "size") is Reach.UNKNOWN
    assert cmake("if", "a", "IS_NEWER_THAN", "b") is Reach.UNKNOWN
    assert cmake("set", "stamp", _EPOCH) is Reach.EPOCH
    assert cmake("configure_file", "a", "b", texts={"/project/a": "$ENV{SOURCE_DATE_EPOCH}"}) is Reach.EPOCH
    assert cmake("try_run", "a", texts={"/project/a.c": "return time(0);"}) is Reach.UNKNOWN
    assert cmake("try_run", "a", texts={"/project/a.c": "return 0;"}) is Reach.FILES
    assert reach_of_cmake([], {}, _EPOCH) is Reach.UNKNOWN


@pytest.mark.parametrize(
    ("script", "command", "expected"),
    [
        ("run_command('cat', 'a')", "/usr/bin/cat a", Reach.FILES),
        ("run_command('date')", "/usr/bin/date", Reach.UNKNOWN),
        ("run_command('date')", None, Reach.UNKNOWN),
        ("fs.size('a')", None, Reach.UNKNOWN),
        ("cc.get_define('__DATE__')", None, Reach.UNKNOWN),
    ],
)
def test_meson(script, command, expected):
    log = "Running command: -cpp -x c -E -dM -\n-----\n"
    log += f"Running command: {command}\n--- stdout ---\n" if command else ""
    assert reach_of_meson(log, {"/project/meson.build": script}) is expected
