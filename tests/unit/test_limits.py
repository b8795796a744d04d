import io
import random
import tarfile
import time
import tracemalloc
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.projects import make_tar, make_wheel
from wheelyard.core.archives import CheckedZip
from wheelyard.core.errors import WheelyardError
from wheelyard.core.limits import DEEPEST_JSON, DEEPEST_PATH, LARGEST_LOCK, LARGEST_TAR_HEADER
from wheelyard.core.progress import Progress
from wheelyard.core.retention import Item, Retention
from wheelyard.wheels.artifacts import read_wheel
from wheelyard.workers.lock.reading import read_lock
from wheelyard.workers.runtime.log_cap import LogCap
from wheelyard.workers.sources.archives import unpack


@given(st.permutations(["30 days", "7", "1.5GiB"]), st.sampled_from([",", " , "]), st.booleans())
def test_retention_limits_are_parsed_in_any_order(parts, comma, upper):
    text = comma.join(parts)
    assert Retention.parse(text.upper() if upper else text) == Retention(30 * 86400, 7, 3 << 29)


@pytest.mark.parametrize("text", ["", "30m", "-1", "1,000", "5 G", "forever,3", "1d,2d"])
def test_a_limit_that_could_be_misread_is_refused(text):
    with pytest.raises(ValueError, match=r"is not a valid limit|twice"):
        Retention.parse(text)


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 2)), max_size=12), st.integers(0, 5), st.integers(0, 30))
def test_retention_keeps_the_newest_items_of_each_group_within_the_limits(entries, count, size):
    items = [Item(age, weight, time.time() - 100 * age, group) for age, (weight, group) in enumerate(entries)]
    going = Retention(950, count, size).beyond(items)
    staying = [item for item in items if item not in going]
    assert sum(item.size for item in staying) <= size
    assert all(item.subject < 10 and sum(other.group == item.group for other in staying) <= count for item in staying)
    assert all(kept.subject < gone.subject for kept in staying for gone in going if kept.group == gone.group)
    assert Retention().beyond(items) == []


@given(st.lists(st.integers(0, 60), min_size=1, max_size=300))
def test_a_capped_log_keeps_its_head_and_tail_and_counts_the_rest(lengths):
    cap, lines = LogCap(2000), [f"{number} {'x' * length}" for number, length in enumerate(lengths)]
    stored = [kept for line in lines for kept in cap.admit([line])] + cap.release()
    own = [line for line in stored if line[0].isdigit()]
    left_out = sum(int(line[1:].split()[0]) for line in stored if line.startswith("["))
    assert own[0] == lines[0]
    assert own[-1] == lines[-1]
    assert len(own) + left_out == len(lines)
    assert sum(map(len, own)) < 2000


def test_a_zip_bomb_is_refused_before_unpacking(tmp_path):
    wheel = make_wheel(tmp_path, "demo", "1.0")
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.writestr("zeros", "")
        archive.getinfo("zeros").file_size = 1 << 30
    with pytest.raises(WheelyardError, match="zip bomb"):
        read_wheel(wheel, wheel.name)
    with pytest.raises(WheelyardError, match="zip bomb"):
        unpack(wheel, "it", tmp_path / "out", Progress(print), strip_top=True)
    assert list((tmp_path / "out").iterdir()) == []


@pytest.mark.slow
@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_zip_member_that_lies_about_its_size_is_refused_in_little_memory(tmp_path, method):
    with zipfile.ZipFile(wheel := tmp_path / "demo-1.0-py3-none-any.whl", "w", method) as archive:
        archive.writestr(name := "demo-1.0.dist-info/METADATA", bytes(24 << 20))
        archive.getinfo(name).file_size = 100
    tracemalloc.start()
    try:
        with pytest.raises(WheelyardError, match="Bad CRC"):
            unpack(wheel, "it", tmp_path / "out", Progress(print), strip_top=True)
        if method != zipfile.ZIP_DEFLATED:  # of which as much is inflated as METADATA may have
            with pytest.raises(WheelyardError, match="Bad CRC"):
                read_wheel(wheel, wheel.name)
        assert tracemalloc.get_traced_memory()[1] < 12 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
