import pytest

from support.cuda import KERNEL, device_code_in
from support.projects import asserting, c_project, compiling_project, write
from wheelyard.core.targets import PYTHONS, Target
from wheelyard.core.toolchains import GCCS, GLIBCS

pytestmark = pytest.mark.sandbox

CXX = """
#include <string>
long parse() { try { return std::stol("x"); } catch (const std::exception &) { return __GNUC__; } }
"""


def sample(values, in_ci):
    return [pytest.param(value, marks=[] if value in in_ci else pytest.mark.long) for value in values]


@pytest.mark.parametrize("glibc", sample(GLIBCS, {"2.28"}))
@pytest.mark.parametrize("python", sample(PYTHONS, {"2.7"}))
def test_a_c_extension_builds_and_imports(wheelyard, tmp_path, python, glibc):
    check = f"""
        import bz2, ctypes, demo, hashlib, os, pyexpat, sqlite3, ssl, sys, zlib
        assert (demo.answer(), "%d.%d" % sys.version_info[:2]) == (42, "{Target(python).version}")
        assert os.popen("getconf GNU_LIBC_VERSION").read().split() == ["glibc", "{glibc}"]
    """
    project = write(c_project(tmp_path / "app"), {"wheelyard.toml": f"glibc = {glibc}\n"})
    imported = wheelyard.build(project, "--python", python)
    assert imported.findings == {}
    assert "import demo: ok" in imported.log
    assert f"-{Target(python).python_tag}-{Target(python).abi}-" in imported.wheel.name
    assert f"manylinux_{glibc.replace('.', '_')}_x86_64" in imported.wheel.name
    write(tmp_path, {"r.toml": f"glibc = {glibc}\n" + asserting(check)})
    assert wheelyard.build(project, "--python", python, "--recipe", "r.toml").sha256 == imported.sha256


@pytest.mark.parametrize("glibc", sample(GLIBCS, {"2.28"}))
@pytest.mark.parametrize("gcc", sample(GCCS, {"13"}))
def test_each_compiler_builds_cxx_that_runs_on_the_chosen_glibc(wheelyard, tmp_path, gcc, glibc):
    project = c_project(tmp_path / "app", suffix="cpp", extra_c=CXX, answer="parse()")
    recipe = f"gcc = {gcc}\nglibc = '{glibc}'\n" + asserting(f"import demo; assert demo.answer() == {gcc}")
    outcome = wheelyard.build(write(project, {"wheelyard.toml": recipe}))
    assert outcome.findings == {}
    assert f"manylinux_{glibc.replace('.', '_')}" in outcome.wheel.name


@pytest.mark.long
def test_an_old_compilers_fast_math_is_reported(wheelyard, tmp_path):
    project = c_project(tmp_path / "app", options="extra_link_args=['-ffast-math']")
    assert wheelyard.build(write(project, {"wheelyard.toml": "gcc = 9"})).warnings == ["warning fast-math"]


@pytest.mark.long
def test_packages_give_tools_headers_and_libraries_to_bundle(wheelyard, tmp_path):
    before = "import subprocess; assert subprocess.check_output(['cmake', '--version']).startswith(b'cmake version 3.')"
    code = {"extra_c": "#include <yaml.h>", "answer": "yaml_get_version_string()[0]", "options": "libraries=['yaml']"}
    project = write(
        c_project(tmp_path / "app", before=before, **code), {"wheelyard.toml": "packages = ['yaml', 'cmake<4']"}
    )
    outcome = wheelyard.build(project)
    assert outcome.warnings == []
    assert "libyaml" in outcome.findings["info libraries-bundled"]
    assert any(name.startswith("demo-1.0.dist-info/licenses/bundled/yaml/") for name in outcome.members)
    missing = wheelyard.build(write(project, {"wheelyard.toml": "packages = 'libyaml-devel'"}))
    assert missing.code == 2
    assert missing.error["code"] == "unsolvable-packages"


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_cuda_13_with_cudnn(wheelyard, tmp_path):
    code = "#include <cudnn.h>\n" + KERNEL + 'extern "C" long version() { return cudnnGetVersion(); }'
    script = f"""
        compile("libdemo.so", {code!r}, "-lcudnn", compiler="nvcc")
        files["demo.py"] = "import ctypes; assert ctypes.CDLL(__file__[:-7] + 'libdemo.so').version() > 90000"
    """
    recipe = "[gpu]\ncuda = 13\narchitectures = [100, 120]\npackages = 'cudnn'"
    outcome = wheelyard.build(compiling_project(tmp_path / "app", script, recipe=recipe), "--gpu")
    assert (outcome.build["variant"], outcome.build["wheels"][0]["needs"]) == ("cu130", ["libcudnn.so.9"])
    assert device_code_in(outcome.wheel, tmp_path) == {"sm_100.cubin", "sm_120.cubin"}
    assert "driver 580" in outcome.findings["info gpu-architectures"]


@pytest.mark.long
def test_a_library_that_cannot_be_bundled_is_explained(wheelyard, tmp_path):
    script = """
        compile("libgone.so.3", "int unused;", "-Wl,-soname,libgone.so.3")
        del files["libgone.so.3"]
        compile("libdemo.so", "", "-Wl,--no-as-needed", "libgone.so.3")
    """
    project = compiling_project(tmp_path / "a", script)
    assert 'repair.exclude = ["libgone.so.3"]' in wheelyard.build(project).error["hint"]
    mended = wheelyard.build(write(project, {"wheelyard.toml": "env.LD_LIBRARY_PATH = '{project}'"}))
    assert "libgone-" in mended.findings["info libraries-bundled"]
