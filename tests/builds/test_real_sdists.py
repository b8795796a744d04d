"""Sdists of the four common backends, made in real sandboxes."""

import sys
import tarfile
from pathlib import Path

import pytest

from support.commands import HOST_PYTHON, pip, run
from support.projects import C_MODULE, commit, git, write

pytestmark = [pytest.mark.long, pytest.mark.sandbox]

MODULE = C_MODULE.format(name="demo", answer="ANSWER", extra='#include "include/answer.h"')
C_FILES = {"module.c": MODULE, "include/answer.h": "#define ANSWER 42\n"}
EXTENSION = 'from setuptools import Extension, setup\nsetup(ext_modules=[Extension("demo", ["module.c"])])\n'
CMAKE = """
cmake_minimum_required(VERSION 3.18)
project(demo C)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
python_add_library(demo MODULE module.c WITH_SOABI)
install(TARGETS demo DESTINATION .)
"""
MESON = """
project('demo', 'c', version: '1.0')
import('python').find_installation(pure: false).extension_module('demo', 'module.c', install: true)
"""
CARGO = '[package]\nname = "demo"\nversion = "1.0.0"\nedition = "2021"\n'


def pyproject(backend, *requires, version='version = "1.0"', more=""):
    system = f'[build-system]\nrequires = {list(requires)!r}\nbuild-backend = "{backend}"\n'
    return f'{system}[project]\nname = "demo"\n{version}\n{more}\n'


DYNAMIC = 'dynamic = ["version"]'
SKBUILD = ("scikit_build_core.build", "scikit-build-core")
SCM = pyproject("setuptools.build_meta", "setuptools", "setuptools-scm", version=DYNAMIC, more="[tool.setuptools_scm]")
# For each: the project, the change that makes its sdist forget a file, that file, and a part of the advice.
PROJECTS = {
    "setuptools": (
        {"pyproject.toml": pyproject("setuptools.build_meta", "setuptools"), "setup.py": EXTENSION}
        | {"MANIFEST.in": "graft include\n", **C_FILES},
        {"MANIFEST.in": ""},
        "include/answer.h",
        "`include include/answer.h` to MANIFEST.in",
    ),
    "setuptools-scm": (
        {"pyproject.toml": SCM, "setup.py": EXTENSION, **C_FILES},
        {"MANIFEST.in": "prune include\n"},
        "include/answer.h",
        "MANIFEST.in",
    ),
    "scikit-build-core": (
        {"pyproject.toml": pyproject(*SKBUILD), "CMakeLists.txt": CMAKE, **C_FILES},
        {"pyproject.toml": pyproject(*SKBUILD, more='[tool.scikit-build]\nsdist.exclude = ["module.c"]')},
        "module.c",
        "`sdist.include`",
    ),
    "meson-python": (
        {"pyproject.toml": pyproject("mesonpy", "meson-python", version=DYNAMIC), "meson.build": MESON, **C_FILES},
        {".gitattributes": "module.c export-ignore\n"},
        "module.c",
        "`export-ignore`",
    ),
    "maturin": (
        {"pyproject.toml": pyproject("maturin", "maturin", version=DYNAMIC), "Cargo.toml": CARGO}
        | {"src/main.rs": 'mod answer;\nfn main() { println!("{}", answer::IT); }\n'}
        | {"src/answer.rs": "pub const IT: u8 = 42;\n"},
        {"Cargo.toml": f'{CARGO}exclude = ["src/answer.rs"]\n'},
        "src/answer.rs",
        "[tool.maturin]",
    ),
}


@pytest.mark.parametrize("backend", PROJECTS)
def test_an_sdist_is_reproducible_and_a_forgotten_file_is_named(wheelyard, tmp_path, backend):
    files, forgetting, forgotten, advice = PROJECTS[backend]
    commit(project := write(tmp_path / "project", files))
    git(project, "tag", "v1.0")
    release = wheelyard.build(project, "--sdist", "--ref", "v1.0", "--verify")
    assert release.code == 0, release.log
    assert release.build["verdict"] == "reproducible", release.build["differences"]
    sdist = release.wheel.with_name(release.build["sdist"]["filename"])
    assert sdist.name in ("demo-1.0.tar.gz", "demo-1.0.0.tar.gz")
    with tarfile.open(sdist) as archive:
        assert {(each.mtime, each.uid, each.uname) for each in archive} == {(1714564800, 0, "")}
        assert f"{sdist.name.removesuffix('.tar.gz')}/{forgotten}" in archive.getnames()

    commit(write(project, {"NEWS": "A later commit"}))
    branch = wheelyard.build(project, "--sdist", "--ref", "main")
    assert branch.code == 0, branch.log
    version = branch.build["sdist"]["filename"].removeprefix("demo-").removesuffix(".tar.gz")
    assert "+" in version
    assert branch.wheel.name.split("-")[1] == version

    commit(write(project, forgetting))
    failed = wheelyard.build(project, "--sdist", "--ref", "main")
    found = failed.build["diagnosis"]
    assert (failed.code, found["cause"], found["subject"]) == (1, "missing-from-sdist", forgotten), failed.log
    assert advice in found["fix"]
    assert failed.build["sdist"] is None


def test_an_old_python_takes_the_sdist_of_a_new_one_and_its_bundle_rebuilds_both(wheelyard, tmp_path):
    commit(project := write(tmp_path / "project", PROJECTS["setuptools"][0]))
    built = wheelyard.build(project, "--sdist", "--python", HOST_PYTHON, "--python", "3.8")
    assert built.code == 0, built.log
    [sdist] = (tmp_path / "wheelhouse").glob("*.tar.gz")
    assert len({build["sdist"]["sha256"] for build in built.builds}) == 1

    old = built.of(built.builds[1])
    assert (old.lock["inputs"]["python"], old.lock["inputs"]["sdist"]["made_by"]["python"]) == ("3.8", HOST_PYTHON)
    assert wheelyard.run("bundle", f"{old.wheel}.lock.json", "bundle.tar").code == 0
    project.rename(tmp_path / "gone")
    again = wheelyard.run("rebuild", "bundle.tar", "--out", "again", "--json", data=tmp_path / "other-data")
    assert (again.code, again.build["verdict"]) == (0, "reproducible"), again.log
    assert Path(tmp_path, "again", sdist.name).read_bytes() == sdist.read_bytes()

    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    pip(
        python := tmp_path / "venv/bin/python",
        "install",
        "--no-binary",
        "demo",
        "-f",
        sdist.parent,
        f"demo=={old.wheel.name.split('-')[1]}",
    )
    assert run(python, "-c", "import demo; print(demo.answer())") == "42"
