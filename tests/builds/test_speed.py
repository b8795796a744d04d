"""What saves time must change no wheel: the compiler cache, parallel compiling, guesses and shared wheels."""

import shutil
import zipfile

import pytest

from support.commands import ROOT
from support.projects import C_MODULE, c_project, commit, git, scripted_project, write
from support.stack import WAIT_FOR_RELEASE

pytestmark = pytest.mark.sandbox

# Compiles with no build system, and puts what the program prints into the wheel.
_PRINTING = """
flags = os.environ.get("FLAGS", "").split()
for name in ("main", "other"):
    subprocess.run(["gcc", "-c", "-g", "-Ifirst", "-isystem", "second", "-I/env/lib/python3.12/site-packages",
                    *flags, name + ".c"], check=True)
subprocess.run(["gcc", "main.o", "other.o", "-o", "main"], check=True)
files["printed.txt"] = subprocess.check_output("./main")
"""
_SOURCES = {
    "main.c": """
        #include <stdio.h>
        #include <value.h>
        #if __has_include("optional.h")
        #define VALUE 4
        #endif
        #ifndef ADDED
        #define ADDED 0
        #endif
        int main(void) { printf("%d", VALUE + ADDED); }
    """,
    "other.c": "int other;",
    "second/value.h": "#define VALUE 1",
}


def printed(outcome):
    return outcome.member("printed.txt").decode()


def cache_use(outcome):
    assert outcome.code == 0, outcome.log
    return outcome.build["compiler_cache"]["hits"], outcome.build["compiler_cache"]["misses"]


@pytest.fixture
def printing(tmp_path):
    return write(scripted_project(tmp_path / "demo", _PRINTING), _SOURCES)


def test_a_changed_header_or_flag_is_never_served_stale(wheelyard, printing):
    assert cache_use(first := wheelyard.build(printing)) == (0, 2)
    assert printed(first) == "1"

    changed = wheelyard.build(write(printing, {"second/value.h": "#define VALUE 2"}))
    assert printed(changed) == "2"
    assert cache_use(changed) == (1, 1)
    assert "From the compiler cache: 1 of 2" in changed.log

    # No file that the compiler read has changed in these two.
    assert printed(wheelyard.build(write(printing, {"first/value.h": "#define VALUE 3"}))) == "3"
    assert printed(wheelyard.build(write(printing, {"optional.h": ""}))) == "4"

    assert printed(wheelyard.build(write(printing, {"wheelyard.toml": 'env.FLAGS = "-DADDED=10"'}))) == "14"


_GENERATING = """
os.makedirs("second", exist_ok=True)
pathlib.Path("second/made.h").write_text("#define MADE 1")
"""
_UNUSUAL_HEADERS = {
    "main.c": """
        #include <stdio.h>
        #include <made.h>
        #include <outer.txx>
        #define MY_HAS_INCLUDE(name) __has_include(name)
        #if MY_HAS_INCLUDE("local.h")
        #define LOCAL 2
        #else
        #define LOCAL 1
        #endif
        int main(void) { printf("%d %d %d %s", MADE, TABLE, LOCAL, place); }
    """,
    "other.c": "int other;",
    "second/outer.txx": "#include <values.table>\nconst char *place = __FILE__;",
    "second/values.table": "#define TABLE 1",
}


@pytest.mark.long
def test_a_header_is_seen_whatever_its_suffix_and_whatever_it_shadows(wheelyard, tmp_path):
    project = write(scripted_project(tmp_path / "demo", _GENERATING + _PRINTING), _UNUSUAL_HEADERS)

    def printed_after(files):
        return printed(wheelyard.build(write(project, files))).replace("/project/", "")

    assert printed_after({}) == "1 1 1 second/outer.txx"
    assert printed_after({"first/made.h": "#define MADE 2"}) == "2 1 1 second/outer.txx"
    assert printed_after({"first/values.table": "#define TABLE 2"}) == "2 2 1 second/outer.txx"
    assert printed_after({"local.h": ""}) == "2 2 2 second/outer.txx"
    (project / "second/outer.txx").rename(project / "first/outer.txx")
    assert printed_after({}) == "2 2 2 first/outer.txx"
    (project / "first/outer.txx").rename(project / "second/outer.txx")
    assert printed_after({"notes.txt": ""}) == "2 2 2 second/outer.txx"

    added = {"first/new.h": "", "other.c": "#include <new.h>\nint other;"}
    assert cache_use(wheelyard.build(write(project, added))) == (1, 1)


