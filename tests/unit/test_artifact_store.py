import os
import time

import pytest

from wheelyard.core.damage import DamagedError
from wheelyard.core.settings import Settings
from wheelyard.storage import store as store_module
from wheelyard.storage.folder import FolderStorage
from wheelyard.storage.store import ArtifactStore


@pytest.fixture
def store(tmp_path):
    return ArtifactStore(Settings(data=tmp_path / "data", cache=tmp_path / "cache"))


@pytest.fixture
def stopped_clock(monkeypatch):
    """As within one tick of the file system's clock, where a write of the same size keeps the file's version."""
    monkeypatch.setattr(store_module, "seconds_until_settled", lambda _: 0.01)
    monkeypatch.setattr("wheelyard.storage.folder.fingerprint", lambda status: str(status.st_size))


@pytest.mark.usefixtures("stopped_clock")
def test_damage_in_the_tick_of_the_first_check_is_found_by_the_next(store):
    sha256 = store.add(b"right").sha256
    store.path_if_just_added(sha256).write_bytes(b"wrong")

    assert store.path_if_just_added(sha256) is None
    with pytest.raises(DamagedError):
        store.path(sha256)
    assert store.was_lost(sha256)


@pytest.mark.parametrize("from_file", [False, True])
@pytest.mark.parametrize("stored", [b"right", b"wrong", b"right, and more", b""])
def test_a_write_leaves_its_content_and_a_new_time_whatever_was_there(tmp_path, stored, from_file):
    storage, source = FolderStorage(tmp_path / "store"), tmp_path / "source"
    source.write_bytes(b"right")
    storage.write("a/b", stored)
    os.utime(storage.local_path("a/b"), (1000, 1000))

    storage.write("a/b", source if from_file else b"right")

    assert b"".join(storage.read("a/b")) == b"right"
    assert storage.entry("a/b").written_at > time.time() - 3600
