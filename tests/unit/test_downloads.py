import hashlib
import ssl
import zlib
from contextlib import suppress

import pytest
import trustme

from support.damage import make_unreadable
from support.servers import FileHandler, FileServer
from wheelyard.core.addresses import AllowedAddresses
from wheelyard.core.downloads import Downloader
from wheelyard.core.errors import BuildFailedError, CancelledError, InputError, ServiceError
from wheelyard.core.limits import LARGEST_DOWNLOAD
from wheelyard.core.progress import Progress

pytestmark = pytest.mark.slow

SHA256 = hashlib.sha256(b"content").hexdigest()


@pytest.fixture
def url(server):
    (server.folder / "file").write_bytes(b"content")
    return f"{server.url}/file"


@pytest.fixture
def downloader(tmp_path):
    return Downloader(tmp_path / "downloads", tries=3)


def test_a_download_is_retried_with_backoff_and_then_cached(server, url, downloader):
    server.failures["/file"], said = 2, []
    assert downloader.fetch(url, SHA256, Progress(said.append)) == SHA256
    assert [line.rpartition(" in ")[2] for line in said] == ["0.5 s", "1 s"]
    downloader.fetch(url, SHA256, Progress(print))
    assert len(server.requests) == 3
    assert downloader.store.path(SHA256).read_bytes() == b"content"


def test_a_cached_file_that_the_disk_cannot_read_is_downloaded_again(url, downloader):
    make_unreadable(downloader.store.path(downloader.fetch(url, SHA256, Progress(print))))
    assert downloader.store.path(downloader.fetch(url, SHA256, Progress(print))).read_bytes() == b"content"


def test_a_lasting_failure_names_the_url_but_not_its_password(server, url, tmp_path):
    server.failures["/file"] = 9
    with pytest.raises(ServiceError, match=f"^{url} could not be downloaded in 1 tries: HTTP 503"):
        Downloader(tmp_path, tries=1).fetch(url.replace("//", "//me:secret@"), None, Progress(print))


def test_a_stopped_build_does_not_wait_for_the_next_try(server, url, downloader):
    server.failures["/file"] = 9
    progress = Progress(lambda _: progress.stop(CancelledError()))
    with pytest.raises(CancelledError):
        downloader.fetch(url, None, progress)
    assert len(server.requests) == 1


def test_a_wrong_hash_is_refused(url, downloader):
    with pytest.raises(BuildFailedError, match=SHA256):
        downloader.fetch(url, "0" * 64, Progress(print))
    assert "0" * 64 not in downloader.store


def test_a_redirect_reaches_only_allowed_hosts_and_drops_credentials(server, url, downloader, tmp_path):
    with FileServer(tmp_path / "first", "127.0.0.2") as first:
        first.redirects["/"] = f"{server.url}/"
        start = f"http://me:secret@127.0.0.2:{first.port}/file"
        with pytest.raises(InputError, match="not an allowed host"):
            downloader.fetch(
                start, None, Progress(print), allowed=AllowedAddresses(frozenset({"127.0.0.2"}), local_paths=False)
            )
        assert server.requests == []
        assert downloader.fetch(start, None, Progress(print)) == SHA256
    assert "Authorization" in first.requests[0][1]
    assert "Authorization" not in server.requests[0][1]


def test_the_proxy_variables_are_honoured(server, url, downloader, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url)
    monkeypatch.setenv("no_proxy", "")
    assert downloader.fetch("http://127.0.0.2:9/file", SHA256, Progress(print)) == SHA256
    assert server.requests[0][0] == "http://127.0.0.2:9/file"


def test_a_custom_ca_is_trusted_only_when_configured(server, url, downloader, tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with FileServer(server.folder, tls=tls) as secure:
        with pytest.raises(ServiceError) as refusal:
            downloader.fetch(f"{secure.url}/file", None, Progress(print))
        assert "WHEELYARD_CA_BUNDLE" in refusal.value.hint
        trusting = Downloader(tmp_path / "other", tries=1, ca_bundle=tmp_path / "ca.pem")
        assert trusting.fetch(f"{secure.url}/file", None, Progress(print)) == SHA256


class PackingHandler(FileHandler):
    def do_GET(self):  # noqa: N802
        """The path gives the page's size in MiB, and the query a size to announce."""
        size, _, announced = self.path[1:].partition("?")
        packer = zlib.compressobj(1, wbits=31)
        packed = b"".join([*(packer.compress(bytes(1 << 20)) for _ in range(int(size))), packer.flush()])
        self.send_response(200)
        self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", announced or len(packed))
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(packed)


def test_a_page_and_a_download_have_a_largest_size(tmp_path, downloader, monkeypatch):
    monkeypatch.setattr(FileServer, "handler", PackingHandler)
    with FileServer(tmp_path / "served") as server:
        assert downloader.read(f"{server.url}/1", Progress(print)).content == bytes(1 << 20)
        with pytest.raises(InputError, match="is larger than 64 MiB"):
            downloader.read(f"{server.url}/65", Progress(print))
        with pytest.raises(InputError, match="is larger than 32 GiB"):
            downloader.fetch(f"{server.url}/1?{LARGEST_DOWNLOAD + 1}", None, Progress(print))
