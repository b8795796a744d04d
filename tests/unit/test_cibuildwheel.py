import json
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.commands import run
from support.projects import write
from wheelyard.core.errors import InputError
from wheelyard.core.targets import Target
from wheelyard.workers.cibuildwheel.translation import translate


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    tree = write(tmp_path_factory.mktemp("tree"), {"tests/test_a.py": "", "dev.txt": "", "more.txt": ""})

    def run(text, python="3.12"):
        findings = []
        pyproject = tomllib.loads("[tool.cibuildwheel]\n" + text)
        return translate(pyproject, Target(python), tree, findings.append), findings

    return run


def test_more_specific_options_replace_general_ones_unless_they_inherit(read):
    text = """
        environment = { A = "top" }
        config-settings = "a=1 a=2 b=3"
        [tool.cibuildwheel.linux]
        environment = "A=linux B=$A"
        [[tool.cibuildwheel.overrides]]
        select = "cp3{11,12}-*"
        inherit = { environment = "append", config-settings = "prepend" }
        environment = { C = "$B $(echo more)" }
        config-settings = { b = "lost", c = "4" }
        [[tool.cibuildwheel.overrides]]
        select = ["*musllinux*", "cp314t-*"]
        manylinux-x86_64-image = "manylinux2014"
    """
    recipe, findings = read(text)
    assert run("bash", "-ec", f"{recipe.before_build}\nprintenv A B C") == "linux\nlinux\nlinux more"
    assert recipe.config_settings == {"a": ["1", "2"], "b": "3", "c": "4"}
    assert recipe.glibc == "2.28"
    assert findings == []
    other, _ = read(text, "3.14t")
    assert other.glibc == "2.17"
    assert "C=" not in other.before_build


@pytest.mark.parametrize(
    ("script", "left", "requires", "packages"),
    [
        ("pip install -U 'numpy<2' cython && make", "bash -c 'true && make'", ("numpy<2", "cython"), ()),
        ("python -m pip install -r {project}/dev.txt", None, ("-r dev.txt",), ()),
        ("yum -y install zlib-devel \\\n  gcc-c++ || apk add yaml-dev", None, (), ("zlib",)),
        ("if command -v apk; then apk add yaml-dev musl-dev; fi", None, (), ("yaml",)),
        ("if [ -f x ]; then apt-get update; sudo apt-get install -y libssl-dev; fi", None, (), ("openssl",)),
        ("pip install --retries 5 -q six 2>&1; yum install -y zip >log", None, ("six",), ("zip",)),
        ("dnf install -y libxslt-devel", None, (), ("libxslt", "libxml2-devel", "zlib")),
        ("curl -sSf https://sh.rustup.rs | sh -s -- -y && . $HOME/.cargo/env && rustup show", None, (), ("rust",)),
        ("echo pip install x; pip list", "bash -c 'echo pip install x; pip list'", (), ()),
    ],
)
def test_installs_become_requirements_and_packages(read, script, left, requires, packages):
    recipe, findings = read(f"before-all = {json.dumps(script)}")
    assert recipe.before_build == left
    assert recipe.requires == requires
    assert recipe.packages == packages
    assert findings == []


@pytest.mark.parametrize(
    ("text", "code", "instead"),
    [
        ("container-engine = 'docker; create_args: --privileged'", "not-honoured", "settings"),
        ("environment-pass = ['TOKEN']", "not-honoured", "`env`"),
        ("audit-command = 'x {wheel}'", "not-honoured", "test.command"),
        ("manylinux-x86_64-image = 'example.test/own:1'", "not-honoured", "`image`"),
        ("environment = { CCACHE_DIR = '/host/cache' }", "not-honoured", "/host"),
        ("repair-wheel-command = 'python mend.py {wheel}'", "not-honoured", "--exclude"),
        ("before-build = 'pip install -i https://example.test x'", "not-honoured", "-i"),
        ("before-all = 'curl -O https://example.test/x'", "step-skipped", "--allow-host"),
        ("before-all = 'dnf install -y rare-devel'", "needs-network", "`packages`"),
        ("test-command = 'make -C {project} test'", "test-not-run", "test.command"),
        ("skip = 'cp3{10..13}-*'", "cibuildwheel-skips", "cp312-manylinux_x86_64"),
    ],
)
def test_an_unsupported_option_gives_a_finding_that_names_the_alternative(read, text, code, instead):
    recipe, [finding] = read(text)
    assert finding.code == code
    assert instead in finding.message
    assert recipe.privileges() == set()


def test_test_and_repair_options_are_translated(read):
    text = """
        repair-wheel-command = "auditwheel repair --exclude libtorch.so -w {dest_dir} {wheel}"
        before-test = "pip install six .[c]"
        before-build = "pip install 'Setuptools<70' cython"
        test-command = ["pytest {project}/tests", "echo done"]
        test-requires = ["pytest >= 8", "-r more.txt"]
        test-extras = "a, b"
        test-groups = ["test"]
        test-skip = "cp311-*"
        [build-system]
        requires = ["setuptools>=70"]
        [dependency-groups]
        test = ["mock", { include-group = "base" }]
        base = ["attrs"]
    """
    recipe, findings = read(text)
    assert recipe.repair.exclude == ("libtorch.so",)
    assert recipe.test.extras == ("a", "b", "c")
    assert findings == []
    assert recipe.requires == ("cython",)
    assert recipe.test.requires == ("six", "pytest >= 8", "-r more.txt", "mock", "attrs")
    assert recipe.test.command == "bash -c 'pytest {project}/tests && echo done'"
    assert read(text, "3.11")[0].test.command is None


OPTIONS = """build skip overrides linux environment config-settings before-all before-test test-sources test-requires
test-extras test-groups build-frontend repair-wheel-command manylinux-x86_64-image test-environment"""
TEXTS = st.text("ab {},'\"$&;=-/.\n\0", max_size=12).map(json.dumps)
VALUES = st.one_of(
    TEXTS, TEXTS.map("[{}]".format), TEXTS.map("{{ a = {} }}".format), st.sampled_from(["1", "[[1]]", "[{}]"])
)


@given(st.sampled_from(OPTIONS.split()), VALUES)
def test_any_value_is_read_or_clearly_refused(read, key, value):
    try:
        outcome = read(f"test-command = 'x'\n{key} = {value}")[0].privileges()
    except InputError as error:
        outcome = error.code
    assert outcome in (set(), "bad-cibuildwheel")