@pytest.mark.long
def test_a_changed_requirement_is_never_served_stale(wheelyard, tmp_path, server):
    def offer(version):
        with zipfile.ZipFile(server.add_wheel("values", version), "a") as archive:
            archive.writestr("value.h", f"#define VALUE {version}")
        return write(scripted_project(tmp_path / "demo", _PRINTING, requires=[f"values=={version}"]), _SOURCES)

    for version in ("5", "6"):
        outcome = wheelyard.build(offer(version), python_index=server.index)
        assert printed(outcome) == version
    assert cache_use(outcome) == (1, 1)


@pytest.mark.long
def test_a_header_that_a_new_requirement_brings_is_seen(wheelyard, printing, server):
    with zipfile.ZipFile(server.add_wheel("extra", "1"), "a") as archive:
        archive.writestr("optional.h", "")
    assert printed(wheelyard.build(printing)) == "1"
    write(printing, {"wheelyard.toml": 'requires = "extra"'})
    assert printed(wheelyard.build(printing, python_index=server.index)) == "4"


def test_a_list_of_dependencies_is_still_printed(wheelyard, tmp_path):
    script = 'files["printed.txt"] = subprocess.check_output(["gcc", "-c", "-MM", "other.c"])'
    assert (
        printed(wheelyard.build(write(scripted_project(tmp_path / "demo", script), _SOURCES))) == "other.o: other.c\n"
    )


def test_what_a_branch_asked_for_is_no_guess_for_a_release(wheelyard, tmp_path, server):
    server.add_wheel("helper", "1")
    commit(project := scripted_project(tmp_path / "demo"))
    git(project, "tag", "v1")
    commit(scripted_project(project, asks=["helper"]))
    assert "helper 1" in wheelyard.build(project, "--ref", "main", python_index=server.index).log
    release = wheelyard.build(project, "--ref", "v1", python_index=server.index)
    assert release.code == 0
    assert "helper" not in release.log


def test_extensions_that_the_project_builds_in_parallel_each_get_their_files(wheelyard, tmp_path):
    files = {f"{name}{n}.c": f"int {name}{n};" for name in "abcd" for n in range(8)}
    files["setup.cfg"] = "[build_ext]\nparallel = 4"
    files["setup.py"] = """
        import sys
        from setuptools import Extension, setup
        sys.setswitchinterval(1e-6)
        setup(name="demo", version="1", ext_modules=[Extension(x, [f"{x}{n}.c" for n in range(8)]) for x in "abcd"])
    """
    outcome = wheelyard.build(write(tmp_path / "demo", files), jobs=2)
    assert sum(name.endswith(".so") for name in outcome.members) == 4


@pytest.mark.long
def test_another_toolchain_shares_nothing(wheelyard, printing):
    wheelyard.build(printing)
    assert cache_use(wheelyard.build(write(printing, {"wheelyard.toml": 'glibc = "2.17"'}))) == (0, 2)


def test_a_branch_cannot_write_what_a_release_or_another_project_reads(wheelyard, printing, tmp_path):
    commit(printing)
    git(printing, "tag", "v1")
    assert cache_use(wheelyard.build(printing, "--ref", "main")) == (0, 2)
    assert cache_use(wheelyard.build(printing, "--ref", "v1")) == (0, 2)
    assert cache_use(wheelyard.build(write(shutil.copytree(printing, tmp_path / "another"), {"notes.txt": ""}))) == (
        0,
        2,
    )


