"""Wheels for Windows: cross-compiled with MinGW, and tried by Windows's own Python under Wine."""

import sys
import textwrap

import pytest

from support.commands import ROOT, run
from support.projects import C_MODULE, asserting, c_project, compiling_project, write
from support.real import CHECKS
from wheelyard.core.platforms import WINDOWS_AMD64

pytestmark = pytest.mark.sandbox
long = pytest.mark.long

WINDOWS = ("--platform", "win_amd64")
ON_WINDOWS = "import sys; assert sys.platform == 'win32' and 'MSC' in sys.version\n"


def checking(code):
    return asserting(ON_WINDOWS + textwrap.dedent(code))


@pytest.mark.parametrize("sandbox", ["quickest", pytest.param("docker", marks=[long, pytest.mark.docker])])
def test_from_a_request_to_pip_download(stack, tmp_path, sandbox, quickest_sandbox):
    release = "markupsafe==3.0.4"
    stack.start(sandbox=quickest_sandbox if sandbox == "quickest" else sandbox)
    stack.add_project(f"pypi:{release}", recipe=checking(CHECKS[release]))

    build = stack.ended(stack.queue(platform="win_amd64", verify=True))

    [wheel] = build["wheels"]
    assert wheel["filename"] == "markupsafe-3.0.4-cp312-cp312-win_amd64.whl"
    assert build["verdict"] == "reproducible"
    assert build["findings"] == []
    options = ["--platform", "win_amd64", "--only-binary", ":all:", "--python-version", "3.12"]
    run(
        sys.executable,
        "-m",
        "pip",
        "download",
        *options,
        "-i",
        build["index_url"],
        "-d",
        tmp_path / "got",
        "markupsafe",
    )
    assert [path.name for path in (tmp_path / "got").iterdir()] == [wheel["filename"]]
    fit = stack.post("/wheels/fit", distribution="markupsafe", python="3.12", system="Windows")
    assert fit["wheel"]["sha256"] == wheel["sha256"]


@long
@pytest.mark.parametrize("name", ["markupsafe", "msgpack", "kiwisolver"])
def test_a_real_project_passes_its_own_tests_and_is_reproducible(wheelyard, tmp_path, name):
    release = next(each for each in CHECKS if each.startswith(name))
    suite = {"markupsafe": "tests", "msgpack": "test", "kiwisolver": "py/tests"}[name]
    command = f"python - <<'END'\n{ON_WINDOWS}{CHECKS[release]}\nEND\npytest -q {suite}"
    write(tmp_path, {"r.toml": f"[test]\nrequires = 'pytest'\nsources = '{suite}'\ncommand = '''{command}'''"})

    outcome = wheelyard.build(f"pypi:{release}", *WINDOWS, "--recipe", "r.toml", "--verify")

    # MinGW's static C++ runtime has debug information.
    assert outcome.warnings == (["warning larger-than-published"] if name == "kiwisolver" else [])
    assert outcome.build["verdict"] == "reproducible"
    assert outcome.wheel.name.endswith("-cp312-cp312-win_amd64.whl")
    assert " passed" in outcome.log


@long
def test_the_cmake_example_is_reproducible_and_rebuilds_from_its_lock(wheelyard):
    outcome = wheelyard.build(ROOT / "examples/saxpy", *WINDOWS, "--verify")
    assert (outcome.warnings, outcome.build["verdict"]) == ([], "reproducible")
    assert "saxpy/_native.cp312-win_amd64.pyd" in outcome.members
    assert any(name.endswith("licenses/bundled/LIBRARIES.txt") for name in outcome.members)
    assert wheelyard.run("rebuild", f"{outcome.wheel}.lock.json", "--out", "again").code == 0


@long
@pytest.mark.parametrize("python", WINDOWS_AMD64.pythons)
def test_each_python_gets_its_own_module(wheelyard, tmp_path, python):
    project = c_project(tmp_path / "app", answer="PY_MINOR_VERSION * 100 + SIZEOF_VOID_P * 10 + sizeof(long)")
    write(project, {"wheelyard.toml": checking("import demo; assert demo.answer() == sys.version_info[1] * 100 + 84")})
    outcome = wheelyard.build(project, *WINDOWS, "--python", python)
    assert outcome.findings == {}
    assert f"demo.cp{python.replace('.', '')}-win_amd64.pyd" in outcome.members


