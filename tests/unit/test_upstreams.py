import pytest
from hypothesis import given
from hypothesis import strategies as st

from wheelyard.core.errors import InputError
from wheelyard.core.settings import Settings, load_settings
from wheelyard.core.upstreams import Upstreams
from wheelyard.recipes.reading import parse_recipe

A, B, MAIN = "https://me:secret@a.example.test/simple/", "https://b.example.test/simple/", "https://main.example.test/"


def test_a_tied_name_has_one_index_and_any_other_has_them_in_order():
    upstreams = Upstreams.parse(f"acme-*=https://a.example.test/simple, {A}, {B}, acme-open={MAIN}")
    assert upstreams.to_ask("other", MAIN) == [A, B, MAIN]
    assert upstreams.to_ask("Acme_Tools", MAIN) == [A]
    assert upstreams.to_ask("acme-open", MAIN) == [MAIN]
    assert Upstreams.parse(f"acme={A}").to_ask("other", MAIN) == [MAIN]
    assert "secret" not in repr(upstreams)


@given(
    st.sampled_from(["", "\ufeff", " "]),
    st.sampled_from(["acme-*", "ACME_*", "Acme._*"]),
    st.sampled_from(["=", " = "]),
    st.sampled_from([",", " ", " ,\r\n", "\n"]),
    st.sampled_from(["", "/", "//"]),
)
def test_the_setting_means_the_same_however_it_is_typed(start, glob, equals, comma, slash):
    typed = f"{start}{glob}{equals}{A[:-1]}{slash}{comma}{B[:-1]}{slash}{comma}"
    assert Upstreams.parse(typed) == Upstreams.parse(f"acme-*={A},{B}")


@pytest.mark.parametrize(
    "text",
    [
        "https://me:sec,ret@a.example.test/",
        "https://me:12/secret@a.example.test/",
        "https://me:sec#ret@a.example.test/",
        "me:secret@a.example.test/simple",
        "https://a.example.test:99999/",
        f"acme={A},ACME={B}",
        "acme=",
    ],
)
def test_a_bad_setting_is_refused_without_quoting_its_password(monkeypatch, text):
    monkeypatch.setenv("WHEELYARD_UPSTREAM_INDEXES", text)
    with pytest.raises(InputError, match="WHEELYARD_UPSTREAM_INDEXES is not valid") as refusal:
        load_settings()
    assert "sec" not in refusal.value.message


def test_names_are_passed_on_by_default(monkeypatch):
    monkeypatch.delenv("WHEELYARD_PASS_ON_NAMES")
    assert Settings().pass_on_names


@pytest.mark.parametrize(
    ("value", "channels"),
    [
        ('" Release "', {"*": "release"}),
        ('"feature/x"', {"*": "branch/feature/x"}),
        ('{ My_Lib = "main", other = "branch/release" }', {"my-lib": "branch/main", "other": "branch/release"}),
    ],
)
def test_own_wheels_names_a_channel_for_each_name(value, channels):
    recipe = parse_recipe(f"own-wheels = {value}")
    assert recipe.own_wheels == channels
    assert recipe.privileges()


@pytest.mark.parametrize("value", ["true", '""', '"a b"', '{ "a b" = "main" }', '{ a-b = "x", A_B = "y" }'])
def test_bad_own_wheels_are_refused(value):
    with pytest.raises(InputError, match="own-wheels"):
        parse_recipe(f"own-wheels = {value}")
