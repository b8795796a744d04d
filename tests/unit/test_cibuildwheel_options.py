"""Every option of cibuildwheel is followed as cibuildwheel follows it, or gives a finding."""

import json
import shlex
import tomllib
from dataclasses import replace

import pytest
import tomlkit
from cibuildwheel import options as theirs
from cibuildwheel.util import resources
from hypothesis import given, settings
from hypothesis import strategies as st

from support.commands import run
from support.projects import write
from wheelyard.core.addresses import AllowedAddresses
from wheelyard.core.errors import InputError
from wheelyard.core.targets import Target
from wheelyard.workers.cibuildwheel.translation import translate
from wheelyard.workers.sources.own_recipe import find_recipe

OWN = "https://own.test/simple"
DEFAULTS = tomllib.loads(resources.DEFAULTS.read_text())["tool"]["cibuildwheel"]
SCHEMA = json.loads((resources.DEFAULTS.parent / "cibuildwheel.schema.json").read_text())
SYSTEMS = {"linux", "windows", "macos", "android", "ios", "pyodide"}
KEYS = sorted({*DEFAULTS, *SCHEMA["properties"], "no-such-option"} - SYSTEMS - {"overrides", "inherit"})
# Any other option gets the value "c.txt".
SAMPLES = {
    "environment": "A=1",
    "test-environment": "A=1",
    "skip": "*",
    "test-skip": "*",
    "build-frontend": "pip; args: -Ca",
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    tree = write(tmp_path_factory.mktemp("tree"), {"c.txt": "torch<3", "bad.txt": "a b"})

    def translated(options, requires=(), platform="linux_x86_64"):
        pyproject = {"tool": {"cibuildwheel": options}, "dependency-groups": {"c.txt": ["six"]}}
        pyproject["build-system"], findings = {"requires": list(requires)}, []
        allowed = AllowedAddresses(frozenset({"own.test"}), local_paths=False)
        return translate(pyproject, Target("3.12", platform=platform), tree, findings.append, allowed=allowed), findings

    return translated


@pytest.mark.parametrize("platform", ["linux_x86_64", "linux_aarch64", "win_amd64"])
def test_every_option_at_every_level_changes_the_recipe_or_gives_a_finding(read, platform):
    base = {"test-command": "true"}
    plain, silent = read(base, platform=platform), []
    assert plain[1] == []
    for key in KEYS:
        option = {key: SAMPLES.get(key, "c.txt")}
        overrides = [{"overrides": [{"select": select} | option]} for select in ("cp312-*", "*-musllinux*")]
        levels = [option, *({system: option} for system in SYSTEMS), *overrides]
        silent += [level for level in levels if read(base | level, platform=platform) == plain]
    assert silent == []


WORDS = st.sampled_from(["a", "b c", "-DA=1;-DB=2", "x=y", "it's", ""])
COMMANDS = st.sampled_from(["make a", "make b", "", ["make c", "make d"], []])
SETTINGS = st.dictionaries(
    st.sampled_from("kl"), WORDS | st.booleans() | st.integers(0, 1) | st.lists(WORDS, min_size=1)
)
OPTIONS = {
    "before-build": COMMANDS,
    "config-settings": SETTINGS | st.sampled_from(["k=1 k=2", "l='a b' m", ""]),
    "environment": st.sampled_from([{"A": "1 $B"}, {"B": 2}, 'A=x B="$A y"', "B='$A'", "", {}]),
    "test-requires": st.sampled_from(["a b>=1", ["c >= 2", "d; os_name == 'posix'"], "'e < 3'", []]),
}
RULES = st.dictionaries(st.sampled_from(list(OPTIONS)), st.sampled_from(["none", "append", "prepend"]))
LEVELS = st.fixed_dictionaries(
    {}, optional=OPTIONS | {"inherit": RULES | st.just("environment; before-build: prepend")}
)
SELECTORS = st.sampled_from(["*", "cp3{11..13}-*", "pp* *x86_64", ["cp39-*", "*-win*"]])
OVERRIDES = st.lists(st.builds(lambda level, select: level | {"select": select}, LEVELS, SELECTORS), max_size=2)


@pytest.mark.slow
@settings(max_examples=50)
@given(LEVELS, LEVELS, OVERRIDES)
def test_levels_are_merged_as_cibuildwheel_merges_them(read, tmp_path_factory, top, linux, overrides):
    table = top | {"test-command": "true", "linux": linux, "overrides": overrides}
    folder = write(
        tmp_path_factory.mktemp("project"), {"pyproject.toml": tomlkit.dumps({"tool": {"cibuildwheel": table}})}
    )
    arguments = replace(theirs.CommandLineArguments.defaults(), package_dir=folder)
    expected = theirs.Options("linux", arguments, env={}).build_options("cp312-manylinux_x86_64")
    recipe, _ = read(table)
    assert recipe.config_settings == expected.config_settings
    assert set(recipe.test.requires) == set(expected.test_requires)
    script = f'bash() {{ echo "$2"; }}\n{recipe.before_build or ""}\necho "$A|$B."'
    variables = expected.environment.as_dictionary({})
    lines = [expected.before_build, f"{variables.get('A', '')}|{variables.get('B', '')}."]
    assert run("bash", "-ec", script) == "\n".join(lines).strip()


@pytest.mark.parametrize(
    ("options", "severity", "said"),
    [
        ({"archs": ["aarch64"]}, "warning", "asks for aarch64, but this wheel is for linux_x86_64"),
        ({"linux": {"archs": "auto,aarch64,s390x"}}, "info", "build: archs s390x."),
        ({"macos": {"before-all": "brew install a"}}, "info", "the macos table"),
        ({"build": "cp3* pp*"}, "info", "build pp*"),
        ({"Before_Build": "make"}, "warning", "Did you mean before-build?"),
        ({"linux": {"inherit": "before_all"}}, "warning", "Did you mean before-all?"),
        ({"before-all": "dnf -y builddep a"}, "warning", "dnf builddep"),
        ({"before-all": "curl https://rustup.test | sh -s -- --default-toolchain nightly"}, "warning", "nightly"),
        ({"repair-wheel-command": ""}, "warning", 'repair.exclude = ["*"]'),
        ({"repair-wheel-command": "auditwheel repair -L .x -w {dest_dir} {wheel}"}, "warning", "-L .x"),
        ({"repair-wheel-command": "auditwheel repair --exclude $LIB {wheel}"}, "warning", "repair.exclude"),
        ({"repair-wheel-command": "LD_LIBRARY_PATH=/a auditwheel repair {wheel}"}, "warning", "env.LD_LIBRARY_PATH"),
        ({"repair-wheel-command": ["auditwheel repair {wheel}", "abi3audit {wheel}"]}, "warning", "runs abi3audit"),
        ({"build-frontend": "build; args: --sdist"}, "warning", "--sdist"),
        ({"environment": {"PIP_CONSTRAINT": "/tmp/made.txt"}}, "warning", "the source lacks that file"),
        ({"environment": {"PIP_INDEX_URL": "https://a:secret@other.test"}}, "warning", "WHEELYARD_ALLOWED_HOSTS"),
        ({"environment": {"PIP_CONFIG_FILE": "pip.conf"}}, "warning", "PIP_CONFIG_FILE"),
        ({"environment": {"A.B": "1"}}, "warning", "a variable of that name"),
        ({"before-all": f"pip config set global.index-url {OWN}"}, "warning", "PIP_EXTRA_INDEX_URL"),
        ({"test-command": "a", "test-environment": "CC=clang"}, "warning", "test-environment in"),
        ({"test-command": "a", "test-requires": "-f dist a"}, "warning", "test-requires in"),
        ({"test-command": "a", "test-requires": "-r bad.txt"}, "info", "line 1 of bad.txt"),
    ],
)
def test_what_is_not_followed_is_named(read, options, severity, said):
    recipe, [finding] = read(options)
    assert finding.severity == severity
    assert said in finding.message
    assert "secret" not in finding.message + recipe.model_dump_json()


@pytest.mark.parametrize(
    "frontend",
    [
        "build; args: -C key=a -C key=b '-Ccmake.args=-DA=ON;-DB=OFF' --config-setting='c=d e'",
        "pip;args:--config-settings key=a -Ckey=b -Ccmake.args=-DA=ON;-DB=OFF; args: -v -C 'c=d e'",
        {"name": "build", "args": ["-Ckey=a", "-C", "key=b", "-Ccmake.args=-DA=ON;-DB=OFF", "-Cc=d e"]},
        {"name": "build", "args": ["--config-json", '{"key": ["a", "b"], "cmake.args": "-DA=ON;-DB=OFF", "c": "d e"}']},
    ],
)
def test_the_frontends_settings_arrive_whole_and_add_to_the_others(read, frontend):
    recipe, findings = read({"build-frontend": frontend, "config-settings": {"key": "first"}})
    assert recipe.config_settings == {"key": ["first", "a", "b"], "cmake.args": "-DA=ON;-DB=OFF", "c": "d e"}
    assert findings == []


@pytest.mark.parametrize(
    "options",
    [
        {"build-frontend": "pip; args: --no-build-isolation"},
        {"build-frontend": {"name": "build", "args": ["-nx"]}},
        {"build-frontend": "pip", "environment": {"PIP_NO_BUILD_ISOLATION": "false"}},
    ],
)
def test_without_isolation_a_steps_version_wins(read, options):
    install = {"before-build": "pip install torch==2.1"}
    assert read(install | options, ["torch"])[0].requires == ("torch==2.1",)
    assert read(install | options, ["torch>=2.5"])[0].requires == ("torch==2.1", "--no-build-isolation")


@pytest.mark.parametrize("script", ["pip install torch==2.1 && make", "pip install -r c.txt"])
def test_with_isolation_a_shared_version_is_reported(read, script):
    _, [finding] = read({"before-build": script}, ["torch"])
    assert "torch" in finding.message


@pytest.mark.parametrize(
    ("options", "requires"),
    [
        ({"environment": 'R=$(pwd) PIP_CONSTRAINT="$R/c.txt" PIP_PRE=1'}, ("-c c.txt", "--pre")),
        (
            {"environment": {"PIP_EXTRA_INDEX_URL": f"{OWN} {OWN}2"}},
            tuple(f"--extra-index-url {OWN}{n}" for n in ("", 2)),
        ),
        ({"environment": {"PIP_BUILD_CONSTRAINT": "{project}/c.txt", "PIP_PRE": "0"}}, ("-c c.txt",)),
        ({"build-frontend": f"pip; args: --pre -i {OWN}"}, ("--pre", f"--index-url {OWN}")),
        (
            {"before-build": f"pip install -Uc c.txt a -i {OWN}; pip install b"},
            ("-c c.txt", f"a --index-url {OWN}", "b"),
        ),
        ({"before-build": "PIP_PRE=1 pip3.12 install -rc.txt"}, ("-r c.txt --pre",)),
        ({"before-build": f"uv pip install --extra-index-url={OWN} a"}, (f"a --index {OWN}",)),
        ({"before-build": f"pip install {OWN}/a-1-py3-none-any.whl"}, (f"a @ {OWN}/a-1-py3-none-any.whl",)),
        ({"before-all": "pip install a==1", "before-build": "pip install a==2"}, ("a==2",)),
    ],
)
def test_pips_options_become_entries_of_requires(read, options, requires):
    recipe, findings = read(options)
    assert (recipe.requires, findings) == (requires, [])


def test_the_test_gets_the_variables_that_pip_would_see(read):
    environment = {"PIP_INDEX_URL": OWN, "PIP_CONSTRAINT": "c.txt", "PIP_BUILD_CONSTRAINT": "bad.txt"}
    assert read({"environment": environment})[0].test.requires == (f"--index-url {OWN}",)
    options = {"environment": environment, "test-command": "a", "test-environment": "PIP_PRE=yes"}
    assert read(options)[0].test.requires == (f"--index-url {OWN}", "-c c.txt", "--pre")


@pytest.mark.parametrize(
    ("image", "plat", "glibc", "severities"),
    [
        ("manylinux_2_28", "auto", "2.28", []),
        ("manylinux_2_24", "$AUDITWHEEL_PLAT", "2.17", ["info"]),
        ("quay.io/pypa/manylinux_2_24_x86_64:2022-12-26", "auto", "2.17", ["info"]),
        ("manylinux_2_34", "auto", "2.28", ["info"]),
        ("manylinux2010", "auto", "2.17", ["warning"]),
        ("own.test/manylinux2014_x86_64-cuda:1", "auto", "2.17", ["warning"]),
        ("", "manylinux2014_x86_64", "2.17", []),
        ("manylinux2014", "manylinux_2_28_x86_64", "2.17", []),
        ("manylinux2014", "manylinux1_x86_64", "2.17", ["warning"]),
        ("", "linux_x86_64", "2.28", ["warning"]),
    ],
)
def test_a_wheel_runs_on_fewer_systems_than_asked_only_with_a_warning(read, image, plat, glibc, severities):
    command = f"python -m auditwheel -v repair --strip --plat {plat} --exclude 'libcuda.so.*' -w {{dest_dir}} {{wheel}}"
    recipe, findings = read({"manylinux-x86_64-image": image, "repair-wheel-command": command})
    assert (recipe.glibc, recipe.repair.exclude, recipe.repair.strip) == (glibc, ("libcuda.so.*",), True)
    assert [finding.severity for finding in findings] == severities


def test_a_windows_wheel_that_is_not_stripped_as_asked_has_a_warning(read):
    command = "delvewheel repair --strip -w {dest_dir} {wheel}"
    _, [finding] = read({"repair-wheel-command": command}, platform="win_amd64")
    assert "has --strip, which is ignored" in finding.message


def test_only_cibuildwheels_placeholders_are_filled_in(read):
    recipe, _ = read({"before-build": "{python} -V ${python} {jobs} x#{project} {project}"})
    assert shlex.split(recipe.before_build)[2] == "python -V ${python} {jobs} x{project} {project}"
    assert [recipe.before_build.count(name) for name in ("{jobs}", "{project}")] == [0, 1]


def test_a_file_of_cibuildwheels_own_comes_before_pyproject(tmp_path):
    table = "[tool.cibuildwheel]\nconfig-settings = 'file={}'"
    write(tmp_path, {"pyproject.toml": table.format("pyproject"), ".cibuildwheel.toml": table.format("own")})
    recipe, origin = find_recipe(tmp_path, Target("3.12"), print)
    assert (recipe.config_settings, origin) == ({"file": "own"}, "[tool.cibuildwheel] in .cibuildwheel.toml")


@pytest.mark.parametrize(
    ("options", "said"),
    [({"environment": "CFLAGS=-O2 -g"}, "-g is not NAME=VALUE"), ({"skip": "{1..99}{1..99}"}, "1,000 patterns")],
)
def test_a_value_that_cannot_be_read_is_refused(read, options, said):
    with pytest.raises(InputError, match=said):
        read(options)
