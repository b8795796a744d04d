"""Every lock that a release wrote still gives the wheel that it names, byte for byte."""

import hashlib

import pytest

from compatibility.later_version import make_later_version
from compatibility.locks import lock_names, own_image, stored_lock

pytestmark = pytest.mark.sandbox

_WITH_AN_OWN_IMAGE = [name for name in lock_names() if name.endswith("own-image")]
# These need large toolchains of their own.
_LONG = ("cuda", "windows")
_VERSIONS = ("today", "later")


def _is_long(name, version):
    """Of the later version's rebuilds, CI runs those whose bytes depend on the digest."""
    return name.endswith(_LONG) or (version == "later" and not name.endswith("branch"))


_OTHERS = [
    pytest.param(name, version, marks=[pytest.mark.long] if _is_long(name, version) else [])
    for name in lock_names()
    for version in _VERSIONS
    if name not in _WITH_AN_OWN_IMAGE
]


@pytest.fixture
def wheelyard(wheelyard, version, tmp_path):
    """Today's command, or that of a version with other defaults, fields and layers."""
    if version == "later":
        wheelyard.variables["PYTHONPATH"] = str(make_later_version(tmp_path / "later"))
        assert '"default": "14"' in wheelyard.run("recipe", "schema").stdout, "the changed copy did not run"
    return wheelyard


@pytest.fixture
def toolchain_only(cache, tmp_path):
    """A cache that shares only layers and downloads, so that no requirement built by an earlier run is reused."""
    (tmp_path / "cache").mkdir()
    for name in ("layers", "downloads"):
        (cache / name).mkdir(parents=True, exist_ok=True)
        (tmp_path / "cache" / name).symlink_to(cache / name)
    return tmp_path / "cache"


def assert_same_wheel(outcome, lock):
    [recorded] = lock.document["wheels"]
    assert outcome.code == 0, outcome.stdout + outcome.log
    assert outcome.build["verdict"] == "reproducible"
    assert outcome.wheel.name == recorded["filename"]
    assert hashlib.sha256(outcome.wheel.read_bytes()).hexdigest() == recorded["sha256"]


@pytest.mark.parametrize(("name", "version"), _OTHERS)
def test_a_stored_lock_gives_the_same_wheel(name, wheelyard, tmp_path, server, toolchain_only):
    lock = stored_lock(name, tmp_path, server)
    assert_same_wheel(lock.rebuild(wheelyard, cache=toolchain_only), lock)


@pytest.mark.long
@pytest.mark.docker
@pytest.mark.parametrize("version", _VERSIONS)
@pytest.mark.parametrize("name", _WITH_AN_OWN_IMAGE)
def test_a_stored_lock_with_an_own_image_gives_the_same_wheel(name, wheelyard, tmp_path, server):
    lock = stored_lock(name, tmp_path, server)
    with own_image(wheelyard):
        assert_same_wheel(lock.rebuild(wheelyard, sandbox="docker"), lock)
