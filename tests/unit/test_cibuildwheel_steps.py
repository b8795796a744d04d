"""What is left of a project's own CI steps, and what stands in for the rest."""

import json
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.commands import run
from support.projects import write
from wheelyard.core.targets import Target
from wheelyard.workers.cibuildwheel.shell import statements
from wheelyard.workers.cibuildwheel.translation import translate
from wheelyard.workers.sources.own_recipe import find_recipe

COMPILES_LIBRARIES = """
    set -e
    ZLIB_NG_VERSION=2.2
    yum install -y openssl-devel
    curl -LO "https://example.test/libsodium-${V}-stable.tar.gz"
    git clone https://example.test/someone/libyaml.git
    build_libpng
"""


@pytest.fixture
def read(tmp_path):
    def translated(options, files=None, leave_out=()):
        lines = "".join(f"{key} = {toml(value)}\n" for key, value in options.items())
        write(tmp_path, {"pyproject.toml": f"[tool.cibuildwheel]\n{lines}", "generate.py": "", **(files or {})})
        findings = []
        recipe, _ = find_recipe(tmp_path, Target("3.12"), findings.append, leave_out=frozenset(leave_out))
        return recipe, findings

    return translated


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(each)}" for key, each in value.items()) + "}"
    return json.dumps(value)


def variables_after(recipe, **given):
    lines = [*(f"export {name}={value}" for name, value in given.items()), recipe.before_build or "", "/usr/bin/env"]
    return dict(line.partition("=")[::2] for line in run("bash", "-ec", "\n".join(lines)).splitlines())


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        (".github/deps.sh", "needs .github/deps.sh, which this source lacks"),
        ("""bash -c 'cd "{project}"; sh ci/gone.sh'""", "needs ci/gone.sh"),
        ("pip install -r gone.txt", "needs gone.txt"),
        ("wget https://example.test/a.tgz && tar xf a.tgz && cd a && ./configure && make", "runs wget"),
        ("bash {project}/ci/outer.sh", "calls ci/outer.sh, which calls ci/inner.sh, which runs git clone"),
        ("python ci/fetch.py", "runs ci/fetch.py, which downloads"),
        ("V=$(curl https://example.test/newest)", "runs curl"),
        ("pip install -e .", "runs pip install"),
        ("pip install $WANTED", "runs pip install"),
        ("sudo make", "runs sudo"),
        ("ln -s /usr/bin/a /usr/bin/b", "writes to /usr/bin/b"),
        ("echo x >> /etc/ld.so.conf", "writes to /etc/ld.so.conf"),
        ("bash ci/system.sh", "writes to /usr/local"),
    ],
)
def test_a_step_that_cannot_run_is_left_out_with_its_reason(read, script, reason):
    files = {
        "ci/outer.sh": 'source "$ROOT/ci/inner.sh"',
        "ci/inner.sh": "get() {\n  git clone https://example.test/a/b\n}\nget",
        "ci/fetch.py": "urllib.request.urlretrieve(url)",
        "ci/system.sh": "cmake .\nmake install",
    }
    recipe, [finding] = read({"before-all": script}, files)
    assert recipe.before_build is None
    assert (finding.code, finding.severity) == ("step-skipped", "warning")
    assert finding.message.startswith("before-all ")
    assert reason in finding.message


@pytest.mark.parametrize(
    "script",
    [
        "sh autogen.sh && ./configure --prefix=$PWD/deps && make install",
        "[ -f local.sh ] && bash local.sh",
        "bash gone.sh || true",
        "cd ci && python ../generate.py",
        'if [[ "$(uname)" == Darwin ]]; then curl -O https://example.test/a; fi; make',
        'if [ "$OS" = Linux ]; then make; else brew install a; fi',
        "case $(uname -m) in aarch64|ppc64le) wget https://example.test/a;; *) make;; esac",
        "cat > notes <<EOF\ncurl https://example.test\nEOF",
        "echo 'curl a; sudo b' # wget c",
        "bash ci/again.sh",
        "echo make > made.sh && bash made.sh",
    ],
)
def test_a_step_that_can_run_is_kept_as_it_is(read, script):
    recipe, findings = read({"before-build": script}, {"autogen.sh": "autoreconf", "ci/again.sh": "bash ci/again.sh"})
    assert findings == []
    assert run("bash", "-c", f'bash() {{ printf %s "$2"; }}; {recipe.before_build}') == script


def test_independent_commands_outlive_one_that_is_left_out(read):
    commands = ["rm -rf build", "curl -O https://example.test/a.tgz", "tar xf a.tgz", "python generate.py"]
    recipe, [finding] = read({"before-build": commands})
    assert recipe.before_build == "bash -c 'rm -rf build && true && true && python generate.py'"
    assert "is partly left out" in finding.message


@pytest.mark.parametrize(
    ("options", "packages"),
    [
        ({"before-all": "bash deps.sh"}, {"openssl", "zlib-ng", "libsodium", "yaml", "libpng", "zlib"}),
        ({"before-all": "sh .ci/install_yajl.sh"}, {"yajl"}),
        ({"before-all": "vcpkg install lz4 snappy:x64-linux"}, {"lz4-c", "snappy"}),
        ({"before-all": "./gone.sh", "environment": {"GEOS_VERSION": "3.13", "CMAKE_VERSION": "3"}}, {"geos"}),
        ({"before-all": "./gone.sh", "config-settings": "lcms2=enable tiff=disable"}, {"lcms2"}),
        ({"environment": {"STATIC_DEPS": "true", "ZLIB_VERSION": "1.3"}}, {"zlib"}),
        ({"environment": {"ZLIB_VERSION": "1.3"}}, set()),
    ],
)
def test_libraries_that_would_have_been_compiled_come_as_packages(read, options, packages):
    assert set(read(options, {"deps.sh": COMPILES_LIBRARIES})[0].packages) == packages


