import json
import textwrap
import zipfile

import pytest

from support.elf import dynamic_tags
from support.projects import c_project, commit, make_sdist, scripted_project, write
from wheelyard.core.files import sha256_of

pytestmark = pytest.mark.sandbox


def test_cxx_and_openmp_give_a_portable_wheel_with_their_licences(wheelyard, tmp_path):
    code = """
        #include <omp.h>
        #include <string>
        long f() { try { return std::stol("x"); } catch (...) { return omp_get_max_threads(); } }
    """
    project = c_project(
        tmp_path / "app", suffix="cpp", extra_c=code, answer="f()", options="extra_link_args=['-fopenmp']"
    )
    write(project, {"wheelyard.toml": "test.command = \"python -c 'import demo; assert demo.answer() > 0'\""})
    outcome = wheelyard.build(project)
    with zipfile.ZipFile(outcome.wheel) as archive:
        names = archive.namelist()
    module = outcome.member("demo.cpython-312-x86_64-linux-gnu.so")
    assert b"libstdc++.so.6" in module
    assert dynamic_tags(module)["DT_RPATH"].rpath == "$ORIGIN/demo.libs"
    assert any(name.startswith("demo.libs/libgomp-") for name in names)
    assert b"GNU GENERAL PUBLIC" in outcome.member("demo-1.0.dist-info/licenses/bundled/libgomp/COPYING3")


@pytest.mark.long  # CI has this on the scripted sandbox
def test_a_pure_wheel_skips_the_repair_and_the_same_lock_is_reused(wheelyard, tmp_path):
    project = scripted_project(tmp_path / "app", "files['stamp.txt'] = os.urandom(8).hex()")
    first = wheelyard.build(project)
    assert [name for name, status in first.steps.items() if status != "succeeded"] == ["repair", "verify"]
    assert first.wheel.name == f"demo-1.0-315619200_{first.lock['digest'][:8]}-py3-none-any.whl"
    again = wheelyard.build(project)
    assert (again.build["reused"], again.sha256, again.steps["build"]) == (True, first.sha256, "skipped")
    fresh = wheelyard.build(project, "--no-cache")
    assert (fresh.build["reused"], fresh.sha256 != first.sha256) == (False, True)
    edited = wheelyard.build(write(project, {"new.txt": ""}))
    assert (edited.build["reused"], edited.wheel.name != first.wheel.name) == (False, True)


@pytest.mark.long
def test_an_sdist_from_a_file_and_from_the_index_give_one_wheel(wheelyard, tmp_path, server):
    sdist = make_sdist(scripted_project(tmp_path / "app"), server.folder / "simple/demo")
    from_file = wheelyard.build(sdist)
    from_index = wheelyard.build("pypi:Demo==1.0.0", "--no-cache", python_index=server.index)
    assert from_file.wheel.name == "demo-1.0-py3-none-any.whl"
    assert from_file.sha256 == from_index.sha256
    assert "Available sdists: 1.0" in wheelyard.build("pypi:demo==2", python_index=server.index).error["message"]


def test_requirements_are_pinned_and_run_only_in_the_sandbox(wheelyard, tmp_path, server):
    trace = tmp_path / "ran-on-the-host"
    spy = f"import contextlib\nwith contextlib.suppress(OSError): open({str(trace)!r}, 'w')\n"
    declared = server.add_wheel("declared", "1.0", code=spy)
    server.add_wheel("asked", "2.0", depends=["unbuilt"])
    unbuilt = scripted_project(tmp_path / "unbuilt", f"{spy}import declared", name="unbuilt", requires=["declared"])
    make_sdist(unbuilt, server.folder / "simple/unbuilt", "unbuilt")
    from_git = scripted_project(tmp_path / "from_git", name="from_git", version="3.0")
    commit(from_git)
    project = scripted_project(
        tmp_path / "app",
        f"{spy}import declared, asked, unbuilt, from_git",
        requires=["declared", f"from_git @ git+{from_git.as_uri()}@main"],
        asks=["asked"],
    )
    outcome = wheelyard.build(project, python_index=server.index)
    pins = {pin["name"]: pin for pin in outcome.lock["inputs"]["requirements"]}
    assert {name: pin["version"] for name, pin in pins.items()} == {
        "asked": "2.0",
        "declared": "1.0",
        "from-git": "3.0",
        "unbuilt": "1.0",
    }
    assert pins["declared"]["sha256"] == sha256_of(declared)
    assert pins["unbuilt"]["built_with"] == [pins["declared"]]
    assert not trace.exists()


def test_the_recipe_reaches_the_backend(wheelyard, tmp_path):
    script = "files['seen.json'] = json.dumps([config_settings, os.environ['MODE'], os.getcwd(), os.listdir('..')])"
    scripted_project(tmp_path / "app/python", script)
    write(
        tmp_path,
        {
            "app/wheelyard.toml": "env.MODE = 'own'",
            "given.toml": "package-dir = 'python'\nenv.MODE = 'a $b'\nconfig-settings.x = 'y'",
        },
    )
    seen = json.loads(wheelyard.build(tmp_path / "app", "--recipe", "given.toml").member("seen.json"))
    assert [*seen[:3], sorted(seen[3])] == [{"x": "y"}, "a $b", "/project/python", ["python", "wheelyard.toml"]]


