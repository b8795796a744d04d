"""Threads and kept streams change no byte of a wheel."""

import io
import os
import subprocess
import tempfile
import zipfile
import zlib
from pathlib import Path
from random import Random
from types import SimpleNamespace
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.projects import write
from wheelyard.workers.inside import deflating, wheelzip
from wheelyard.workers.inside.deflating import CHUNK, Deflater, KeptStreams
from wheelyard.workers.inside.revision_2 import behaviour as revision_2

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
    """Gains an entry for each block that a Deflater compresses."""
    calls = []
    counting = {"compressobj": lambda *options, **more: calls.append(options) or zlib.compressobj(*options, **more)}
    monkeypatch.setattr(deflating, "zlib", SimpleNamespace(**vars(zlib) | counting))
    return calls


def unpacked(wheel, names):
    with zipfile.ZipFile(io.BytesIO(wheel)) as archive:
        return {name: archive.read(name) for name in names}


some_files = st.lists(st.sampled_from([0, 100, 32 << 10, 200_000, CHUNK, CHUNK + 1, 3 * CHUNK]), max_size=3).map(
    lambda sizes: {f"{number}é.so": content(size) for number, size in enumerate(sizes)}
)


@settings(max_examples=10)
@given(some_files, st.integers(2, 4))
def test_a_wheel_has_the_same_bytes_for_any_job_count_and_cache(files, jobs):
    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryDirectory() as cache:
        alone = packed(Path(name), files, Deflater())
        assert unpacked(alone, files) == files
        for _ in ("empty", "full"):
            assert packed(Path(name), files, Deflater(jobs, KeptStreams(cache, 1 << 30, ""))) == alone


def test_blocks_cost_little_space_and_another_program_reads_them(tmp_path, deflated):
    files = {"large.so": content(5 * CHUNK + 7)}
    in_one_pass, in_blocks = packed(tmp_path, files), packed(tmp_path, files, Deflater(2))
    assert len(deflated) == 6
    assert len(in_blocks) < 1.005 * len(in_one_pass)
    # gzip does not use zlib.
    stream, [data] = in_blocks[30 + len("large.so") :], files.values()
    size = zipfile.ZipFile(io.BytesIO(in_blocks)).getinfo("large.so").compress_size
    trailer = zlib.crc32(data).to_bytes(4, "little") + len(data).to_bytes(4, "little")
    as_gzip = b"\x1f\x8b\x08" + bytes(7) + stream[:size] + trailer
    assert subprocess.run(["gzip", "-d"], input=as_gzip, capture_output=True, check=True).stdout == data


@settings(max_examples=10)
@given(some_files, st.integers(1, 3))
def test_revision_2_has_the_bytes_that_zipfile_alone_writes(files, jobs):
    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryDirectory() as cache:
        kept = KeptStreams(cache, 1 << 30, "")
        packed(Path(name), files, Deflater(jobs, kept))
        with mock.patch.object(deflating, "DEFLATES_IN_BLOCKS", revision_2.DEFLATES_IN_BLOCKS):
            for _ in ("with revision 3's streams", "with its own"):
                assert packed(Path(name), files, Deflater(jobs, kept)) == packed(Path(name), files)


def test_a_stream_that_is_longer_than_its_file_is_written_whole(tmp_path):
    files = {"noise": Random(0).randbytes(2 * CHUNK)}
    assert unpacked(packed(tmp_path, files, Deflater()), files) == files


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
