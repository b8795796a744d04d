"""In the order of docs/pitfalls.md."""

import pytest

from support.elf import dynamic_tags
from support.projects import C_MODULE, asserting, c_project, compiling_project, make_sdist, scripted_project, write

pytestmark = pytest.mark.sandbox

MODULE = "demo.cpython-312-x86_64-linux-gnu.so"
# As markupsafe and others do it.
FALL_BACK = """
    from setuptools import Extension, setup
    try:
        setup(name="demo", version="1.0", py_modules=["demo"], ext_modules=[Extension("fast", ["fast.c"])])
    except SystemExit:
        setup(name="demo", version="1.0", py_modules=["demo"])
"""
BESIDE_A_GOOD_ONE = """
    from setuptools import Extension, setup
    extensions = [Extension("good", ["good.c"]), Extension("fast", ["fast.c"], optional=True)]
    setup(name="demo", version="1.0", ext_modules=extensions)
"""


def test_a_pure_wheel_is_tested_and_published_without_a_repair(wheelyard, tmp_path):
    setup = "import setuptools; setuptools.setup(name='demo', version='1.0', py_modules=['demo'])"
    outcome = wheelyard.build(write(tmp_path / "app", {"setup.py": setup, "demo.py": ""}))
    assert [name for name, status in outcome.steps.items() if status != "succeeded"] == ["repair", "verify"]
    assert outcome.findings == {}


@pytest.mark.parametrize("setup", [FALL_BACK, BESIDE_A_GOOD_ONE], ids=["falls back to pure", "beside a good one"])
def test_an_optional_extension_that_failed_is_named(wheelyard, tmp_path, setup):
    sources = {
        f"{name}.c": C_MODULE.format(name=name, answer=1, extra=extra)
        for name, extra in [("good", ""), ("fast", "#error no")]
    }
    outcome = wheelyard.build(write(tmp_path / "app", {"setup.py": setup, "demo.py": "", **sources}))
    assert outcome.code == 1
    assert outcome.error["code"] == "compiled-part-missing"
    assert outcome.error["message"].startswith("fast.c failed to compile")


def test_an_optional_extension_whose_second_file_failed_is_named(wheelyard, tmp_path):
    sources = {f"{name}.c": C_MODULE.format(name=name, answer=1, extra="") for name in ("good", "fast")}
    setup = BESIDE_A_GOOD_ONE.replace('"fast.c"', '"fast.c", "a.c"')
    outcome = wheelyard.build(write(tmp_path / "app", {"setup.py": setup, "a.c": "#error no", **sources}))
    assert outcome.error["message"].startswith("fast failed to compile")


def test_a_platform_tag_with_nothing_compiled_is_refused(wheelyard, tmp_path):
    outcome = wheelyard.build(scripted_project(tmp_path / "app", "tag = 'cp312-cp312-linux_x86_64'"))
    assert outcome.error["code"] == "compiled-part-missing"


@pytest.mark.parametrize(
    ("tag", "folder", "retagged"),
    [("any", "", True), ("linux_x86_64", "demo-1.0.data/purelib/", False), ("linux_x86_64", "", False)],
)
def test_a_ctypes_library_gets_a_manylinux_tag_for_every_python(wheelyard, tmp_path, tag, folder, retagged):
    script = f"""
        compile("{folder}libdemo.so", "int answer(void) {{ return 42; }}")
        files["demo.py"] = "import ctypes; assert ctypes.CDLL(__file__[:-7] + 'libdemo.so').answer() == 42"
        tag = "py3-none-{tag}"
    """
    outcome = wheelyard.build(compiling_project(tmp_path / "app", script))
    assert "-py3-none-manylinux" in outcome.wheel.name
    assert b"Root-Is-Purelib: false" in outcome.member("demo-1.0.dist-info/WHEEL")
    assert list(outcome.findings) == ["info retagged"] * retagged + ["info files-moved"] * bool(folder)


def abi3_project(folder, **code):
    project = c_project(folder, options="py_limited_api=True", **code)
    return write(project, {"setup.cfg": "[bdist_wheel]\npy_limited_api = cp39"})


@pytest.mark.long
def test_abi3_wheels_of_two_pythons_share_a_name_and_both_survive(wheelyard, tmp_path):
    project = abi3_project(tmp_path / "app", answer="PY_MINOR_VERSION")
    outcome = wheelyard.build(make_sdist(project, tmp_path), "--python", "3.11,3.12", "--no-cache")
    first, second = (build["wheels"][0] for build in outcome.builds)
    assert first["filename"] == second["filename"]
    assert "-cp39-abi3-" in first["filename"]
    assert (first["url"] != second["url"], [build["findings"] for build in outcome.builds]) == (True, [[], []])


def test_a_false_abi3_claim_names_the_symbols(wheelyard, tmp_path):
    answer = "PyErr_GetRaisedException() ? 0 : PyFrame_GetLasti(PyEval_GetFrame())"
    outcome = wheelyard.build(abi3_project(tmp_path / "app", answer=answer))
    assert outcome.error["code"] == "false-abi3"
    assert "uses PyFrame_GetLasti, PyErr_GetRaisedException (3.12)." in outcome.error["message"]