_LIBRARY = {"module.c": C_MODULE.format(name="demo", answer="part()", extra="int part(void);")}
_BACKENDS = {
    "setuptools": {
        "setup.py": """
            from setuptools import Extension, setup
            setup(name="demo", version="1", ext_modules=[Extension("demo", ["module.c", "part.c"])])
        """
    },
    "scikit-build-core": {
        "CMakeLists.txt": """
            cmake_minimum_required(VERSION 3.20)
            project(demo C)
            find_package(Python COMPONENTS Development.Module REQUIRED)
            python_add_library(demo MODULE module.c part.c WITH_SOABI)
            install(TARGETS demo DESTINATION .)
        """
    },
    "meson-python": {
        "meson.build": """
            project('demo', 'c')
            python = import('python').find_installation(pure: false)
            python.extension_module('demo', 'module.c', 'part.c', install: true)
        """
    },
}
_MODULES = {"scikit-build-core": "scikit_build_core.build", "meson-python": "mesonpy"}


@pytest.mark.parametrize(
    "backend",
    ["setuptools", *(pytest.param(name, marks=pytest.mark.long) for name in ("scikit-build-core", "meson-python"))],
)
@pytest.mark.long
def test_a_wheel_from_a_warm_cache_equals_one_from_none(wheelyard, tmp_path, backend):
    project = write(tmp_path / "demo", _LIBRARY | _BACKENDS[backend] | {"part.c": "int part(void) { return 1; }"})
    if module := _MODULES.get(backend):
        system = f'[build-system]\nrequires = ["{backend}"]\nbuild-backend = "{module}"\n'
        write(project, {"pyproject.toml": f'{system}[project]\nname = "demo"\nversion = "1"\n'})
    wheelyard.build(project, jobs=2)
    write(project, {"part.c": "int part(void) { return 2; }"})

    warm, without = wheelyard.build(project, jobs=2), wheelyard.build(project, "--no-cache", jobs=1)

    hits, misses = cache_use(warm)
    assert hits > 0
    assert misses == 1
    assert without.build["compiler_cache"] is None
    assert warm.sha256 == without.sha256


@pytest.mark.long
def test_nvcc_is_cached_too(wheelyard, tmp_path):
    project = shutil.copytree(ROOT / "examples/saxpy", tmp_path / "saxpy")
    _, compiled = cache_use(wheelyard.build(project, "--gpu"))
    write(project, {"notes.txt": ""})

    warm = wheelyard.build(project, "--gpu")

    assert cache_use(warm) == (compiled, 0)
    assert "Building CUDA object" in warm.log
    assert warm.sha256 == wheelyard.build(project, "--gpu", "--no-cache").sha256


def test_setuptools_compiles_an_extension_s_files_at_the_same_time(wheelyard, tmp_path):
    # Each compiler waits until the other has started, so one by one they would both give up.
    meeting = """
        #!/bin/bash
        if [[ " $* " == *" -c "* ]]; then
            touch /tmp/arrived-$$
            for _ in {1..200}; do met=(/tmp/arrived-*); ((${#met[@]} > 1)) && exec gcc "$@"; sleep 0.1; done
            exit 1
        fi
        exec gcc "$@"
    """
    files = {"part.c": "int part(void) { return 1; }", "meet": meeting, "wheelyard.toml": 'env.CC = "bash meet"'}
    outcome = wheelyard.build(write(tmp_path / "demo", _LIBRARY | _BACKENDS["setuptools"] | files), jobs=2)
    assert outcome.code == 0, outcome.log


