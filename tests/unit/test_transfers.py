"""A download arrives whole and unmixed, or not at all, whatever its servers do."""

import hashlib
import random
import socket
import threading
from contextlib import closing

import pytest

from support.download_servers import DownloadServer, first_half
from support.servers import free_port
from wheelyard.core import limits
from wheelyard.core.progress import Progress
from wheelyard.core.settings import Settings
from wheelyard.workers.downloads.allowance import Allowance
from wheelyard.workers.downloads.errors import DownloadError
from wheelyard.workers.downloads.hosts import DownloadHosts
from wheelyard.workers.downloads.origins import Origins
from wheelyard.workers.downloads.transfer import Transfer

pytestmark = pytest.mark.slow

CONTENT = random.Random(1).randbytes(200_000)
OTHER = random.Random(2).randbytes(200_000)


class Impatient(Progress):
    def sleep(self, seconds):
        self.check()


@pytest.fixture
def origin(tmp_path):
    with DownloadServer(tmp_path / "origin", tls=None) as running:
        running.add("a.bin", CONTENT)
        yield running


@pytest.fixture
def mirror(tmp_path):
    with DownloadServer(tmp_path / "mirror", tls=None) as running:
        yield running


@pytest.fixture
def download(tmp_path, origin):
    """Return what a tool that reads along would get."""

    def run(url=f"{origin.url}/a.bin", hosts=(origin.host,), mirrors=(), expected=None):
        listed = ",".join(f"{origin.url}/={each}" for each in mirrors)
        settings = Settings(cache=tmp_path / "cache", download_mirrors=listed, download_tries=3)
        with closing(Origins(settings, DownloadHosts(frozenset(hosts)))) as origins:
            transfer = Transfer(url, tmp_path / "file", origins, Allowance(), Impatient(print), None, expected)
            assert transfer.run().sha256 == hashlib.sha256(transfer.path.read_bytes()).hexdigest()
        ours, theirs = socket.socketpair()
        threading.Thread(target=lambda: (transfer.send(ours, lambda: None), ours.close())).start()
        with theirs, theirs.makefile("rb") as stream:
            return stream.read()

    return run


def refusal_of(download, **options):
    with pytest.raises(DownloadError) as caught:
        download(**options)
    return caught.value


def test_a_server_that_drops_every_transfer_halfway_sends_each_byte_once(origin, download):
    origin.part_to_send = first_half
    assert download() == CONTENT
    assert len(origin.sent) > 10
    assert sum(origin.sent) == len(CONTENT)


def test_a_server_that_cannot_resume_is_read_again_from_the_start(origin, download):
    cuts = iter([1000, 1000, 500, 90_000, 90_000, 0, None])
    origin.has_ranges, origin.part_to_send = False, lambda body: body[: next(cuts)]
    assert download() == CONTENT


@pytest.mark.parametrize("seed", range(10))
def test_any_series_of_breaks_gives_the_same_bytes(origin, mirror, download, seed):
    chance = random.Random(seed)
    mirror.add("a.bin", CONTENT)
    for server in (origin, mirror):
        server.has_ranges = server is origin or chance.random() < 0.5
    mirror.part_to_send = lambda body: body[: chance.choice([0, 0, chance.randrange(len(body))])]
    origin.part_to_send = lambda body: body if len(origin.sent) > 2 else body[: chance.randrange(len(body))]
    assert download(mirrors=[mirror.url]) == CONTENT


def test_a_server_that_never_gets_further_is_given_up(origin, download):
    origin.has_ranges, origin.part_to_send = False, first_half
    error = refusal_of(download)
    assert (error.code, f"{origin.url}/a.bin could not be downloaded" in error.message) == ("download-failed", True)
    assert len(origin.requests) < 10


@pytest.mark.parametrize("has_ranges", [True, False])
@pytest.mark.parametrize("new", [OTHER, CONTENT + b"more", CONTENT[:10]], ids=["same size", "longer", "shorter"])
def test_a_file_that_changes_between_two_parts_is_never_spliced(origin, download, has_ranges, new):
    def cut_and_change(body):
        origin.add("a.bin", new)
        origin.part_to_send = lambda whole: whole
        return first_half(body)

    origin.has_ranges, origin.part_to_send = has_ranges, cut_and_change
    error = refusal_of(download)
    assert (error.code, error.stops_build) == ("download-changed", True)


