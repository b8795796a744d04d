import hashlib
import json
import uuid
import zipfile
from contextlib import closing

import docker
import pytest

from support.projects import asserting, c_project, commit, compiling_project, git, make_tar, scripted_project, write
from wheelyard.core.files import sha256_of

pytestmark = pytest.mark.sandbox

SHOW_FILE = "files['seen.txt'] = open('third_party/data.txt').read()"
PATCH = "--- a/value.h\n+++ b/value.h\n@@ -1 +1 @@\n-#define VALUE {}\n+#define VALUE {}\n"


def download(urls, sha256, path="third_party/data.txt"):
    return f"[[downloads]]\nurl = {urls!r}\nsha256 = '{sha256}'\npath = '{path}'\n"


@pytest.fixture
def served(server):
    """Unique, so that no earlier run has left it in the cache."""
    text = str(uuid.uuid4())
    (server.folder / "data.txt").write_text(text)
    return text, hashlib.sha256(text.encode()).hexdigest()


def test_a_download_that_fails_twice_does_not_fail_the_build(wheelyard, tmp_path, server, served):
    server.failures["/data.txt"] = 2
    write(tmp_path, {"r.toml": download([f"{server.url}/gone.txt", f"{server.url}/data.txt"], served[1])})
    outcome = wheelyard.build(scripted_project(tmp_path / "app", SHOW_FILE), "--recipe", "r.toml")
    assert outcome.member("seen.txt").decode() == served[0]
    assert outcome.build["hermetic"] is True
    assert [path for path, _ in server.requests] == ["/gone.txt", *["/data.txt"] * 3]


def test_a_download_with_a_wrong_hash_fails_the_build(wheelyard, tmp_path, server, served):
    write(tmp_path, {"r.toml": download(f"{server.url}/data.txt", "0" * 64)})
    outcome = wheelyard.build(scripted_project(tmp_path / "app", SHOW_FILE), "--recipe", "r.toml")
    assert outcome.code == 1
    assert outcome.error["code"] == "hash-mismatch"
    assert outcome.steps["build"] == "skipped"
    assert served[1] in outcome.error["message"]


def test_a_repositorys_download_needs_an_allowed_host_and_stays_in_the_tree(wheelyard, tmp_path, server, served):
    archive = make_tar(server.folder / "dep.tar", {"dep-1/data.txt": served[0]})
    recipe = download(f"{server.url}/dep.tar", sha256_of(archive), "third_party") + "unpack = true"
    project = scripted_project(tmp_path / "app", SHOW_FILE, recipe=recipe)
    assert wheelyard.build(project).error["code"] == "address-not-allowed"
    assert server.requests == []
    assert wheelyard.build(project, allowed_hosts="127.0.0.1").member("seen.txt").decode() == served[0]
    write(project, {"wheelyard.toml": download(f"{server.url}/only-its-hash-is-known", sha256_of(archive))})
    assert wheelyard.build(project, allowed_hosts="127.0.0.1").error["code"] == "download-refused"
    (tmp_path / "outside").mkdir()
    (project / "third_party").symlink_to(tmp_path / "outside")
    write(project, {"wheelyard.toml": download(f"{server.url}/data.txt", served[1])})
    assert wheelyard.build(project, allowed_hosts="127.0.0.1").error["code"] == "bad-download-path"
    assert list((tmp_path / "outside").iterdir()) == []


def test_flags_and_patches_need_no_edit_to_the_source(wheelyard, tmp_path):
    extra = '#include "value.h"\n#ifdef CXX_ONLY\n#error\n#endif\nextern char linked;'
    project = c_project(tmp_path / "app", extra_c=extra, answer="VALUE * FACTOR + !!&linked")
    commit(write(project, {"value.h": "#define VALUE 1\n", "first.patch": PATCH.format(1, 2)}))
    recipe = f"""
cflags = "-DFACTOR='(5 + 5)'"
cxxflags = "-DCXX_ONLY"
ldflags = ["-Wl,--defsym=linked=PyInit_demo"]
patches = ["first.patch", "beside.patch", '''{PATCH.format(3, 4)}''']
"""
    write(
        tmp_path,
        {"r.toml": recipe + asserting("import demo; assert demo.answer() == 41"), "beside.patch": PATCH.format(2, 3)},
    )
    assert wheelyard.build(project, "--recipe", "r.toml").findings == {}
    assert git(project, "status", "--porcelain") == ""
    write(tmp_path, {"beside.patch": PATCH.format(7, 3)})
    assert wheelyard.build(project, "--recipe", "r.toml").error["code"] == "patch-failed"


