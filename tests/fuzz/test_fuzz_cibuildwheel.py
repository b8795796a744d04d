"""No [tool.cibuildwheel] gives a traceback, or a recipe with an admin's privileges."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.projects import write
from wheelyard.core.addresses import AllowedAddresses
from wheelyard.core.errors import InputError
from wheelyard.core.targets import PLATFORMS, Target
from wheelyard.workers.cibuildwheel.translation import translate

pytestmark = pytest.mark.slow

PIECES = """if then else fi case in esac ;; ; && || | ( ) { } [[ ]] $( ` ' " \\ # <<E E > = $A ${A:- cd bash -c sudo env
pip uv install config set -r -e -i -C -n --pre --index --hash= --no-binary --config-json name: args: a.txt a.sh . ../ ~
https://own.test/ https://[ a-1-py3-none-any.whl #egg= @ [a] a==1 {project} {1..9} * PIP_CONSTRAINT= PIP_INDEX_URL=
AUDITWHEEL_PLAT= auditwheel repair --plat --exclude --strip manylinux_2_ 5 yum curl append"""
TEXTS = st.lists(st.sampled_from([*PIECES.split(), "\n", "\0"]) | st.text(max_size=2), max_size=10).flatmap(
    lambda pieces: st.sampled_from([" ".join(pieces), "".join(pieces)])
)
STARTS = ["", "pip install ", "auditwheel repair ", "build; args: ", "PIP_CONSTRAINT=", "PIP_FIND_LINKS="]
COMMANDS = st.builds(str.__add__, st.sampled_from(STARTS), TEXTS)
SCRIPTS = "before-all before-test test-command test-requires repair-wheel-command build-frontend environment"
KEYS = st.sampled_from(
    f"""{SCRIPTS} archs build skip enable test-skip inherit select overrides linux windows name args config-settings
    test-sources test-extras test-groups test-environment manylinux-x86_64-image PIP_PRE""".split()
)
VALUES = st.recursive(
    TEXTS | st.integers() | st.booleans() | st.dates(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=4,
)


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    tree = write(tmp_path_factory.mktemp("tree"), {"a.txt": "a\n-c a.txt", "a.sh": "pip install $A\nbash a.sh"})
    allowed = AllowedAddresses(frozenset({"own.test"}), local_paths=False)

    def of(options, platform):
        pyproject = {"tool": {"cibuildwheel": {"test-command": "a"} | options}, "build-system": {"requires": ["a>1"]}}
        try:
            return translate(pyproject, Target("3.12", platform=platform), tree, str, allowed=allowed).privileges()
        except InputError as error:
            return error.code

    return of


@given(st.sampled_from(SCRIPTS.split()), COMMANDS, st.sampled_from(list(PLATFORMS)))
def test_any_command_is_translated_or_refused(outcome, key, command, platform):
    assert outcome({key: command}, platform) in (set(), "bad-cibuildwheel")


@given(st.dictionaries(KEYS, VALUES, max_size=2), st.sampled_from(list(PLATFORMS)))
def test_any_table_is_translated_or_refused(outcome, options, platform):
    assert outcome(options, platform) in (set(), "bad-cibuildwheel")
