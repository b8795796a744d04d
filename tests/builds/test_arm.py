"""Wheels for Arm: cross-compiled in an image that poses as an Arm machine, and tried by Arm's Python under qemu."""

import re
import shutil
import subprocess
import sys
import textwrap

import pytest

from support.commands import ROOT
from support.projects import C_MODULE, asserting, c_project, commit, compiling_project, scripted_project, write
from support.real import CHECKS
from wheelyard.core.platforms import LINUX_AARCH64

pytestmark = pytest.mark.sandbox
long = pytest.mark.long

ARM = ("--platform", "linux_aarch64")
ON_ARM = "import sys; assert sys.implementation._multiarch == 'aarch64-linux-gnu'\n"
LOAD = "import ctypes, demo; load = lambda name: ctypes.CDLL(demo.__file__.replace('demo.py', name))\n"
PROGRAM = """
#include <stdio.h>
int main(void) {
#ifdef __aarch64__
    puts("42");
#endif
}
"""
MODULE = C_MODULE.format(name="demo", answer="ANSWER", extra='#include "answer.h"')


def checking(code="import demo; assert demo.answer() == 42"):
    return asserting(ON_ARM + textwrap.dedent(code))


def backend(name, *requires):
    system = f"[build-system]\nrequires = {list(requires)}\nbuild-backend = '{name}'\n"
    return f"{system}[project]\nname = 'demo'\nversion = '1'\n"


@pytest.mark.parametrize("sandbox", ["quickest", pytest.param("docker", marks=[long, pytest.mark.docker])])
def test_from_a_request_to_pip_download(stack, tmp_path, sandbox, quickest_sandbox):
    generate = """
        import subprocess
        subprocess.run(["make"], check=True)
    """
    project = c_project(tmp_path / "app", answer="ANSWER", extra_c='#include "answer.h"', before=generate)
    makefile = "answer.h: program\n\techo \\#define ANSWER $$(./program) >$@\n"
    commit(write(project, {"program.c": PROGRAM, "Makefile": makefile}))
    test = """
        import demo, os, subprocess
        assert subprocess.check_output([sys.executable, "-c", "import demo; print(demo.answer())"]) == b"42\\n"
        assert os.system("python -c 'import demo' && ! command -v gcc") == 0
    """
    stack.start(sandbox=quickest_sandbox if sandbox == "quickest" else sandbox)
    stack.add_project(project, recipe=checking(test))

    build = stack.ended(stack.queue(platform="linux_aarch64", verify=True))

    [wheel] = build["wheels"]
    assert wheel["filename"].endswith("manylinux_2_28_aarch64.whl")
    assert (build["verdict"], [each["code"] for each in build["findings"]]) == ("reproducible", ["emulated"])

    def download(*options):
        command = [sys.executable, "-m", "pip", "download", "--only-binary=:all:", "--python-version=3.12", *options]
        subprocess.run([*command, "-i", build["index_url"], "-d", tmp_path / "got", "demo"], capture_output=True)
        return [path.name for path in tmp_path.glob("got/*")]

    assert download() == []
    assert download("--platform", "manylinux_2_28_aarch64") == [wheel["filename"]]


@long
@pytest.mark.parametrize(
    ("name", "suite"), [("markupsafe", "tests"), ("msgpack", "test"), ("kiwisolver", "py/tests"), ("pyyaml", None)]
)
def test_a_real_project_passes_its_own_tests_and_is_reproducible(wheelyard, tmp_path, name, suite):
    release = next(each for each in CHECKS if each.startswith(name))
    command = f"python - <<'END'\n{ON_ARM}{CHECKS[release]}\nEND\npytest -q {suite}"
    with_suite = f"[test]\nrequires = 'pytest'\nsources = '{suite}'\ncommand = '''{command}'''"
    write(tmp_path, {"r.toml": "inherit = true\n" + (with_suite if suite else checking(CHECKS[release]))})

    outcome = wheelyard.build(f"pypi:{release}", *ARM, "--recipe", "r.toml", "--verify")

    assert (outcome.warnings, outcome.build["verdict"]) == ([], "reproducible")
    assert outcome.wheel.name.endswith("_aarch64.whl")
    assert bool(re.search(r"^\d+ passed", outcome.log, re.MULTILINE)) == bool(suite)