@pytest.mark.long
def test_the_wrappers_cope_with_ccache_headers_response_files_and_cxx_through_gcc(wheelyard, tmp_path):
    recipe = """
        before-build = '''
            mkdir /tmp/shim inst && ln -s /usr/bin/ccache /tmp/shim/gcc
            export PATH=/tmp/shim:$PATH LD_LIBRARY_PATH=/project/inst
            gcc -shared -xc /dev/null -o inst/libdep.so
        '''
        cxxflags = "-DWANTED"
        ldflags = "-Wl,-z,noexecstack"
    """
    script = """
        subprocess.run("gcc common.h -o common.h.gch && gcc -c part.cpp @flags.rsp", shell=True, check=True, timeout=20)
        assert subprocess.run("gcc -c probe.c -o /dev/null", shell=True).returncode
        compile("libdemo.so", "", "-Wl,--no-as-needed", "-Linst", "-ldep")
    """
    part = "#if !defined(WANTED) || defined(__SSE4_2__)\n#error\n#endif"
    files = {"common.h": "int x;", "part.cpp": part, "flags.rsp": '-O2 "-march=native"', "probe.c": "#error"}
    outcome = wheelyard.build(write(compiling_project(tmp_path / "app", script, recipe=recipe), files), sandbox="auto")
    assert outcome.warnings == ["warning march-native"]
    assert "libdep-" in outcome.findings["info libraries-bundled"]
    failed = wheelyard.build(write(tmp_path / "app", {"wheelyard.toml": "before-build = 'touch /usr/local/x'"}))
    assert failed.error["code"] == "before-build-failed"
    assert "/tmp/prefix" in failed.error["hint"]


@pytest.mark.long
def test_a_dependency_that_pip_leaves_beside_the_wheel_is_not_published(wheelyard, tmp_path):
    recipe = "requires = 'six'\ncommand = 'pip wheel . -w dist'\nwheels = '{project}/dist/*.whl'"
    outcome = wheelyard.build(scripted_project(tmp_path / "app", depends=["six"], recipe=recipe))
    assert outcome.wheel.name.startswith("demo-")


@pytest.mark.long
def test_a_command_gets_placeholders_exports_and_overrides(wheelyard, tmp_path):
    recipe = """
        before-build = "export MADE=before"
        command = '''
            echo "seen = '$MADE $MODE {python} {jobs} {other} ${python:-kept}'" > demo.py
            test -f {python_library} -a -f {python_include}/Python.h -a {python_executable} = "$(which python)"
            python setup.py --quiet bdist_wheel --dist-dir made
        '''
        requires = "-r build.txt"
        env.MODE = "usual"
        [[overrides]]
        branch = "release/*"
        env.MODE = "release"
        [[overrides]]
        python = "<3.8"
        wheels = "dist/*.whl"
    """
    setup = "import six, setuptools; setuptools.setup(name='demo', version='1.0', py_modules=['demo'])"
    project = write(tmp_path / "app", {"setup.py": setup, "wheelyard.toml": recipe, "build.txt": "six  # for setup.py"})
    commit(project)
    git(project, "branch", "release/1.2")
    outcome = wheelyard.build(project, "--ref", "release/1.2", "--python", "3.14t", jobs=3)
    assert outcome.member("demo.py") == b"seen = 'before release 3.14 3 {other} kept'\n"
    elsewhere = wheelyard.build(project, "--python", "3.6")
    assert (elsewhere.error["code"], "made/demo-1.0-py3-none-any.whl" in elsewhere.error["hint"]) == ("no-wheel", True)


