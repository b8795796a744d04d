"""Which addresses an allowed host covers. Nothing here makes a connection."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wheelyard.core.addresses import AllowedAddresses
from wheelyard.core.errors import InputError
from wheelyard.core.hosts import parse_host
from wheelyard.core.settings import load_settings
from wheelyard.workers.downloads.errors import DownloadError
from wheelyard.workers.downloads.hosts import DownloadHosts

HOSTS = DownloadHosts(frozenset({"files.test", "narrow.test:443", "[::1]:8080"}))


@pytest.mark.parametrize(
    ("typed", "host"),
    [
        (" Files.TEST. ", "files.test"),
        ("https://files.test/", "files.test"),
        ("http://files.test:08080", "files.test:8080"),
        ("[0:0::1]:80", "[::1]:80"),
    ],
)
def test_a_host_may_be_typed_in_any_clear_way(typed, host):
    assert parse_host(typed) == host


@pytest.mark.parametrize(
    "typed", ["", "*", "*.test", "a.test/path", "u:secret@a.test", "a.test:0", "a.test:65536", "a b", "[:]"]
)
def test_anything_else_is_not_a_host(typed):
    with pytest.raises(ValueError, match="HOST or HOST:PORT") as caught:
        parse_host(typed)
    assert "secret" not in str(caught.value)


@given(st.text("aZ1.-_:[]/ h", max_size=12))
def test_a_parsed_host_parses_to_itself(text):
    with suppress(ValueError):
        text = parse_host(text)
        try:
            again = parse_host(text)
        except ValueError:
            again = None
        assert again == text


@pytest.mark.parametrize(
    "url", ["https://files.test/a", "http://FILES.test.:8080/a..b?up=..", "https://narrow.test/", "http://[::1]:8080/a"]
)
def test_allowed(url):
    assert HOSTS.check_request(url) is None


@pytest.mark.parametrize(
    ("url", "code", "offered"),
    [
        ("https://sub.files.test/a", "needs-network", ("sub.files.test",)),
        ("https://files.test.evil.test/a", "needs-network", ("files.test.evil.test",)),
        ("https://files.test@evil.test/a", "needs-network", ("evil.test",)),
        ("http://narrow.test/a", "needs-network", ("narrow.test",)),
        ("https://narrow.test:8443/a", "needs-network", ("narrow.test:8443",)),
        ("http://169.254.1.1/a", "needs-network", ()),
        ("https://files.test/a?access_token=abc", "credential-refused", ()),
        ("https://user:abc@files.test/a", "credential-refused", ()),
        ("https://files.test/a/%2e%2e/b", "bad-url", ()),
        ("https://files.test/a\\..\\b", "bad-url", ()),
        ("https://files.test:99999/a", "bad-url", ()),
        ("ftp://files.test/a", "bad-url", ()),
        ("https://files.test/" + "a" * 2000, "bad-url", ()),
    ],
    ids=lambda value: str(value)[:40],
)
def test_refused(url, code, offered):
    with pytest.raises(DownloadError) as caught:
        HOSTS.check_request(url)
    assert (caught.value.code, caught.value.hosts_to_allow) == (code, offered)
    assert "abc" not in caught.value.message


@given(st.sampled_from(["http://", "https://", ""]), st.text("files.test@:/[]\\#?%0 \n", max_size=25))
def test_any_text_is_allowed_only_on_an_allowed_host(scheme, rest):
    with suppress(DownloadError):
        HOSTS.check_request(scheme + rest)
        assert rest.startswith("files.test")


@pytest.mark.parametrize(
    "address", ["10.1.2.3", "127.0.0.1", "0.0.0.0", "::1", "::ffff:192.168.0.1", "fd12::1", "100.64.0.1"]
)
def test_a_name_alone_does_not_allow_an_internal_address(address):
    with pytest.raises(DownloadError, match="worker's own machine or network"):
        HOSTS.check_address("https://files.test/a", address)
    HOSTS.check_address("https://narrow.test/a", address)


def test_a_host_with_a_port_allows_a_source_s_urls_on_that_port_only():
    allowed = AllowedAddresses(frozenset({"forge.test:443"}), local_paths=False)
    allowed.check("https://forge.test/a.git")
    for url in ("http://forge.test/a.git", "https://forge.test:99999/a", "git@forge.test:a.git", "ssh://forge.test/a"):
        with pytest.raises(InputError, match="not an allowed host"):
            allowed.check(url)


@pytest.mark.parametrize(
    "setting",
    [
        "https://a.test=https://m.test/a/, https://a.test=http://n.test",
        '{"https://a.test/": ["https://m.test/a/", "http://n.test"]}',
    ],
)
def test_mirrors_are_read_in_order(setting, monkeypatch):
    monkeypatch.setenv("WHEELYARD_DOWNLOAD_MIRRORS", setting)
    assert load_settings().download_mirrors == {"https://a.test/": ("https://m.test/a/", "http://n.test/")}


@pytest.mark.parametrize(
    "setting", ["a.test=https://m.test", "https://a.test", "https://a.test=/folder", '{"a": 1}', "{"]
)
def test_a_bad_mirror_is_named(setting, monkeypatch):
    monkeypatch.setenv("WHEELYARD_DOWNLOAD_MIRRORS", setting)
    with pytest.raises(InputError, match="WHEELYARD_DOWNLOAD_MIRRORS"):
        load_settings()