def test_mirrors_are_tried_in_order_and_then_the_address(origin, mirror, download):
    dead = f"http://127.0.0.1:{free_port()}"
    mirror.add("full/a.bin", CONTENT)
    assert download(mirrors=[dead, f"{mirror.url}/empty/", f"{mirror.url}/full/", f"{mirror.url}/last/"]) == CONTENT
    assert (mirror.paths, origin.paths) == (["/empty/a.bin", "/full/a.bin"], [])
    assert download(mirrors=[dead, f"{mirror.url}/empty/"]) == CONTENT
    assert origin.paths == ["/a.bin"]


def test_a_dead_mirror_does_not_hide_what_the_address_answers(origin, mirror, download):
    dead = [f"http://127.0.0.1:{free_port()}"]
    origin.redirects["/moved/"] = f"{mirror.url}/"
    assert refusal_of(download, url=f"{origin.url}/absent", mirrors=dead).status == 404
    assert refusal_of(download, url=f"{origin.url}/moved/a.bin", mirrors=dead).hosts_to_allow == (mirror.host,)


def test_a_mirror_gets_its_login_and_nobody_else_sees_it(origin, mirror, download, capsys):
    mirror.require_login("team", "hunter2")
    mirror.redirects["/a.bin"] = f"{origin.url}/absent"
    assert download(mirrors=[f"http://team:hunter2@{mirror.host}/"]) == CONTENT
    assert mirror.requests[0][1]["Authorization"] == mirror.password
    assert [headers.get("Authorization") for _, headers in origin.requests] == [None, None]
    assert "hunter2" not in capsys.readouterr().out


def test_with_a_known_hash_a_mirror_with_other_content_is_passed_over(origin, mirror, download):
    mirror.add("a.bin", OTHER + OTHER)
    assert download(mirrors=[mirror.url], expected=hashlib.sha256(CONTENT).hexdigest()) == CONTENT
    error = refusal_of(download, expected="0" * 64)
    assert error.code == "download-changed"
    assert hashlib.sha256(CONTENT).hexdigest() in error.message


def test_a_busy_server_is_asked_again_and_a_missing_file_is_not(origin, download):
    origin.failures["/a.bin"] = 2
    assert download() == CONTENT
    assert refusal_of(download, url=f"{origin.url}/absent").status == 404
    assert origin.paths == ["/a.bin"] * 3 + ["/absent"]


def test_a_redirect_is_followed_only_to_an_allowed_host(origin, mirror, download):
    origin.redirects["/moved/"] = f"{mirror.url}/"
    mirror.add("a.bin", OTHER)
    error = refusal_of(download, url=f"{origin.url}/moved/a.bin")
    assert (error.code, error.hosts_to_allow, mirror.requests) == ("needs-network", (mirror.host,), [])
    assert f"{origin.url}/moved/a.bin redirects" in error.message
    assert download(url=f"{origin.url}/moved/a.bin", hosts=[origin.host, mirror.host]) == OTHER


def test_a_name_that_leads_to_loopback_must_be_allowed_with_its_port(origin, download):
    """The C library resolves 127.1 as a hostile name server would any name."""
    url = f"http://127.1:{origin.port}/a.bin"
    error = refusal_of(download, url=url, hosts=["127.1"])
    assert (error.code, origin.requests) == ("private-address", [])
    assert download(url=url, hosts=error.hosts_to_allow) == CONTENT


def test_a_name_that_resolves_to_loopback_only_when_it_is_connected_to_gets_no_request(origin, download, monkeypatch):
    resolve = socket.getaddrinfo

    def rebind(host, port, *arguments, **options):
        is_only_checked = port is None
        return resolve("192.0.2.1" if is_only_checked else "127.0.0.1", port, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", rebind)
    error = refusal_of(download, url=f"http://files.test:{origin.port}/a.bin", hosts=["files.test"])
    assert (error.code, origin.requests) == ("private-address", [])


def test_a_file_past_the_limit_is_refused_before_its_body_and_no_mirror_is_tried(origin, mirror, download, monkeypatch):
    monkeypatch.setattr(limits, "LARGEST_BUILD_DOWNLOADS", len(CONTENT) - 1)
    mirror.add("a.bin", CONTENT)
    error = refusal_of(download, mirrors=[mirror.url])
    assert (error.code, error.stops_build, origin.requests) == ("download-too-large", True, [])