@long
def test_scikit_build_core_with_cxx_exceptions_threads_and_openmp(wheelyard, tmp_path):
    extra = """
        #include <stdexcept>
        #include <thread>
        static long work() {
            long sum = 0;
            std::thread([&] { try { throw std::runtime_error("x"); } catch (std::exception &) { sum = 32; } }).join();
            #pragma omp parallel for reduction(+: sum)
            for (int n = 0; n < 5; n++) sum += n;
            return sum;
        }
    """
    files = {
        "module.cpp": C_MODULE.format(name="demo", answer="work()", extra=extra),
        "CMakeLists.txt": """
            cmake_minimum_required(VERSION 3.20...4.2)
            project(demo CXX)
            find_package(Python COMPONENTS Interpreter Development.Module REQUIRED)
            find_package(OpenMP REQUIRED)
            python_add_library(demo MODULE module.cpp WITH_SOABI)
            target_link_libraries(demo PRIVATE OpenMP::OpenMP_CXX)
            install(TARGETS demo DESTINATION .)
        """,
        "pyproject.toml": """
            build-system = { requires = ["scikit-build-core"], build-backend = "scikit_build_core.build" }
            project = { name = "demo", version = "1" }
        """,
        "wheelyard.toml": checking("import demo; assert demo.answer() == 42"),
    }
    outcome = wheelyard.build(write(tmp_path / "app", files), *WINDOWS, "--verify")
    assert (outcome.findings, outcome.build["verdict"]) == ({}, "reproducible")
    libraries = outcome.member("demo-1.dist-info/licenses/bundled/LIBRARIES.txt").decode()
    assert all(name in libraries for name in ("libstdc++.a", "libwinpthread.a", "libgomp.a"))


@long
def test_a_command_with_an_override_gets_its_dlls_bundled(wheelyard, tmp_path):
    extra = "#include <Windows.h>\n#include <yaml.h>\nint helper(void);"
    answer = "helper() + (yaml_get_version_string()[0] == '0') + (GetCurrentProcessId() > 0)"
    project = c_project(tmp_path / "app", extra_c=extra, answer=answer, options="libraries=['helper', 'yaml']")
    recipe = """
        command = "exit 1"
        [[overrides]]
        platform = "win_amd64"
        windows-packages = "yaml"
        ldflags = "-Lparts"
        command = "mkdir parts && gcc -shared helper.c -o parts/helper.dll && pip wheel --no-build-isolation ."
    """
    test = checking("import demo; assert demo.answer() == 42")
    write(project, {"helper.c": "int helper(void) { return 40; }", "wheelyard.toml": textwrap.dedent(recipe) + test})

    outcome = wheelyard.build(project, *WINDOWS, "--verify")

    assert outcome.warnings == []
    assert outcome.build["verdict"] == "reproducible"
    assert all(name in outcome.findings["info libraries-bundled"] for name in ("helper-", "yaml-"))
    assert b"yaml.dll: yaml" in outcome.member("demo-1.0.dist-info/licenses/bundled/LIBRARIES.txt")


@long
def test_an_abi3_wheel_built_for_one_python_loads_on_another(wheelyard, tmp_path):
    options = 'py_limited_api=True, define_macros=[("Py_LIMITED_API", "0x030a0000")]'
    project = write(
        c_project(tmp_path / "app", options=options), {"setup.cfg": "[bdist_wheel]\npy_limited_api = cp310"}
    )
    outcome = wheelyard.build(project, *WINDOWS, "--python", "3.12,3.11")
    assert [(build["status"], build["reused"]) for build in outcome.builds] == [
        ("succeeded", False),
        ("succeeded", True),
    ]
    assert outcome.log.count("import demo: ok") == 2


@long
def test_a_requirement_gives_its_headers_for_windows(wheelyard, tmp_path):
    extra, options = "#include <numpy/npy_common.h>", "include_dirs=[numpy.get_include()]"
    project = c_project(
        tmp_path / "app", extra_c=extra, answer="NPY_SIZEOF_LONG", options=options, before="import numpy"
    )
    test = checking("import demo, numpy; assert demo.answer() == numpy.dtype('l').itemsize == abs(numpy.csingle(4j))")
    write(project, {"wheelyard.toml": f"requires = 'numpy'\n{test}requires = 'numpy'"})
    assert wheelyard.build(project, *WINDOWS).warnings == []


@pytest.mark.long
def test_inspection_refuses_what_windows_could_not_load(wheelyard, tmp_path):
    script = """
        compile("linux.so", "int one;", compiler="/usr/bin/gcc")
        pathlib.Path("old.def").write_text("LIBRARY python39.dll\\nEXPORTS\\nPy_Old")
        subprocess.run(["dlltool", "-d", "old.def", "-l", "old.a"], check=True)
        compile("old.dll", "void Py_Old(void); void use(void) { Py_Old(); }", "old.a")
        compile("other.dll", "int two;")
        at = files["other.dll"].index(b"PE\\0\\0") + 4
        files["other.dll"] = files["other.dll"][:at] + b"\\x64\\xaa" + files["other.dll"][at + 2:]
    """
    outcome = wheelyard.build(compiling_project(tmp_path / "app", script), *WINDOWS)
    assert outcome.code == 1
    assert "linux.so is for Linux" in outcome.findings["error wrong-platform"]
    assert "other.dll is for Windows on Arm" in outcome.findings["error wrong-platform"]
    assert "old.dll imports python39.dll" in outcome.findings["error wrong-python"]


_TWO_HELPERS = """
    compile("helper.dll", "int old(void) { return 1; }")
    stale = files["helper.dll"]
    compile("helper.dll", "int fresh(void) { return 2; }")
    compile("needy.dll", "int fresh(void); int use(void) { return fresh(); }", "helper.dll")
"""


