"""A stored file that is damaged is never served, and is served again once a build has made it anew."""

import hashlib
import random

import httpx
import pytest

from support.damage import DAMAGES, make_unreadable
from support.projects import make_wheel
from support.service import listening, problem
from wheelyard.client.api import Client
from wheelyard.core.damage import DamagedError
from wheelyard.core.errors import ServiceError
from wheelyard.core.files import CHUNK
from wheelyard.core.records import Wheel
from wheelyard.service.maintenance.checking import check_store
from wheelyard.storage.folder import FolderStorage


def stored(site, content):
    return site.service.artifacts.own_path(hashlib.sha256(content).hexdigest())


@pytest.mark.slow
@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_wheel_is_refused_until_it_is_built_again(site, tmp_path, damage, caplog):
    wheel = make_wheel(tmp_path, "demo", "1.0")
    url = site.publish(wheel)["wheels"][0]["url"]
    assert site.admin.get(url).content == wheel.read_bytes()
    DAMAGES[damage](stored(site, wheel.read_bytes()))

    for headers in ({"Range": "bytes=0-9"}, {}):
        refusal = problem(site.admin.get(url, headers=headers), 503)
        assert (refusal["code"], wheel.name in refusal["detail"]) == ("store-damaged", True)
    assert not stored(site, wheel.read_bytes()).exists()
    assert sum(wheel.name in message for message in caplog.messages) == 1
    assert "wheelyard_damaged_files 1.0" in site.admin.get("/metrics").text

    site.publish(wheel)
    assert site.admin.get(url).content == wheel.read_bytes()
    assert check_store(site.service, quick=False).faults == []


def test_a_wheel_that_the_disk_cannot_read_is_refused_until_it_is_built_again(site, tmp_path):
    wheel = make_wheel(tmp_path, "demo", "1.0")
    url = site.publish(wheel)["wheels"][0]["url"]
    make_unreadable(stored(site, wheel.read_bytes()))
    assert problem(site.admin.get(url), 503)["code"] == "store-damaged"
    assert [fault.partition(":")[0] for fault in check_store(site.service, quick=False).faults] == ["Damaged"]
    assert stored(site, wheel.read_bytes()).exists()
    site.publish(wheel)
    assert site.admin.get(url).content == wheel.read_bytes()


def test_damaged_metadata_is_taken_from_the_wheel_again(site, tmp_path):
    url = site.publish(make_wheel(tmp_path, "demo", "1.0"))["wheels"][0]["url"] + ".metadata"
    metadata = site.admin.get(url).content
    DAMAGES["disguised"](stored(site, metadata))
    assert site.admin.get(url).content == metadata


def test_a_damaged_companion_is_replaced_by_that_of_a_later_build(site, tmp_path):
    wheel = make_wheel(tmp_path, "demo", "1.0")
    url = site.publish(wheel, lock=b'{"first": 1}')["wheels"][0]["lock_url"]
    DAMAGES["flipped"](stored(site, b'{"first": 1}'))
    problem(site.admin.get(url), 503)
    site.publish(wheel, lock=b'{"second": 1}')
    assert site.admin.get(url).content == b'{"second": 1}'
    assert check_store(site.service, quick=False).faults == []


def test_an_unchanged_wheel_is_not_read_whole_again(site, tmp_path, monkeypatch):
    url = site.publish(make_wheel(tmp_path, "demo", "1.0"))["wheels"][0]["url"]
    spans, read = [], FolderStorage.read
    monkeypatch.setattr(FolderStorage, "read", lambda *args, **more: spans.append(args[2:4]) or read(*args, **more))
    assert site.admin.head(url).status_code == 200
    assert site.admin.get(url, headers={"Range": "bytes=10-19"}).status_code == 206
    assert spans == [(10, 20)]


def test_reading_stops_before_a_byte_that_was_damaged_meanwhile(site):
    content, store = random.Random(0).randbytes(3 * CHUNK), site.service.artifacts
    chunks = store.read(store.add(content).sha256)
    assert next(chunks) == content[:CHUNK]
    DAMAGES["disguised"](stored(site, content))
    with pytest.raises(DamagedError):
        next(chunks)


def test_reading_goes_on_when_the_same_bytes_are_stored_again(site):
    content, store = random.Random(0).randbytes(3 * CHUNK), site.service.artifacts
    chunks = store.read(store.add(content).sha256)
    first = next(chunks)
    store.add(content)
    assert first + b"".join(chunks) == content


@pytest.mark.slow
def test_a_download_breaks_off_when_its_wheel_is_damaged_meanwhile(site, tmp_path):
    wheel = make_wheel(tmp_path, "demo", "1.0", more={"data": random.Random(0).randbytes(40 * CHUNK)})
    published, content, received = site.publish(wheel)["wheels"][0], wheel.read_bytes(), bytearray()
    with listening(site) as url, httpx.stream("GET", url + httpx.URL(published["url"]).path) as response:
        DAMAGES["disguised"](stored(site, content))
        with pytest.raises(httpx.RemoteProtocolError):
            list(map(received.extend, response.iter_bytes()))
    assert content.startswith(received)


@pytest.mark.slow
def test_the_client_passes_the_refusal_on_and_writes_nothing(site, tmp_path):
    built = make_wheel(tmp_path, "demo", "1.0")
    wheel = Wheel(**site.publish(built)["wheels"][0])
    DAMAGES["cut"](stored(site, built.read_bytes()))
    with listening(site) as url, pytest.raises(ServiceError, match="is damaged or missing"):
        Client(url, None, patience_seconds=20, warn=print).download(wheel, tmp_path / "out")
    assert list((tmp_path / "out").iterdir()) == []