@pytest.mark.parametrize("size", [0, 1, 70_000])
def test_a_zip_member_is_read_whatever_its_compression(tmp_path, method, size):
    content = (random.Random(0).randbytes(30_000) * 3)[:size]
    with zipfile.ZipFile(tmp_path / "a.zip", "w", method) as archive:
        archive.writestr("a", content)
    with CheckedZip(tmp_path / "a.zip") as archive, archive.open("a") as member:
        assert member.read() == content
        member.seek(size // 2)
        assert member.read(10) == content[size // 2 :][:10]


def test_a_tar_bomb_made_of_hard_links_is_refused(tmp_path):
    with tarfile.open(tmp_path / "links.tar", "w") as archive:
        member = tarfile.TarInfo("one")
        member.size = 1 << 20
        archive.addfile(member, io.BytesIO(bytes(member.size)))
        for number in range(600):
            link = tarfile.TarInfo(f"copy{number}")
            link.type, link.linkname = tarfile.LNKTYPE, f"./copy{number - 1}" if number else "one"
            archive.addfile(link)
    with pytest.raises(WheelyardError, match="zip bomb"):
        unpack(tmp_path / "links.tar", "it", tmp_path / "out", Progress(print), strip_top=True)


def test_a_hard_link_becomes_a_copy_of_what_its_target_then_was(tmp_path):
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as archive:
        for name, content in [("one", b"old"), ("link", "./one"), ("one", b"new"), ("two", "one"), ("one", "one")]:
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.LNKTYPE, content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    unpack(tmp_path / "a.tar.gz", "it", tmp_path / "out", Progress(print), strip_top=False)
    found = {path.name: path.read_text() for path in (tmp_path / "out").iterdir()}
    assert found == {"one": "new", "link": "old", "two": "new"}


def test_the_nesting_of_an_archive_is_limited(tmp_path):
    def unpacked(depth):
        archive = make_tar(tmp_path / "a.tar", {"/".join("a" * depth): "text"})
        unpack(archive, "it", tmp_path / "out", Progress(print), strip_top=False)
        return tmp_path.joinpath("out", *"a" * depth).read_text()

    assert unpacked(DEEPEST_PATH) == "text"
    with pytest.raises(WheelyardError, match="more than 200 levels"):
        unpacked(DEEPEST_PATH + 1)


@pytest.mark.parametrize(
    ("headers", "said"), [({"comment": "x" * LARGEST_TAR_HEADER}, "larger than 1 MiB"), ({"size": "-1536"}, "")]
)
def test_a_tar_header_cannot_fill_the_memory_or_lead_back_to_itself(tmp_path, headers, said):
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("first"))
        member = tarfile.TarInfo("second")
        member.pax_headers = headers
        archive.addfile(member)
    with pytest.raises(WheelyardError, match=f"cannot be unpacked.*{said}"):
        unpack(tmp_path / "a.tar.gz", "it", tmp_path / "out", Progress(print), strip_top=False)


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: b"{}".ljust(LARGEST_LOCK + 1), "larger than 16 MiB"),
        (lambda: b"[" * (DEEPEST_JSON + 1), "nested more than 100 levels"),
        (lambda: b'{"inputs": {"variant": "\\ud800"}}', "it is not JSON.*surrogates"),
        (lambda: b"PK\x03\x04\x14", "it is a wheel"),
        (lambda: b"\x1f\x8b\x08", "it is compressed"),
    ],
)
def test_a_lock_past_a_limit_or_of_another_kind_is_named_as_such(make, said):
    with pytest.raises(WheelyardError, match=said):
        read_lock(make(), "it")
