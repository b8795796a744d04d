"""No requirements file gives a traceback, and what is read from one can be stored in a lock and read again."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wheelyard.core.addresses import AllowedAddresses
from wheelyard.core.errors import InputError
from wheelyard.recipes.requirement_files import read_requirements
from wheelyard.recipes.values import requirement

pytestmark = pytest.mark.slow

PIECES = """-r -c -e -i -f -- - = --pre --hash= sha256: --no-index --only-binary :all: , --index a.txt b.txt . ../ /
a ==1 [b] ; ( ) os_name==' ' " \\ # @ ${A} https://own.test/ https://u:s3cret@own.test/ https://[ git+ file:///
a-1-py3-none-any.whl a-1.tar.gz #egg= ?token="""
PARTS = st.sampled_from([*PIECES.split(), "\n", "\r\n", "\0", "\ufeff"]) | st.text(max_size=2)
TEXTS = st.lists(st.tuples(PARTS, st.sampled_from(["", " "])).map("".join), max_size=8).map("".join)
FILES = st.builds(str.encode, TEXTS, st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])) | st.binary(max_size=12)
ALLOWED = AllowedAddresses(frozenset({"own.test"}), local_paths=False)


@given(FILES, FILES)
def test_any_file_is_read_or_refused(tmp_path_factory, first, second):
    (tree := tmp_path_factory.getbasetemp() / "requirement-files").mkdir(exist_ok=True)
    (tree / "a.txt").write_bytes(first)
    (tree / "b.txt").write_bytes(second)
    try:
        texts, code = read_requirements(tree, ["-r a.txt"], ALLOWED, str).public_texts, None
    except InputError as error:
        texts, code = (), error.code
    assert code in (None, "bad-requirement", "address-not-allowed")
    assert tuple(map(requirement, texts)) == texts


@given(TEXTS)
def test_a_recipes_entry_is_refused_or_has_one_spelling(text):
    try:
        entry = requirement(text)
    except ValueError:
        return
    assert requirement(entry) == entry
