"""Threads and kept streams change no byte of a wheel."""

import os
import tempfile
import zlib
from pathlib import Path
from random import Random
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.projects import write
from wheelyard.workers.inside import deflating, wheelzip
from wheelyard.workers.inside.deflating import CHUNK, Deflater, KeptStreams

INFO = {"demo-1.0.dist-info/METADATA": "Name: demo\n", "demo-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\n"}


def content(size, seed=0):
    """Random stretches and repeats, as in a binary."""
    random = Random(seed)
    pieces = [random.randbytes(200) for _ in range(300)]
    return b"".join(random.choices(pieces, k=size // 200 + 1))[:size]


def packed(folder, files, deflater=None):
    unpacked = write(Path(tempfile.mkdtemp(dir=folder)), INFO)
    for name, data in files.items():
        (unpacked / name).write_bytes(data)
    with deflater or Deflater():
        return wheelzip.pack(unpacked, "demo-1.0-py3-none-any.whl", folder, 10**9, None, deflater=deflater).read_bytes()


@pytest.fixture
def kept(tmp_path):
    (tmp_path / "kept").mkdir()
    return KeptStreams(str(tmp_path / "kept"), 1 << 30, "zlib-1")


@pytest.fixture
def deflated(monkeypatch):
    """Gains an entry for each file that a Deflater compresses."""
    calls = []
    counting = {"compressobj": lambda *options: calls.append(options) or zlib.compressobj(*options)}
    monkeypatch.setattr(deflating, "zlib", SimpleNamespace(**vars(zlib) | counting))
    return calls


@settings(max_examples=10)
@given(st.lists(st.sampled_from([0, 100, 32 << 10, 200_000, CHUNK, CHUNK + 1]), max_size=3), st.integers(1, 3))
def test_a_wheel_has_the_bytes_that_zipfile_alone_writes(sizes, jobs):
    files = {f"{number}é.so": content(size) for number, size in enumerate(sizes)}
    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryDirectory() as cache:
        alone = packed(Path(name), files)
        for _ in ("empty", "full"):
            assert packed(Path(name), files, Deflater(jobs, KeptStreams(cache, 1 << 30, ""))) == alone


def test_a_stream_that_is_longer_than_its_file_is_written_whole(tmp_path):
    files = {"noise": Random(0).randbytes(2 * CHUNK)}
    assert packed(tmp_path, files, Deflater()) == packed(tmp_path, files)


def test_only_a_changed_file_or_another_zlib_is_compressed_again(tmp_path, kept, deflated):
    files = {"one.so": content(200_000, 1), "two.so": content(200_000, 2)}
    packed(tmp_path, files, Deflater(2, kept))
    assert len(deflated) == 2
    files["two.so"] = content(200_000, 3)
    assert packed(tmp_path, files, Deflater(2, kept)) == packed(tmp_path, files)
    assert len(deflated) == 3
    packed(tmp_path, files, Deflater(2, KeptStreams(kept.folder, kept.size, "zlib-2")))
    assert len(deflated) == 5


@pytest.mark.parametrize("damage", ["flipped", "cut", "emptied", "extended", "swapped"])
def test_a_damaged_stream_is_a_miss_and_is_replaced(tmp_path, kept, deflated, damage):
    files = {"one.so": content(200_000, 1), "two.so": content(200_000, 2)}
    whole = packed(tmp_path, files, Deflater(1, kept))
    entry, other = Path(kept.folder).iterdir()
    good = entry.read_bytes()
    damaged = {"flipped": bytes([good[0] ^ 1]) + good[1:], "cut": good[:-100], "emptied": b"", "extended": good + b"\0"}
    entry.write_bytes(damaged.get(damage, other.read_bytes()))
    assert packed(tmp_path, files, Deflater(1, kept)) == whole
    assert (len(deflated), entry.read_bytes()) == (3, good)


def test_a_cache_that_cannot_be_used_stops_nothing(tmp_path):
    files, gone = {"one.so": content(200_000)}, KeptStreams(str(tmp_path / "gone"), 1 << 30, "")
    assert packed(tmp_path, files, Deflater(1, gone)) == packed(tmp_path, files)


def test_what_was_used_longest_ago_goes_at_the_size_limit(tmp_path, kept, deflated):
    often, once, new = ({"file": Random(seed).randbytes(200_000)} for seed in range(3))
    room_for_two = KeptStreams(kept.folder, 450_000, "")
    for files in (often, once):
        packed(tmp_path, files, Deflater(1, room_for_two))
    for entry in Path(kept.folder).iterdir():
        os.utime(entry, (0, 0))
    for files in (often, new, often, new):
        packed(tmp_path, files, Deflater(1, room_for_two))
    assert (len(deflated), len(list(Path(kept.folder).iterdir()))) == (3, 2)
