import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wheelyard.core.errors import InputError
from wheelyard.core.group_roles import GroupRole, parse_group_roles
from wheelyard.core.settings import load_settings

GROUP_ROLES = st.builds(
    GroupRole,
    st.text("ab /:é", min_size=1).map(str.strip).filter(bool),
    st.sampled_from(["read", "build", "admin"]),
    st.sampled_from([None, "mylib", "my.lib-2"]),
)
COMPLETE = {"ISSUER": "https://id.example.test/", "CLIENT_ID": "wheelyard", "ROLES": "ops=admin"}


def role_text(each):
    return f"{each.role}:{each.project}" if each.project else each.role


def load_with(monkeypatch, **given):
    for name, value in (COMPLETE | given).items():
        monkeypatch.setenv(f"WHEELYARD_OIDC_{name}", value)
    return load_settings()


@settings(derandomize=True, max_examples=50)
@given(st.lists(GROUP_ROLES), st.sampled_from([",", " , ", "\r\n", ",\n"]))
def test_pairs_are_read_however_they_are_spaced(listed, between):
    text = between.join(f"{each.group}={role_text(each)}" for each in listed)
    assert parse_group_roles(text) == parse_group_roles(text + between) == tuple(listed)


def test_json_allows_commas_in_a_group():
    assert parse_group_roles(json.dumps({"cn=ops,dc=test": ["read", "admin:mylib"], "all": "read"})) == (
        GroupRole("cn=ops,dc=test", "read"),
        GroupRole("cn=ops,dc=test", "admin", "mylib"),
        GroupRole("all", "read"),
    )


def test_the_issuer_may_be_given_as_its_discovery_document(monkeypatch):
    found = load_with(monkeypatch, ISSUER="https://id.example.test/realm/.well-known/openid-configuration\r")
    assert found.oidc_issuer == "https://id.example.test/realm"


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [
        ("ROLES", "ops=owner", "'ops=owner'"),
        ("ROLES", "ops=admin:", "GROUP=ROLE:PROJECT"),
        ("ROLES", "admin", "GROUP=ROLE"),
        ("ROLES", "a=read b=admin", "commas between"),
        ("ROLES", '{"ops": 1}', "'ops=1'"),
        ("ROLES", "", "set all of"),
        ("CLIENT_ID", "", "set all of"),
        ("ISSUER", "", "set all of"),
        ("ISSUER", "http://id.example.test", "https URL"),
        ("ISSUER", "http://localhost.example.test", "https URL"),
        ("ISSUER", "https://id.example.test:port", "https URL"),
    ],
)
def test_a_wrong_or_missing_setting_is_explained(monkeypatch, name, value, said):
    with pytest.raises(InputError) as caught:
        load_with(monkeypatch, **{name: value})
    assert f"WHEELYARD_OIDC_{name}" in caught.value.message
    assert said in caught.value.message