def test_a_chain_of_links_that_became_copies_is_reported(wheelyard, tmp_path):
    script = """
        compile("libdemo.so.1.2", "int answer;", "-Wl,-soname,libdemo.so.1")
        files["libdemo.so"] = files["libdemo.so.1"] = files["libdemo.so.1.2"]
        assert os.readlink("link") == "backend.py"
    """
    project = compiling_project(tmp_path / "app", script)
    (project / "link").symlink_to("backend.py")
    outcome = wheelyard.build(project)
    assert outcome.warnings == ["warning duplicate-libraries"]
    assert "libdemo.so, libdemo.so.1, libdemo.so.1.2 are" in outcome.findings["warning duplicate-libraries"]


@pytest.mark.parametrize("python", [pytest.param("2.7", marks=pytest.mark.long), "3.12"])
@pytest.mark.long
def test_the_source_tree_cannot_stand_in_for_the_wheel(wheelyard, tmp_path, python):
    files = {
        "pkg/__init__.py": "",
        "pkg/sub/__init__.py": "",
        "tests/__init__.py": "",
        "tests/test_sub.py": "import pkg.sub\nassert 'site-packages' in pkg.sub.__file__",
        "wheelyard.toml": "test.command = 'cd {project} && python -m tests.test_sub'",
    }
    setup = "import setuptools; setuptools.setup(name='demo', version='1.0', packages={})"
    forgetful = wheelyard.build(
        write(tmp_path / "app", files | {"setup.py": setup.format(["pkg"])}), "--python", python
    )
    assert forgetful.error["code"] == "test-failed"
    assert "No module named" in forgetful.log
    empty = write(tmp_path / "app", {"setup.py": setup.format([]).replace("demo", "pkg")})
    assert "No module named" in wheelyard.build(empty, "--python", python).log
    sound = write(tmp_path / "app", {"setup.py": setup.format(["pkg", "pkg.sub"])})
    assert wheelyard.build(sound, "--python", python).findings == {}


@pytest.mark.long
def test_march_native_is_turned_off_and_reported(wheelyard, tmp_path):
    extra = "#ifdef __SSE4_2__\n#error built for this processor\n#endif"
    native = wheelyard.build(c_project(tmp_path / "a", extra_c=extra, options="extra_compile_args=['-march=native']"))
    assert native.warnings == ["warning march-native"]
    chosen = wheelyard.build(c_project(tmp_path / "b", options="extra_compile_args=['-mavx2']"))
    assert chosen.warnings == []
    assert "-mavx2" in chosen.findings["info cpu-features"]


def test_an_executable_stack_is_refused_and_the_named_flag_mends_it(wheelyard, tmp_path):
    script = """
        pathlib.Path("raw.S").write_text(".text\\n.globl raw\\nraw: ret\\n")
        compile("libraw.so", "", "raw.S", "-Wl,-soname,libraw.so")
        del files["libraw.so"]
        compile("libdemo.so", "void raw(void); void run(void) { raw(); }", "-L.", "-lraw", "-Wl,-rpath,/project")
    """
    project = compiling_project(tmp_path / "app", script)
    refused = wheelyard.build(project)
    assert refused.error["code"] == "executable-stack"
    assert refused.error["message"][:17] == "demo.libs/libraw-"
    flag = refused.error["message"].rpartition("as in ")[2].rstrip(".")
    assert wheelyard.build(write(project, {"wheelyard.toml": flag})).warnings == []


def test_no_run_path_into_the_image_or_the_build_is_left(wheelyard, tmp_path):
    project = c_project(tmp_path / "app", options="runtime_library_dirs=['/project/build', '/opt/own']")
    outcome = wheelyard.build(write(project, {"wheelyard.toml": asserting("import demo")}))
    module = outcome.member(MODULE)
    assert not {"DT_RPATH", "DT_RUNPATH"} & dynamic_tags(module).keys()
    assert b"/opt/wheelyard/compiler/lib\0" not in module
    assert "licenses/bundled" not in outcome.member("demo-1.0.dist-info/RECORD").decode()
    assert list(outcome.findings) == ["info run-path-removed"]
    assert f": {MODULE} (/project/build), {MODULE} (/opt/own). " in outcome.findings["info run-path-removed"]


@pytest.mark.parametrize("flags", [[], ["-Wl,-rpath,/project"]], ids=["no run path", "the build folder"])
def test_a_library_that_is_in_the_wheel_is_found_there_and_not_copied_again(wheelyard, tmp_path, flags):
    script = f"""
        compile("libs/libcore.so", "int core(void) {{ return 42; }}", "-Wl,-soname,libcore.so")
        compile("libdemo.so", "int core(void); int answer(void) {{ return core(); }}", "-L.", "-lcore", *{flags})
        files["demo.py"] = "import ctypes; assert ctypes.CDLL(__file__[:-7] + 'libdemo.so').answer() == 42"
    """
    outcome = wheelyard.build(compiling_project(tmp_path / "app", script))
    assert list(outcome.findings) == ["info run-path-removed"] * len(flags) + ["info run-path-added"]
    assert [name for name in outcome.members if "libcore" in name] == ["libs/libcore.so"]