def test_a_script_file_has_its_installs_done_beforehand(read):
    script = """
        TOOLS="swig nasm"
        yum install -y $TOOLS
        python -m pip install -r $PROJECT_DIR/ci/needs.txt
        if [[ $RUNNER_OS == "Windows" ]]; then pip install delvewheel; fi
    """
    recipe, findings = read({"before-build": "bash ci/prepare.sh"}, {"ci/prepare.sh": script, "ci/needs.txt": "six"})
    assert recipe.packages == ("swig", "nasm")
    assert recipe.requires == ("-r ci/needs.txt",)
    assert findings == []


def test_a_script_file_runs_past_its_system_installs(read, tmp_path):
    recipe, _ = read({"before-all": "sh prepare.sh"}, {"prepare.sh": "set -e\nsudo microdnf install nasm\necho ready"})
    script = recipe.before_build.replace("/tmp/installers", str(tmp_path / "installers"))
    assert run("bash", "-ec", f"cd {tmp_path}\n{script}") == "ready"


def test_a_script_behind_a_link_out_of_the_source_is_not_read(read, tmp_path, tmp_path_factory):
    outside = write(tmp_path_factory.mktemp("outside"), {"deps.sh": "yum install nasm"})
    (tmp_path / "deps.sh").symlink_to(outside / "deps.sh")
    assert read({"before-all": "bash deps.sh"})[0].packages == ()


@pytest.mark.parametrize(
    ("options", "key"),
    [
        ({"test-command": "pytest {project}/gone"}, "test-command"),
        ({"test-command": "pytest", "test-requires": "-r gone.txt"}, "test-command"),
        ({"test-command": "pytest", "before-test": "pip install -r gone.txt"}, "before-test"),
    ],
)
def test_a_test_that_cannot_run_gives_way_to_the_default_one(read, options, key):
    recipe, findings = read(options)
    assert recipe.test.command is None
    assert [finding.code for finding in findings] == ["step-skipped", "test-not-run"]
    assert findings[0].message.startswith(f"{key} ")


def test_search_paths_extend_ours(read):
    recipe, _ = read({"environment": {"PKG_CONFIG_PATH": "/theirs", "PATH": "/theirs", "CPATH": "/theirs"}})
    variables = variables_after(recipe, PKG_CONFIG_PATH="/ours", PATH="/ours")
    assert variables["PKG_CONFIG_PATH"] == "/theirs:/ours"
    assert variables["PATH"] == "/ours:/theirs"
    assert variables["CPATH"] == "/theirs"


@pytest.mark.parametrize(
    ("name", "value", "alone", "after_a_skipped_step"),
    [
        ("FERN_DIR", "/opt/fern", False, False),
        ("FERN_CONFIG", "/usr/local/bin/fern-config", False, False),
        ("CC", "clang", False, False),
        ("CARGO_HOME", "/tmp/cargo", False, False),
        ("FERN", "./deps", True, False),
        ("FERN_ROOT", "/tmp/vendor", True, False),
        ("OPENSSL_STATIC", "1", True, False),
        ("FERN_PREFIX", "/usr/local", True, True),
        ("FERN_PREFIX", "bundled", True, True),
        ("FERN_FILE", "./generate.py", True, True),
        ("CFLAGS", "-O2 -I/opt/fern", True, True),
    ],
)
def test_a_variable_is_kept_unless_it_asks_for_what_is_not_here(read, name, value, alone, after_a_skipped_step):
    options = {"environment": {name: value}}
    assert (variables_after(read(options)[0]).get(name) == value) is alone
    assert (variables_after(read(options | {"before-all": "./gone.sh"})[0]).get(name) == value) is after_a_skipped_step


def test_settings_lose_only_their_absent_paths(read):
    given = {"cmake.define.FERN_ROOT": "/opt/fern", "cmake.args": ["-DA=ON", "-DB_DIR:PATH=/opt/b"], "build-dir": "b/c"}
    recipe, findings = read({"config-settings": given})
    assert recipe.config_settings == {"cmake.args": ["-DA=ON"], "build-dir": "b/c"}
    assert [finding.code for finding in findings] == ["not-honoured"] * 2


def test_an_option_that_is_left_out_still_gives_its_packages_and_requirements(read):
    options = {
        "before-all": "yum install -y nasm && pip install six && python generate.py",
        "environment": {"GEOS_VERSION": "3.13"},
        "config-settings": "a=1",
        "test-command": "pytest",
    }
    recipe, findings = read(options, leave_out=options)
    assert recipe.before_build is None
    assert recipe.config_settings == {}
    assert recipe.test.command is None
    assert recipe.packages == ("nasm", "geos")
    assert recipe.requires == ("six",)
    assert findings == []


PIECES = "if then else elif fi case in esac ;; ; && || | ( ) { } [[ ]] $( ` ' \" \\ # <<E E > a=b $a cd bash -c sudo"
PIECES += " curl pip install -r yum rustup ./x python function for do done"


@given(st.lists(st.sampled_from([*PIECES.split(), "\n"]), max_size=14).map(" ".join))
def test_any_script_is_translated(tmp_path_factory, script):
    pyproject = tomllib.loads(f"[tool.cibuildwheel]\nbefore-all = {json.dumps(script)}")
    assert translate(pyproject, Target("3.12"), tmp_path_factory.getbasetemp(), print).privileges() == set()
    bounds = [place for statement in statements(script, "x86_64") for place in (statement.start, statement.end)]
    assert bounds == sorted(bounds)