MESON = {
    "pyproject.toml": backend("mesonpy", "meson-python", "numpy"),
    "meson.build": """
        project('demo', 'c')
        assert(host_machine.cpu_family() == 'aarch64')
        answer = meson.get_compiler('c').run(files('program.c')).stdout().strip()
        configure_file(output: 'answer.h', configuration: {'ANSWER': answer})
        python = import('python').find_installation(pure: false)
        numpy = run_command(python, '-c', 'import numpy; print(numpy.get_include())', check: true).stdout().strip()
        npymath = meson.get_compiler('c').find_library('npymath', dirs: numpy / '../lib')
        sources = ['module.c', 'half.c']
        python.extension_module('demo', sources, c_args: '-I' + numpy, dependencies: npymath, install: true)
    """,
    "half.c": """
        #include <Python.h>
        #include <numpy/halffloat.h>
        float from_half(npy_half value) { return npy_half_to_float(value); }
    """,
}
SCIKIT_BUILD = {
    "pyproject.toml": backend("scikit_build_core.build", "scikit-build-core"),
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.25)
        project(demo C)
        find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
        find_package(OpenMP REQUIRED)
        find_library(MATHS m REQUIRED)
        try_run(ran compiled SOURCES ${CMAKE_SOURCE_DIR}/program.c RUN_OUTPUT_VARIABLE answer)
        file(WRITE ${CMAKE_BINARY_DIR}/answer.h "#define ANSWER ${answer}")
        python_add_library(demo MODULE module.c threads.c WITH_SOABI)
        target_include_directories(demo PRIVATE ${CMAKE_BINARY_DIR})
        target_link_libraries(demo PRIVATE OpenMP::OpenMP_C ${MATHS})
        # As a generator of type stubs does.
        add_custom_command(TARGET demo POST_BUILD VERBATIM COMMAND Python::Interpreter -c "import demo; demo.answer()")
        install(TARGETS demo DESTINATION .)
    """,
    "threads.c": "#include <omp.h>\nint threads(void) { return omp_get_max_threads(); }",
}
MATURIN = {
    "pyproject.toml": backend("maturin", "maturin"),
    "Cargo.toml": """
        [package]
        name = "demo"
        version = "1.0.0"
        edition = "2021"
        [lib]
        crate-type = ["cdylib"]
        [dependencies]
        pyo3 = { version = "0.27", features = ["extension-module"] }
        [build-dependencies]
        cc = "1"
    """,
    "build.rs": 'fn main() { cc::Build::new().file("from_c.c").compile("from_c"); }',
    "from_c.c": "#ifdef __aarch64__\nint from_c(void) { return 42; }\n#endif",
    "src/lib.rs": """
        extern "C" { fn from_c() -> i32; }
        #[pyo3::pymodule]
        mod demo {
            #[pyo3::pyfunction]
            fn answer() -> i32 { unsafe { super::from_c() } }
        }
    """,
}
CYTHON = {
    "pyproject.toml": backend("setuptools.build_meta", "setuptools", "cython; platform_machine == 'aarch64'"),
    "setup.py": "import setuptools, Cython.Build\nsetuptools.setup(ext_modules=Cython.Build.cythonize('demo.pyx'))",
    "demo.pyx": "def answer(): return 42",
}
BACKENDS = {"meson": MESON, "scikit-build-core": SCIKIT_BUILD, "maturin": MATURIN, "cython": CYTHON}


@long
@pytest.mark.parametrize("name", BACKENDS)
def test_each_backend_builds_with_no_word_about_cross_compiling(wheelyard, tmp_path, name):
    files = {"program.c": PROGRAM, "module.c": MODULE, "wheelyard.toml": checking(), **BACKENDS[name]}
    outcome = wheelyard.build(write(tmp_path / "app", files), *ARM, "--verify")
    assert (outcome.warnings, outcome.build["verdict"]) == ([], "reproducible")
    assert outcome.wheel.name.endswith("manylinux_2_28_aarch64.whl")


@long
@pytest.mark.parametrize("python", LINUX_AARCH64.pythons)
def test_each_python_builds_and_runs_its_children(wheelyard, tmp_path, python):
    test = """
        import concurrent.futures, demo, locale, multiprocessing, ssl, sqlite3, zlib
        assert locale.setlocale(locale.LC_ALL, "") == "C.UTF-8"
        with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            assert pool.submit(demo.answer).result() == 42
    """
    project = write(c_project(tmp_path / "app"), {"check.py": f"if __name__ == '__main__':{test}"})
    write(project, {"wheelyard.toml": "test.command = 'python {project}/check.py'"})
    assert wheelyard.build(project, *ARM, "--python", python).warnings == []


STARTERS = r"""
#define _GNU_SOURCE
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
int main(int count, char **words) {
    char *path = words[1], *name = words[2], *argv[] = {name, "two words", NULL}, *empty[] = {NULL};
    pid_t child;
    for (int way = 0; way < 9; way++) {
        if (way == 0) posix_spawn(&child, path, NULL, NULL, argv, empty);
        else if (way == 1) posix_spawnp(&child, name, NULL, NULL, argv, empty);
        else if (fork() == 0) switch (way) {
            case 2: execv(path, argv); _exit(1);
            case 3: execvp(name, argv); _exit(1);
            case 4: execve(path, argv, empty); _exit(1);
            case 5: execvpe(name, argv, empty); _exit(1);
            case 6: execl(path, name, argv[1], NULL); _exit(1);
            case 7: execlp(name, name, argv[1], NULL); _exit(1);
            case 8: execle(path, name, argv[1], NULL, empty); _exit(1);
        }
        wait(NULL);
    }
}
"""


@long
def test_programs_of_either_processor_start_each_other_in_every_way(wheelyard, tmp_path):
    script = r"""
        os.environ["PATH"] += ":/project"
        last = "#include <stdio.h>\nint main(int n, char **words) { return puts(words[n - 1]) < 0; }"
        pathlib.Path("last.c").write_text(last)
        for side, gcc in (("arm", "gcc"), ("x86", "x86_64-conda-linux-gnu-gcc")):
            subprocess.run([gcc, "starters.c", "-o", f"starters-{side}"], check=True)
            subprocess.run([gcc, "last.c", "-o", side], check=True)
        for name, line in (("script", "#! /project/arm -option "), ("nested", "#!/project/script")):
            pathlib.Path(name).write_text(line + "\n")
            os.chmod(name, 0o755)
        for side in ("arm", "x86"):
            for name in ("arm", "x86", "script", "nested"):
                printed = subprocess.check_output([f"./starters-{side}", f"/project/{name}", name], text=True)
                assert printed == "two words\n" * 9, (side, name, printed)
    """
    assert wheelyard.build(write(scripted_project(tmp_path / "app", script), {"starters.c": STARTERS}), *ARM).code == 0


@long
@pytest.mark.parametrize(("gcc", "glibc"), [("14", "2.28"), ("14", "2.17"), ("15", "2.28"), ("15", "2.17")])
def test_two_binaries_share_the_systems_cxx_runtime(wheelyard, tmp_path, gcc, glibc):
    script = """
        def gxx(name, *arguments):
            subprocess.run(["g++", "-std=c++2a", "-fPIC", "-pthread", "-shared", "-o", name, *arguments], check=True)
            files[name] = open(name, "rb").read()
        gxx("libcore.so", "core.cpp")
        gxx("libmodule.so", "module.cpp", "-L.", "-lcore", "-lstdc++fs")
        tag = "py3-none-linux_aarch64"
    """
    test = f"{LOAD}assert load('libmodule.so').count_failures() == 0"
    project = scripted_project(tmp_path / "app", script, recipe=f"gcc = {gcc}\nglibc = '{glibc}'\n{checking(test)}")
    shutil.copytree(ROOT / "tests/support/cxx", project, dirs_exist_ok=True)
    outcome = wheelyard.build(project, *ARM)
    assert outcome.warnings == []
    assert f"manylinux_{glibc.replace('.', '_')}_aarch64" in outcome.wheel.name
    assert f"GCC: (conda-forge gcc {gcc}.".encode() in outcome.member("libcore.so")


@long
def test_a_recipe_s_libraries_are_arm_s_and_its_tools_are_native(wheelyard, tmp_path):
    script = """
        assert open("/usr/bin/bison", "rb").read(20)[18] == 62
        code = "#include <zmq.h>\\nint major(void) { int a, b; zmq_version(&a, &b, &b); return a; }"
        compile("libversion.so", code, "-lzmq")
        pathlib.Path("half.f90").write_text("subroutine half() bind(c)\\nprint *, 21\\nend")
        subprocess.run(["gfortran", "-shared", "-fPIC", "half.f90", "-o", "libhalf.so"], check=True)
        files["libhalf.so"] = open("libhalf.so", "rb").read()
    """
    test = f"{LOAD}assert load('libversion.so').major() == 4; load('libhalf.so').half()"
    recipe = f"packages = ['bison', 'zeromq', 'gfortran']\n{checking(test)}"
    outcome = wheelyard.build(compiling_project(tmp_path / "app", script, recipe=recipe), *ARM)
    assert outcome.warnings == []
    assert all(name in outcome.findings["info libraries-bundled"] for name in ("libzmq", "libgfortran"))


@long
def test_flags_for_the_builder_are_left_out_but_a_test_of_them_fails(wheelyard, tmp_path):
    probe = """
        import subprocess
        open("probe.c", "w").write("int main(void) { return 0; }")
        assert subprocess.run(["gcc", "-mavx2", "probe.c"]).returncode == 1
    """
    flags = "extra_compile_args=['-msse4.2', '-march=native']"
    project = c_project(tmp_path / "app", before=probe, options=flags)
    outcome = wheelyard.build(write(project, {"wheelyard.toml": "cflags = ['-march=x86-64-v3']"}), *ARM)
    assert outcome.warnings == ["warning x86-flags", "warning march-native"]
    assert "-march=x86-64-v3, -msse4.2" in outcome.findings["warning x86-flags"]
    assert "-march=armv8.2-a" in outcome.findings["warning march-native"]


@long
def test_binaries_for_the_builder_are_reported(wheelyard, tmp_path):
    script = """
        x86 = {"compiler": "x86_64-conda-linux-gnu-gcc"}
        compile("prebuilt.so", "void *PyModule_New(); void *PyInit_a() { return PyModule_New(); }", **x86)
        compile("libhelper.so", "int helper;", **x86)
        compile("libsample.so", "int sample;", **x86)
        compile("libfast.so", "int fast;", subprocess.getoutput("gcc -print-file-name=crtfastmath.o"))
        compile("misnamed.cpython-312-x86_64-linux-gnu.so", "int misnamed;")
    """
    project = compiling_project(tmp_path / "app", script, recipe="repair.ignore = ['libsample.so']")
    outcome = wheelyard.build(project, *ARM)
    found = [(each["severity"], each["code"], each["message"].split()[0]) for each in outcome.build["findings"]]
    assert outcome.error["code"] == "wrong-platform"
    assert [each for each in found if each[0] != "info"] == [
        ("error", "wrong-platform", "prebuilt.so"),
        ("warning", "wrong-platform", "libhelper.so"),
        ("error", "wrong-platform", "misnamed.cpython-312-x86_64-linux-gnu.so"),
        ("warning", "fast-math", "libfast.so"),
    ]


@long
@pytest.mark.parametrize(
    ("script", "cause", "advice"),
    [
        ("compile('a.so', ''); import ctypes; ctypes.CDLL('./a.so')", "not-cross-compilable", "own process loads a.so"),
        (
            "compile('a.so', ''); import ctypes, sys; sys.argv[0] = 'setup.py'; ctypes.CDLL('./a.so')",
            "not-cross-compilable",
            "own process loads a.so",
        ),
        (
            "compile('libx.so', '', compiler='x86_64-conda-linux-gnu-gcc'); compile('a.so', '', '-L/project', '-lx')",
            "not-cross-compilable",
            "libx.so is for x86-64",
        ),
        ("compile('a.so', '#include <immintrin.h>')", "missing-header", "#ifdef __x86_64__"),
        ("""compile('a.so', 'void f(void) { __asm__("rdtsc"); }')""", "unsupported-platform", "another processor"),
    ],
)
def test_what_cannot_be_cross_compiled_says_why(wheelyard, tmp_path, script, cause, advice):
    diagnosis = wheelyard.build(compiling_project(tmp_path / "app", script), *ARM).build["diagnosis"]
    assert (diagnosis["cause"], advice in diagnosis["fix"]) == (cause, True)


@long
def test_a_test_requirement_with_no_arm_wheel_is_cross_built_and_a_build_requirement_natively(wheelyard, tmp_path):
    script = "from markupsafe import _speedups"
    recipe = checking(script).replace("[test]", "[test]\nrequires = ['markupsafe==2.1.1']")
    project = scripted_project(tmp_path / "app", script, requires=["markupsafe==2.1.1"], recipe=recipe)
    lock = wheelyard.build(project, *ARM).lock
    assert ["source" in part["requirements"][0] for part in (lock["inputs"], lock["tested"])] == [True, True]


@long
def test_a_script_that_imports_the_module_may_have_its_own_pythonpath_and_folder(wheelyard, tmp_path):
    after = """
        import os, subprocess, sys
        if "bdist_wheel" in sys.argv:
            env = dict(os.environ, PYTHONPATH=os.path.abspath("build/lib.linux-aarch64-cpython-312"))
            assert subprocess.check_output([sys.executable, "stubs.py"], env=env) == b"42\\n"
    """
    project = c_project(tmp_path / "app")
    write(project, {"stubs.py": "import os\nos.chdir('build')\nimport demo\nprint(demo.answer())"})
    write(project, {"setup.py": (project / "setup.py").read_text() + textwrap.dedent(after)})
    assert wheelyard.build(project, *ARM).code == 0
