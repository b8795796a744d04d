"""The binaries of a wheel, and the libraries bundled with them, share the system's C++ runtime."""

import shutil
import zipfile

import pytest

from support.commands import ROOT
from support.projects import asserting, c_project, scripted_project, write
from wheelyard.core.toolchains import GCCS, GLIBCS

pytestmark = pytest.mark.sandbox

TWO_BINARIES = """
    import concurrent.futures
    def gxx(*arguments):
        subprocess.run(["g++", "-std=c++2a", "-fPIC", "-pthread", *arguments], check=True)
    list(concurrent.futures.ThreadPoolExecutor().map(lambda name: gxx("-c", name), ["core.cpp", "module.cpp"]))
    gxx("-shared", "core.o", "-o", "libcore.so")
    gxx("-shared", "module.o", "-o", "libmodule.so", "-L.", "-lcore", "-lstdc++fs")
    gxx("-shared", "core.o", "module.o", "-o", "libstatic.so", "-lstdc++fs", "-static-libstdc++")
    for name in ("libcore.so", "libmodule.so", "libstatic.so"):
        files[f"demo/{name}"] = open(name, "rb").read()
    del files["demo.py"]
    files["demo/__init__.py"] = ""
    tag = "py3-none-linux_x86_64"
"""
CHECK_BOTH = """
    import ctypes, demo
    for name in ("libmodule.so", "libstatic.so"):
        assert ctypes.CDLL(f"{demo.__path__[0]}/{name}").count_failures() == 0, name
"""
YAML = """
#include <iostream>
#include <sstream>
#include <yaml-cpp/yaml.h>
long answer_from_yaml() {
    std::istringstream text("answer: 42");
    YAML::Node node = YAML::Load(text);
    std::ostringstream captured;
    auto *before = std::cout.rdbuf(captured.rdbuf());
    std::cout << node;
    std::cout.rdbuf(before);
    try {
        YAML::Load("[unclosed");
    } catch (const std::runtime_error &error) {
        if (dynamic_cast<const YAML::ParserException *>(&error) && captured.str() == "answer: 42")
            return node["answer"].as<long>();
    }
    return 0;
}
"""


def binaries_of(outcome):
    with zipfile.ZipFile(outcome.wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist() if ".so" in name}


@pytest.mark.parametrize(
    ("gcc", "glibc"),
    [
        pytest.param(gcc, glibc, marks=[] if (gcc, glibc) == ("13", "2.28") else pytest.mark.long)
        for gcc in GCCS
        for glibc in GLIBCS
    ],
)
@pytest.mark.long
def test_two_binaries_share_streams_locale_handlers_and_exceptions(wheelyard, tmp_path, gcc, glibc):
    recipe = f"gcc = {gcc}\nglibc = '{glibc}'\n{asserting(CHECK_BOTH)}"
    project = scripted_project(tmp_path / "app", TWO_BINARIES, recipe=recipe)
    shutil.copytree(ROOT / "tests/support/cxx", project, dirs_exist_ok=True)
    outcome = wheelyard.build(project)
    assert outcome.warnings == []
    assert f"manylinux_{glibc.replace('.', '_')}" in outcome.wheel.name
    binaries = binaries_of(outcome)
    assert [name for name, content in binaries.items() if b"libstdc++.so.6" in content] == [
        "demo/libcore.so",
        "demo/libmodule.so",
    ]
    assert [name for name, content in binaries.items() if b".debug_info" in content] == []
    assert b"libstdc++_nonshared.a" in outcome.member("demo-1.0.dist-info/licenses/bundled/LIBRARIES.txt")


@pytest.mark.parametrize("glibc", ["2.28", pytest.param("2.17", marks=pytest.mark.long)])
def test_a_library_that_needs_a_newer_runtime_is_bundled(wheelyard, tmp_path, glibc):
    code = {"extra_c": YAML, "answer": "answer_from_yaml()", "options": "libraries=['yaml-cpp']"}
    recipe = f"packages = 'yaml-cpp'\nglibc = '{glibc}'\ncxxflags = ['-D_GLIBCXX_USE_CXX11_ABI=1']\n"
    recipe += asserting("import demo; assert demo.answer() == 42")
    outcome = wheelyard.build(write(c_project(tmp_path / "app", suffix="cpp", **code), {"wheelyard.toml": recipe}))
    assert outcome.warnings == []
    assert f"manylinux_{glibc.replace('.', '_')}" in outcome.wheel.name
    assert "libnewer_runtime-" in outcome.findings["info libraries-bundled"]
    licences = "demo-1.0.dist-info/licenses/bundled"
    assert b"libstdc++_newer.a" in outcome.member(f"{licences}/LIBRARIES.txt")
    assert b"RUNTIME LIBRARY EXCEPTION" in outcome.member(
        f"{licences}/libstdcxx-devel_linux-64/RUNTIME.LIBRARY.EXCEPTION"
    )


@pytest.mark.long
def test_a_program_links_such_a_library_and_is_repaired_reproducibly(wheelyard, tmp_path):
    script = """
        subprocess.run(["g++", "-flto", "main.cpp", "-o", "answer", "-Wl,--as-needed", "-lyaml-cpp"], check=True)
        member = zipfile.ZipInfo("demo-1.0.data/scripts/answer")
        member.external_attr = 0o100755 << 16
        files[member] = open("answer", "rb").read()
        tag = "py3-none-linux_x86_64"
    """
    project = scripted_project(tmp_path / "app", script, recipe="packages = 'yaml-cpp'\ntest.command = 'answer'")
    write(project, {"main.cpp": YAML + "int main() { return answer_from_yaml() != 42; }"})
    outcome = wheelyard.build(project, "--verify")
    assert outcome.warnings == []
    assert outcome.build["verdict"] == "reproducible"


@pytest.mark.long
def test_what_the_old_runtime_cannot_do_is_refused_with_the_way_out(wheelyard, tmp_path):
    code = {"extra_c": "#include <regex>", "answer": 'std::regex_match("a", std::regex("[a-z]"))'}
    recipe = "glibc = '2.17'\ncxxflags = ['-D_GLIBCXX_USE_CXX11_ABI=1']\n"
    project = write(c_project(tmp_path / "app", suffix="cpp", **code), {"wheelyard.toml": recipe})
    assert "-static-libstdc++" in wheelyard.build(project).error["hint"]
    assert wheelyard.build(write(project, {"wheelyard.toml": recipe + "ldflags = ['-static-libstdc++']"})).code == 0
