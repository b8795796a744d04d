"""These assemble an image, and run nothing in it."""

from dataclasses import replace

import pytest

from support.projects import c_project, scripted_project, write
from support.scripted import RecordingHost
from wheelyard.cli.terminal import TerminalRecorder
from wheelyard.core.addresses import parse_source
from wheelyard.core.errors import WheelyardError
from wheelyard.core.progress import Progress
from wheelyard.core.settings import Settings
from wheelyard.core.targets import Target
from wheelyard.recipes.reading import parse_recipe
from wheelyard.workers.pipeline import run_build
from wheelyard.workers.runtime.resources import WorkerResources
from wheelyard.workers.steps.request import Request

pytestmark = pytest.mark.sandbox


def report(project, tmp_path, python="3.12", variant="cpu"):
    target, settings = Target(python, variant), Settings(data=tmp_path / "data", sandbox="bubblewrap")
    recorder = TerminalRecorder(None, target, settings.data)
    request = Request(parse_source(str(project)), None, target, "command-test", dry_run=True)
    request = replace(request, recipe=parse_recipe("inherit = true\nauto-fix = false"))
    try:
        run_build(request, RecordingHost(request.target), WorkerResources(settings), recorder, Progress(recorder.say))
    except WheelyardError:
        assert recorder.steps["preflight"].status == "failed"
    found = recorder.facts.get("findings", [])
    return [f"{each['severity']} {each['code']} {each['message'].split()[0]}" for each in found]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cmake_minimum_required(VERSION 99)", ["error cmake-too-old CMakeLists.txt:1"]),
        ("cmake_minimum_required(VERSION 2.8...3.20)", []),
        ("set(CMAKE_POLICY_VERSION_MINIMUM 3.5)\nadd_subdirectory(old)", []),
        ("add_subdirectory(${CMAKE_CURRENT_SOURCE_DIR}/old)", ["error cmake-policy-removed old/CMakeLists.txt:1"]),
        ("add_subdirectory(extern/fmt)", ["error missing-submodule extern/fmt"]),
        ("execute_process(COMMAND ./get)\nadd_subdirectory(extern/fmt)", ["warning missing-submodule extern/fmt"]),
        ("include(Tools)", ["error missing-tool bison"]),
        ("project(demo C CUDA)", ["error missing-tool nvcc"]),
        ("find_program(P NAMES protoc REQUIRED)\nfind_program(G git REQUIRED)", ["error missing-tool protoc"]),
        ("pkg_check_modules(S REQUIRED libsodium>=1)", ["error missing-library libsodium"]),
        ("find_path(H cblas.h REQUIRED)", ["error missing-header cblas.h"]),
        ("set(GSL_ROOT_DIR here)\nfind_package(GSL REQUIRED)", ["warning missing-library gsl"]),
        ("find_package(SWIG)\nfind_package(Threads REQUIRED)\nfind_package(Git REQUIRED)", []),
        ("if(WITH_SWIG)\nfind_package(SWIG REQUIRED)\nendif()", []),
        ("if(UNIX)\nreturn()\nendif()\nfind_package(SWIG REQUIRED)", []),
        ('#[[\nfind_package(SWIG REQUIRED)\n]]\nmessage(")\nfind_package(SWIG REQUIRED)")', []),
        ("find_package(HDF5 REQUIRED)", []),
        ("if(UNIX)\ninclude(Tools)\nendif()\nadd_subdirectory(got)", ["warning missing-submodule got"]),
        ("include(CheckIncludeFile)\ninclude(cmake/outer.cmake)", ["error missing-tool bison"]),
        ("find_program(P NAMES gmake-x ${CMAKE_MAKE_PROGRAM} REQUIRED)", []),
    ],
)
def test_cmake_files(tmp_path, text, expected):
    files = {
        "CMakeLists.txt": text,
        "wheelyard.toml": "[cmake]",
        "old/CMakeLists.txt": "cmake_minimum_required(VERSION 3.1)",
        "cmake/Tools.cmake": "find_package(BISON 3 REQUIRED)",
        "cmake/FindHDF5.cmake": "",
        "cmake/outer.cmake": "include(${CMAKE_CURRENT_LIST_DIR}/Tools.cmake)",
    }
    assert report(write(tmp_path / "app", files), tmp_path) == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"before": "import os, distutils.util, numpy"}, ["error missing-python-module numpy"]),
        ({"before": "import imp"}, ["error missing-python-module imp"]),
        ({"before": "try:\n    import numpy\nexcept ImportError:\n    pass"}, []),
        ({"before": "import sys; sys.path.append('/x')\nimport numpy"}, ["warning missing-python-module numpy"]),
        ({"extra_c": "#include <gsl/gsl_sf.h>"}, ["error missing-header gsl/gsl_sf.h"]),
        ({"extra_c": "#ifdef GSL\n#include <gsl/gsl_sf.h>\n#endif\n/*\n#include <yaml.h>\n*/"}, []),
        ({"before": "setup_requires = ['pybind11']", "extra_c": "#include <pybind11/stl.h>"}, []),
        ({"before": "open('made.py', 'w')\nimport __main__, made"}, ["warning missing-python-module made"]),
        ({"before": f"if {' + '.join('1' * 900)}:\n    pass"}, []),
        ({"options": "libraries=['openblas'], optional=True"}, ["warning missing-library openblas"]),
        ({"options": "libraries=['m', 'openblas']"}, ["error missing-library openblas"]),
    ],
)
def test_setup_scripts(tmp_path, options, expected):
    assert report(c_project(tmp_path / "app", **options), tmp_path) == expected


def test_what_the_recipe_lists_or_runs(tmp_path):
    recipe = """
        command = "make\\nswig -python a.i\\nif true; then flex; fi\\nbison"
        needs = { tools = ["nasm", "gcc"], headers = ["numa.h", "stdio.h"], modules = ["jinja2", "pip"], disk = "1PB" }
    """
    assert report(scripted_project(tmp_path / "app", recipe=recipe), tmp_path) == [
        "error missing-tool nasm",
        "error missing-header numa.h",
        "error missing-python-module jinja2",
        "error missing-tool swig",
        "warning little-disk The",
    ]


def test_a_toolchain_that_does_not_fit_hides_no_other_problem(tmp_path):
    recipe = "[gpu]\ngcc = 15\narchitectures = ['35']"
    project = scripted_project(tmp_path / "app", requires=["setuptools==0.0.0"], recipe=recipe)
    assert [each.split()[1] for each in report(project, tmp_path, variant="cu129")] == [
        "compiler-too-new-for-cuda",
        "cuda-arch-unsupported",
        "unsatisfiable-requirements",
    ]


def test_a_finding_can_be_accepted(tmp_path):
    project = scripted_project(tmp_path / "app", recipe="needs.tools = 'swig'\naccept = 'missing-tool'")
    assert report(project, tmp_path) == ["info missing-tool swig"]