def test_a_backend_that_asks_for_something_new_gets_it(wheelyard, tmp_path, server):
    server.add_wheel("helper", "1")
    script = "import importlib.util; files['found.txt'] = str(bool(importlib.util.find_spec('helper')))"
    write(tmp_path / "demo", {"notes.txt": "First"})
    wheelyard.build(scripted_project(tmp_path / "demo", script), python_index=server.index)
    edited = wheelyard.build(write(tmp_path / "demo", {"notes.txt": "Second"}), python_index=server.index)
    assert "backend needs what it did last time: no file that it read has changed" in edited.log

    outcome = wheelyard.build(scripted_project(tmp_path / "demo", script, asks=["helper"]), python_index=server.index)

    assert "requirements changed since the last build" in outcome.log
    assert outcome.member("found.txt") == b"True"
    assert [pin["name"] for pin in outcome.lock["inputs"]["requirements"]] == ["helper"]


@pytest.mark.long
def test_a_backend_in_another_folder_is_asked_again(wheelyard, tmp_path, server):
    server.add_wheel("helper", "1")
    project = scripted_project(tmp_path / "demo", "pass")
    other = scripted_project(tmp_path / "other", "pass", asks=["helper"])
    write(project, {"other/backend.py": (other / "backend.py").read_text()})
    assert wheelyard.build(project, python_index=server.index).lock["inputs"]["requirements"] == []

    moved = (project / "pyproject.toml").read_text().replace('["."]', '["other"]')
    outcome = wheelyard.build(write(project, {"pyproject.toml": moved}), python_index=server.index)

    assert [pin["name"] for pin in outcome.lock["inputs"]["requirements"]] == ["helper"]


@pytest.mark.long
def test_an_abi3_wheel_is_built_once_and_tested_on_each_python(wheelyard, tmp_path):
    project = c_project(
        tmp_path / "demo", options='py_limited_api=True, define_macros=[("Py_LIMITED_API", "0x030c0000")]'
    )
    recipe = "test.command = '''python -c 'import demo, sys; print(\"tried on\", sys.version_info[1])' '''"
    write(project, {"setup.cfg": "[bdist_wheel]\npy_limited_api = cp312", "wheelyard.toml": recipe})

    outcome = wheelyard.build(project, "--python", "3.12", "--python", "3.13")

    first, second = outcome.builds
    assert (first["reused"], second["reused"], outcome.code) == (False, True, 0)
    assert first["wheels"][0]["sha256"] == second["wheels"][0]["sha256"]
    assert "tried on 12" in outcome.log
    assert "tried on 13" in outcome.log


@pytest.mark.long
def test_machines_share_a_cache_through_their_bucket(wheelyard, printing, bucket, tmp_path):
    wheelyard.settings |= bucket.settings
    wheelyard.variables |= bucket.variables
    wheelyard.build(printing, data=tmp_path / "one")

    outcome = wheelyard.build(write(printing, {"second/value.h": "#define VALUE 2"}), data=tmp_path / "two")

    assert printed(outcome) == "2"
    assert cache_use(outcome) == (1, 1)


@pytest.mark.long
def test_identical_requests_in_flight_share_one_build(stack, quickest_sandbox, tmp_path):
    stack.start(sandbox=quickest_sandbox, slots=2)
    stack.add_project(scripted_project(tmp_path / "demo", WAIT_FOR_RELEASE), verify="none")
    stack.wait_for_line(first := stack.queue(), "waiting to be released")
    stack.wait_for_line(second := stack.queue(), f"Build {first} is making this wheel")
    stack.release(first)

    assert stack.ended(first)["wheels"][0]["sha256"] == stack.ended(second)["wheels"][0]["sha256"]
    assert stack.build(second)["reused"]
    assert "waiting to be released" not in stack.log(second)

    # If the one that compiles is cancelled, the one that waited takes over.
    write(tmp_path / "demo", {"notes.txt": ""})
    stack.wait_for_line(first := stack.queue(), "waiting to be released")
    stack.wait_for_line(second := stack.queue(), f"Build {first} is making this wheel")
    stack.post(f"/builds/{first}/cancel")
    stack.wait_for_line(second, "waiting to be released")
    stack.release(second)
    assert not stack.ended(second)["reused"]
