"""In the order of docs/pitfalls.md."""

import json

import pytest

from support.projects import C_MODULE, asserting, scripted_project, write

pytestmark = pytest.mark.sandbox


@pytest.mark.long
def test_a_limit_from_outside_the_repository_holds_and_is_recorded(wheelyard, tmp_path, server):
    server.add_wheel("tool", "1.0", code="old_api = True")
    server.add_wheel("tool", "2.0")
    project = scripted_project(tmp_path / "app", "from tool import old_api", requires=["tool"])
    assert wheelyard.build(project, python_index=server.index).error["code"] == "build-failed"
    write(tmp_path, {"r.toml": "requires = 'tool<2'"})
    outcome = wheelyard.build(project, "--recipe", "r.toml", python_index=server.index)
    assert [(pin["name"], pin["version"]) for pin in outcome.lock["inputs"]["requirements"]] == [("tool", "1.0")]


def test_the_test_gets_the_framework_version_that_the_build_had(wheelyard, tmp_path, server):
    for version in ("1.0", "2.0"):
        server.add_wheel("framework", version)
    script = (
        "import framework; files['demo.py'] = 'import framework; assert framework.version == %r' % framework.version"
    )
    project = scripted_project(tmp_path / "app", script, depends=["framework"], recipe="requires = ['framework==1.0']")
    outcome = wheelyard.build(project, python_index=server.index)
    assert [pin["version"] for pin in outcome.lock["tested"]["requirements"]] == ["1.0"]


def test_a_build_cannot_fetch_a_finished_wheel_and_a_failed_download_names_its_host(wheelyard, tmp_path, server):
    script = f"""
        import urllib.request
        try:
            files["origin.txt"] = urllib.request.urlopen("{server.url}/").read()
        except OSError:
            files["origin.txt"] = "compiled"
    """
    assert wheelyard.build(scripted_project(tmp_path / "a", script)).member("origin.txt") == b"compiled"
    assert server.requests == []
    lists = """
        cmake_minimum_required(VERSION 3.24)
        project(demo NONE)
        include(ExternalProject)
        ExternalProject_Add(dep GIT_REPOSITORY https://code.example.invalid/dep.git GIT_TAG main)
    """
    failed = wheelyard.build(write(tmp_path / "b", {"CMakeLists.txt": lists, "wheelyard.toml": "[cmake]"}))
    assert failed.code == 1
    assert failed.error["code"] == "needs-network"
    assert "code.example.invalid" in failed.error["message"]


@pytest.mark.long
def test_cmake_finds_the_requested_python_by_its_old_names_and_its_new(wheelyard, tmp_path):
    setup = """
        import subprocess, sys, setuptools
        subprocess.run(["cmake", "-S.", "-Bmade", "-DPYTHON_EXECUTABLE=" + sys.executable], check=True)
        subprocess.run(["cmake", "--build", "made"], check=True)
        setuptools.setup(name="demo", version="1.0", packages=["pkg"], package_data={"pkg": ["*.so", "*.txt"]})
    """
    lists = """
        cmake_minimum_required(VERSION 3.18)
        project(demo C)
        set(Python_FIND_VIRTUALENV STANDARD)
        set(Python_FIND_STRATEGY VERSION)
        find_package(Python REQUIRED COMPONENTS Interpreter Development)
        find_package(Python3 REQUIRED COMPONENTS Development)
        find_package(PythonInterp REQUIRED)
        find_package(PythonLibs REQUIRED)
        file(WRITE ${CMAKE_SOURCE_DIR}/pkg/found.txt
             "${Python_VERSION} ${Python3_VERSION} ${PYTHON_VERSION_STRING} ${PYTHONLIBS_VERSION_STRING}")
        Python_add_library(fast MODULE WITH_SOABI fast.c)
        target_link_libraries(fast PRIVATE ${PYTHON_LIBRARIES})
        set_target_properties(fast PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_SOURCE_DIR}/pkg)
    """
    files = {"setup.py": setup, "CMakeLists.txt": lists, "fast.c": C_MODULE.format(name="fast", answer=1, extra="")}
    project = write(tmp_path / "app", files | {"pkg/__init__.py": "", "wheelyard.toml": "packages = 'python=3.13'"})
    outcome = wheelyard.build(project, "--python", "3.11")
    assert [version.rpartition(".")[0] for version in outcome.member("pkg/found.txt").decode().split()] == ["3.11"] * 4
    assert outcome.warnings == []
    assert "import pkg.fast: ok" in outcome.log


@pytest.mark.docker
@pytest.mark.long
def test_the_job_count_follows_the_memory_limit(wheelyard, tmp_path):
    script = """
        hungry = "%s -c 'import time; hoard = b\\"x\\" * (300 << 20); time.sleep(2)'" % sys.executable
        pathlib.Path("Makefile").write_text("all: a b c d\\na b c d:\\n\\t" + hungry + "\\n")
        subprocess.run("make -j$(nproc)", shell=True, check=True)
        names = ("MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL", "MAKEFLAGS")
        files["seen.json"] = json.dumps([os.environ[name] for name in names])
    """
    project, limits = (
        scripted_project(tmp_path / "app", script),
        {"sandbox": "docker", "jobs": 4, "memory_limit": "800MiB"},
    )
    outcome = wheelyard.build(
        write(project, {"wheelyard.toml": "memory-per-job = '400MiB'\n" + asserting("")}), **limits
    )
    assert json.loads(outcome.member("seen.json")) == ["2", "2", "-j2"]
    assert "Jobs: 2 and not 4" in outcome.log
    assert "ran out" not in outcome.log