def test_a_compile_error_fails_the_build(wheelyard, tmp_path):
    outcome = wheelyard.build(c_project(tmp_path / "app", extra_c="#include <nowhere.h>"))
    assert outcome.code == 1
    assert outcome.build["status"] == "failed"
    assert outcome.build["wheels"] == []
    assert outcome.steps["build"] == "failed"
    assert outcome.steps["publish"] == "skipped"
    assert "nowhere.h: No such file" in outcome.log


@pytest.mark.long
def test_the_test_has_the_wheels_dependencies_but_not_the_builders(wheelyard, tmp_path, server):
    server.add_wheel("helper", "1.0")
    script = "files['demo.py'] = 'import helper'"
    forgetful = wheelyard.build(
        scripted_project(tmp_path / "a", script, requires=["helper"]), python_index=server.index
    )
    assert forgetful.code == 1
    assert forgetful.error["code"] == "test-failed"
    assert "No module named 'helper'" in forgetful.log
    assert not (tmp_path / "wheelhouse").exists()
    sound = wheelyard.build(scripted_project(tmp_path / "b", script, depends=["helper"]), python_index=server.index)
    assert [pin["name"] for pin in sound.lock["tested"]["requirements"]] == ["helper"]


@pytest.mark.long
def test_a_mended_test_runs_without_building_again(wheelyard, tmp_path):
    project = scripted_project(tmp_path / "app")
    write(
        tmp_path,
        {f"{word}.toml": f"[test]\ncommand = 'echo all is well'\nexpect = 'is {word}'" for word in ("wrong", "well")},
    )
    assert "never printed 'is wrong'" in wheelyard.build(project, "--recipe", "wrong.toml").error["message"]
    mended = wheelyard.build(project, "--recipe", "well.toml")
    assert mended.code == 0
    assert mended.steps["build"] == "skipped"
    assert mended.steps["test"] == "succeeded"


def test_the_bare_image_has_what_manylinux_allows_and_no_more(wheelyard, tmp_path):
    check = """
        import ctypes, os, shutil, subprocess, sys
        assert os.confstr("CS_GNU_LIBC_VERSION") == "glibc 2.28"
        assert not any(map(shutil.which, ["gcc", "cc", "ld", "make", "cmake"])) and not os.path.exists("/project")
        for name in ["libstdc++.so.6", "libz.so.1", "libGL.so.1", "libX11.so.6", "libglib-2.0.so.0", "libSM.so.6"]:
            ctypes.CDLL(name)
        assert os.path.exists(sys.base_prefix + "/lib/libsqlite3.so.0")
        try:
            ctypes.CDLL(os.path.join(os.path.dirname(__file__), "forgetful.bin"))
        except OSError as error:
            assert "libsqlite3.so.0" in str(error)
        else:
            sys.exit("Python's own library hid a missing one")
    """
    # The library travels as text, so that the repair cannot mend it.
    script = f"""
        link = ["-Wl,--no-as-needed", sys.base_prefix + "/lib/libsqlite3.so.0"]
        subprocess.run(["gcc", "-shared", "-xc", "/dev/null", "-xnone", "-o", "a.so", *link], check=True)
        subprocess.run(["patchelf", "--remove-rpath", "a.so"], check=True)
        unpack = "open(__file__.replace('demo.py', 'forgetful.bin'), 'wb', 0).write(%r)" % open("a.so", "rb").read()
        files["demo.py"] = unpack + {textwrap.dedent(check)!r}
    """
    outcome = wheelyard.build(scripted_project(tmp_path / "app", script))
    assert outcome.code == 0, outcome.log
    assert "import demo: ok" in outcome.log, outcome.log


def test_the_wheel_under_test_meets_every_need_for_its_name(wheelyard, tmp_path, server):
    server.add_wheel("plugin", "1.0", depends=["demo>=2"])
    script = r"files['sample.elf'] = open(sys.executable, 'rb').read(100)"
    recipe = "[test]\nrequires = ['demo[more]']\ncommand = 'python -c \"import plugin\"'"
    project = scripted_project(tmp_path / "app", script, depends=["plugin; extra == 'more'"], recipe=recipe)
    outcome = wheelyard.build(project, python_index=server.index)
    assert [pin["name"] for pin in outcome.lock["tested"]["requirements"]] == ["plugin"]
    assert outcome.steps["repair"] == "skipped"


def test_a_module_that_the_test_command_never_loads_is_still_tried(wheelyard, tmp_path):
    project = c_project(tmp_path / "app", extra_c="long nowhere(void);", answer="nowhere()")
    outcome = wheelyard.build(write(project, {"wheelyard.toml": "test.command = 'true'"}))
    assert outcome.code == 0
    assert "undefined symbol: nowhere" in outcome.findings["warning import-failed"]


@pytest.mark.long  # CI has the import check on the tests' own Python
@pytest.mark.parametrize("target", ["--python=2.7", "--python=3.12", "--platform=win_amd64"])
def test_a_compiled_module_may_need_a_distribution_that_the_wheel_does_not_require(wheelyard, tmp_path, target):
    setup = """
        from setuptools import Extension, setup
        modules = [Extension("demo.tests.fast", ["module.c"])]
        setup(name="demo", version="1.0", packages=["demo", "demo.tests"], ext_modules=modules)
    """
    files = {"setup.py": setup, "demo/__init__.py": "", "demo/tests/__init__.py": "import absent"}
    outcome = wheelyard.build(write(c_project(tmp_path / "app", name="fast"), files), target)
    assert outcome.code == 0, outcome.log
    assert "demo.tests.fast (needs absent)" in outcome.findings["info optional-import"]