def test_a_function_that_the_wheels_own_dll_lacks_is_found(wheelyard, tmp_path):
    script = _TWO_HELPERS + """    files |= {"helper.dll": stale, "aux.py": "", "A.txt": "", "a.txt": ""}"""
    findings = wheelyard.build(compiling_project(tmp_path / "app", script), *WINDOWS).findings
    assert "needy.dll imports fresh of helper.dll" in findings["error unresolved-import"]
    assert all(name in findings["error unfit-file-name"] for name in ("aux.py", "A.txt", "a.txt"))


@long
def test_of_two_dlls_with_one_name_the_one_that_fits_is_bundled(wheelyard, tmp_path):
    script = """
    os.mkdir("new")
    os.rename("helper.dll", "new/helper.dll")
    pathlib.Path("helper.dll").write_bytes(stale)
    files = {"demo/__init__.py": "", "demo/needy.dll": files["needy.dll"]}
    """
    outcome = wheelyard.build(compiling_project(tmp_path / "app", _TWO_HELPERS + script), *WINDOWS)
    assert outcome.warnings == []
    assert b"fresh" in outcome.member(next(name for name in outcome.members if "helper-" in name))


@long
@pytest.mark.parametrize(("code", "warnings"), [("os.add_dll_directory", []), ("", ["warning duplicate-libraries"])])
def test_a_dll_in_another_folder_is_copied_only_if_nothing_leads_to_it(wheelyard, tmp_path, code, warnings):
    script = f"""    files |= {{"lib/helper.dll": files.pop("helper.dll"), "demo.py": "import os; {code}"}}"""
    outcome = wheelyard.build(compiling_project(tmp_path / "app", _TWO_HELPERS + script), *WINDOWS)
    assert (outcome.warnings, sum("helper" in name for name in outcome.members)) == (warnings, 1 + len(warnings))


def test_a_backend_that_cannot_cross_compile_is_refused_before_it_runs(wheelyard, tmp_path):
    project = write(tmp_path / "app", {"pyproject.toml": 'build-system = { requires = [], build-backend = "mesonpy" }'})
    outcome = wheelyard.build(project, *WINDOWS)
    assert outcome.error["code"] == "not-for-windows"
    assert outcome.steps["preflight"] == "failed"


@long
def test_cibuildwheels_options_for_windows_are_followed(wheelyard, tmp_path):
    options = r"""
        [tool.cibuildwheel.windows]
        test-command = 'python {project}\checks\one.py'
        repair-wheel-command = 'delvewheel repair --no-dll "a.dll;b.dll" -w {dest_dir} {wheel}'
    """
    files = {"pyproject.toml": options, "checks/one.py": "import demo; print('answer', demo.answer())"}
    outcome = wheelyard.build(write(c_project(tmp_path / "app"), files), *WINDOWS)
    assert (outcome.warnings, "answer 42" in outcome.log) == ([], True)
    assert outcome.lock["inputs"]["recipe"]["repair"]["exclude"] == ["a.dll", "b.dll"]


def test_a_dll_that_is_nowhere_is_named(wheelyard, tmp_path):
    script = """
        compile("gone.dll", "int gone(void) { return 1; }")
        compile("needy.dll", "int gone(void); int use(void) { return gone(); }", "gone.dll")
        del files["gone.dll"]
        os.remove("gone.dll")
    """
    outcome = wheelyard.build(compiling_project(tmp_path / "app", script), *WINDOWS)
    assert outcome.error["code"] == "repair-failed"
    assert "it needs gone.dll" in outcome.error["message"]


@long
def test_a_module_that_crashes_fails_its_test(wheelyard, tmp_path):
    crash = '__attribute__((constructor)) static void crash(void) { *(volatile char *)getenv("UNSET") = 1; }'
    outcome = wheelyard.build(c_project(tmp_path / "app", extra_c=crash), *WINDOWS)
    assert outcome.code == 1
    assert outcome.steps["test"] == "failed"
    assert "import demo: FAILED" in outcome.log


@pytest.mark.parametrize(
    ("header", "advice", "recipe"),
    [("yaml.h", "package yaml", 'windows-packages = ["yaml"]\n'), ("sys/socket.h", "#ifndef _WIN32", None)],
)
def test_a_missing_header_gets_a_fix_for_windows(wheelyard, tmp_path, header, advice, recipe):
    project = write(c_project(tmp_path / "app", extra_c=f"#include <{header}>"), {"wheelyard.toml": "auto-fix = false"})
    diagnosis = wheelyard.build(project, *WINDOWS).build["diagnosis"]
    assert diagnosis["subject"] == header
    assert advice in diagnosis["fix"]
    assert diagnosis["recipe"] == recipe


@long
def test_a_clock_in_a_dll_is_caught_and_named(wheelyard, tmp_path):
    script = """compile("built.dll", 'const char when[] = "%s";' % time.strftime("%Y-%m-%d %H:%M:%S"))"""
    [difference] = wheelyard.build(compiling_project(tmp_path / "app", script), *WINDOWS, "--verify").build[
        "differences"
    ]
    assert (difference["path"], difference["cause"]) == ("built.dll", "clock")
    assert difference["place"].startswith("section .rdata")
