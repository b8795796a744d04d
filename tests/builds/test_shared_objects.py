"""An object that does not depend on the Python is compiled once for all of them, and no other object is shared."""

import uuid
import zipfile

import pytest

from support.projects import scripted_project, write

pytestmark = [pytest.mark.sandbox, pytest.mark.long]

# Each file's command names Python's headers and a requirement's.
_COMPILING = """
import glob, sysconfig
folders = ["-isystem", sysconfig.get_path("include"), "-I" + sysconfig.get_path("purelib") + "/given", "-Ia", "-Imoved"]
for source in sorted(glob.glob("*.c")):
    subprocess.run(["gcc", "-c", "-g", *folders, source], check=True)
    files[source + ".txt"] = open(source[:-1] + "o", "rb").read().hex()
tag = "cp3%d-none-any" % sys.version_info[1]
"""
_BOTH = ("--python", "3.12", "--python", "3.14")


def uses(outcome):
    assert outcome.code == 0, outcome.log
    return [(build["compiler_cache"]["hits"], build["compiler_cache"]["misses"]) for build in outcome.builds]


def digests(outcome):
    return [outcome.of(build).sha256 for build in outcome.builds]


def test_only_an_object_that_reads_nothing_of_the_python_is_shared(wheelyard, tmp_path, server):
    with zipfile.ZipFile(server.add_wheel("given", "1"), "a") as archive:
        archive.writestr("given/given.h", "const char *place = __FILE__;")
    sources = {"library.c": "#include <stdio.h>\nint x;", "module.c": "#include <Python.h>\nint v = PY_VERSION_HEX;"}
    # This header has the same text for each Python, and another path.
    sources["using.c"] = "#include <given.h>"
    project = write(scripted_project(tmp_path / "demo", _COMPILING, requires=["given"]), sources)
    assert uses(wheelyard.build(project, *_BOTH, python_index=server.index)) == [(0, 3), (1, 2)]

    warm = wheelyard.build(write(project, {"notes.txt": ""}), *_BOTH, python_index=server.index)

    assert uses(warm) == [(3, 0), (3, 0)]
    assert digests(warm) == digests(wheelyard.build(project, *_BOTH, "--no-cache", python_index=server.index))


def test_a_header_that_only_the_later_python_has_is_seen(wheelyard, tmp_path):
    sources = {"library.c": "#if __has_include(<monitoring.h>)\nint has_it;\n#endif"}
    project = write(scripted_project(tmp_path / "demo", _COMPILING), sources)
    assert uses(wheelyard.build(project, *_BOTH)) == [(0, 1), (0, 1)]


def test_a_header_that_moves_and_moves_back_gives_the_first_object(wheelyard, tmp_path):
    project = write(scripted_project(tmp_path / "demo", _COMPILING), {"using.c": "#include <own.h>", "moved/x": ""})
    first = wheelyard.build(write(project, {"a/own.h": "const char *place = __FILE__;"}))
    (project / "a/own.h").rename(project / "moved/own.h")
    assert wheelyard.build(project).member("using.c.txt") != first.member("using.c.txt")
    (project / "moved/own.h").rename(project / "a/own.h")

    back = wheelyard.build(write(project, {"notes.txt": ""}))

    assert uses(back) == [(1, 0)]
    assert back.member("using.c.txt") == first.member("using.c.txt")


def test_machines_that_first_saw_a_header_in_different_folders_share_the_right_objects(wheelyard, tmp_path, bucket):
    wheelyard.variables |= bucket.variables
    project = write(scripted_project(tmp_path / "demo", _COMPILING), {"using.c": "#include <own.h>"})
    write(project, {"a/README": "", "moved/README": ""})

    def build(machine, folder):
        write(project, {f"{folder}/own.h": "const char *place = __FILE__;", "notes.txt": uuid.uuid4().hex})
        outcome = wheelyard.build(project, data=tmp_path / machine, **bucket.settings)
        (project / folder / "own.h").unlink()
        assert f"{folder}/own.h\0".encode() in bytes.fromhex(outcome.member("using.c.txt").decode()), (machine, folder)
        return uses(outcome)

    assert [build("one", "a"), build("other", "moved")] == [[(0, 1)]] * 2
    assert [build(machine, folder) for machine in ("other", "one") for folder in ("moved", "a")] == [[(1, 0)]] * 4


# The compile of slow.c lasts until the other build has started its own: the assembler waits for that.
_MEETING = """
pathlib.Path("as").write_text('''#!/bin/bash
until [[ -e /cache/arrived-12 && -e /cache/arrived-13 ]]; do sleep 0.1; done
sleep 2
exec /usr/bin/as "$@"
''')
os.chmod("as", 0o755)
os.environ["COMPILER_PATH"] = "/project"
pathlib.Path("/cache/arrived-%d" % sys.version_info[1]).touch()
"""


def test_builds_that_run_at_once_compile_a_shared_object_once(stack, quickest_sandbox, tmp_path):
    stack.start(sandbox=quickest_sandbox, slots=2)
    project = write(scripted_project(tmp_path / "demo", _MEETING + _COMPILING), {"slow.c": "int slow;"})
    stack.add_project(project, verify="none")

    queued = [stack.queue(python=python) for python in ("3.12", "3.13")]

    counts = [stack.ended(each)["compiler_cache"] for each in queued]
    assert sorted((use["hits"], use["misses"]) for use in counts) == [(0, 1), (1, 0)]


# As `make -j` would run the rule `generate $* | $(CC) -c -x c - -o $@`. The first generator is the slower one.
_PIPING = """
import sysconfig, time
command = ["gcc", "-c", "-I" + sysconfig.get_path("include"), "-x", "c", "-", "-o"]
first = subprocess.Popen([*command, "first.o"], stdin=subprocess.PIPE)
while subprocess.run("grep -qsx cc1 /proc/*/comm", shell=True).returncode:
    time.sleep(0.05)
subprocess.run([*command, "second.o"], input=b"int second_symbol;", check=True, timeout=30)
first.communicate(b"int first_symbol;")
files["symbols.txt"] = subprocess.check_output(["nm", "first.o", "second.o"], text=True)
"""


def test_compiles_that_read_a_pipe_are_not_taken_for_the_same_one(wheelyard, tmp_path):
    symbols = wheelyard.build(scripted_project(tmp_path / "demo", _PIPING)).member("symbols.txt")
    assert b"first_symbol" in symbols
    assert b"second_symbol" in symbols