def test_only_an_admin_grants_the_network_and_a_fault_there_is_retried(
    wheelyard, tmp_path, server, served, each_sandbox
):
    script = f"import urllib.request; files['seen.txt'] = urllib.request.urlopen('{server.url}/data.txt').read()"
    project = scripted_project(tmp_path / "app", script, recipe="network = true\nimage = 'other'")
    options = {"sandbox": each_sandbox, "docker_network": "host"}
    refused = wheelyard.build(project, **options)
    assert refused.error["code"] == "needs-network"
    assert refused.build["hermetic"] is True
    assert server.requests == []
    assert "`network` is ignored" in refused.findings["warning not-honoured"]

    server.failures["/data.txt"] = 1
    write(tmp_path, {"r.toml": "network = true"})
    outcome = wheelyard.build(project, "--recipe", "r.toml", **options)
    assert outcome.member("seen.txt").decode() == served[0]
    assert len(server.requests) == 2
    assert outcome.build["hermetic"] is False
    assert outcome.warnings == ["warning not-hermetic"]


@pytest.mark.docker
@pytest.mark.long
def test_an_admins_own_image_is_used_and_recorded_by_its_id(wheelyard, tmp_path):
    base = wheelyard.run("image", "build", "--python", "3.11", sandbox="docker").stdout.split()[0]
    project = c_project(tmp_path / "app", before="import os; assert os.environ['FROM_THE_IMAGE']")
    name = f"wheelyard-test/own:{uuid.uuid4().hex[:8]}"
    write(tmp_path, {"r.toml": f"image = '{name}'"})
    with closing(docker.from_env()) as client:
        container = client.containers.create(base)
        image = container.commit(*name.split(":"), changes="ENV FROM_THE_IMAGE=its-secret")
        container.remove()
        try:
            outcome = wheelyard.build(project, "--recipe", "r.toml", sandbox="docker")
        finally:
            client.images.remove(name)
    assert (outcome.warnings, outcome.build["image"]) == (["warning not-hermetic"], image.id)
    assert outcome.lock["inputs"]["own_image"] == {"name": name, "id": image.id}
    assert "its-secret" not in json.dumps(outcome.lock)
    assert wheelyard.build(project, "--recipe", "r.toml", sandbox="bubblewrap").error["code"] == "image-needs-docker"


@pytest.mark.long
def test_the_image_and_repair_options_of_cibuildwheel_reach_the_wheel(wheelyard, tmp_path):
    config = """
        [tool.cibuildwheel]
        before-all = "yum install -y libyaml-devel"
        manylinux-x86_64-image = "manylinux_2_24"
        repair-wheel-command = "auditwheel repair --strip -w {dest_dir} {wheel}"
    """
    code = "#include <yaml.h>\nconst char *version(void) { return yaml_get_version_string(); }"
    project = c_project(tmp_path / "app", extra_c=code, options="libraries=['yaml']")
    outcome = wheelyard.build(write(project, {"pyproject.toml": config}))
    assert "manylinux_2_17_x86_64" in outcome.wheel.name
    with zipfile.ZipFile(outcome.wheel) as archive:
        binaries = [archive.read(name) for name in archive.namelist() if ".so" in name]
    assert [b".symtab" in binary for binary in binaries] == [False, False]


def test_a_cibuildwheel_project_moves_over_unchanged(wheelyard, tmp_path):
    config = """
        [tool.cibuildwheel]
        environment = { FIRST = "$(echo 4)", CFLAGS = "-DANSWER=${FIRST}2" }
        environment-pass = ["SECRET"]
        before-build = "pip install six && python -c 'import six' && touch {project}/ready"
        test-requires = "iniconfig"
        test-sources = "checks"
        test-command = "python checks/check.py {project}/setup.py"
        [tool.cibuildwheel.linux]
        before-all = "yum install -y libyaml-devel gcc-c++ || apk add yaml-dev"
    """
    before = "import os; assert os.path.exists('ready') and os.environ['CIBUILDWHEEL'] and 'SECRET' not in os.environ"
    project = c_project(tmp_path / "app", extra_c="#include <yaml.h>", answer="ANSWER", before=before)
    check = "import demo, iniconfig, sys; assert demo.answer() == 42 and open(sys.argv[1]); print('checked')"
    wheelyard.variables["SECRET"] = "kept"
    outcome = wheelyard.build(write(project, {"pyproject.toml": config, "checks/check.py": check}))
    assert outcome.warnings == ["warning not-honoured"]
    assert "\nchecked\n" in outcome.log
