"""The store on a real S3 server."""

import base64
import hashlib
import random
import threading
from http.server import BaseHTTPRequestHandler

import httpx
import pytest

from support.projects import make_wheel
from support.servers import FileServer
from support.service import Site, problem
from support.stores import S3Server
from wheelyard.core.errors import CancelledError, ServiceError
from wheelyard.core.progress import Progress
from wheelyard.core.settings import Settings
from wheelyard.storage.store import ArtifactStore, key_of
from wheelyard.workers.daemon.doctor import Doctor, _run
from wheelyard.workers.runtime.resources import WorkerResources

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    with S3Server(tmp_path_factory.mktemp("minio") / "s3") as running, pytest.MonkeyPatch.context() as patch:
        for name, value in running.variables.items():
            patch.setenv(name, value)
        yield running


class _StrictHandler(BaseHTTPRequestHandler):
    """Passes requests on to MinIO. Like Amazon's, it can answer SlowDown, and it wants a checksum with each upload."""

    protocol_version = "HTTP/1.1"

    def __init__(self, *arguments, directory):
        super().__init__(*arguments)

    def relay(self):
        owner, body = self.server.owner, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if next(owner.slow_downs, False):
            answer = httpx.Response(503, text="<Error><Code>SlowDown</Code></Error>", headers=owner.busy_headers)
        elif self.command == "PUT" and self.headers["Content-MD5"] != _md5(body):
            answer = httpx.Response(400, text="<Error><Code>InvalidRequest</Code></Error>")
        else:
            answer = owner.client.request(self.command, self.path, headers=self.headers.items(), content=body)
        self.send_response_only(answer.status_code)
        for name, value in answer.headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else answer.content)

    do_GET = do_HEAD = do_PUT = do_POST = relay  # noqa: N815


class StrictBucket(FileServer):
    handler = _StrictHandler


def _md5(content):
    return base64.b64encode(hashlib.md5(content).digest()).decode()


@pytest.fixture
def strict(minio, tmp_path):
    headers = {"Accept-Encoding": "identity"}
    with (
        httpx.Client(base_url=minio.settings["s3_endpoint"], headers=headers) as client,
        StrictBucket(tmp_path / "relay") as relay,
    ):
        relay.client, relay.slow_downs, relay.busy_headers = client, iter(()), {}
        relay.store = ArtifactStore(Settings(cache=tmp_path, **minio.settings | {"s3_endpoint": relay.url}))
        yield relay


def test_a_damaged_object_is_refused_until_it_is_built_again(minio, tmp_path):
    site, wheel = Site(tmp_path, cache=tmp_path / "cache", **minio.settings), make_wheel(tmp_path, "demo", "1.0")
    site.add_project()
    content, storage = wheel.read_bytes(), site.service.artifacts.storage
    for damaged in (content[:100], b"", content[:-1] + b"?", None):
        [published] = site.publish(wheel)["wheels"]
        assert site.admin.get(published["url"]).content == content
        assert site.admin.get(published["url"], headers={"Range": "bytes=-9"}).content == content[-9:]
        key = key_of(published["sha256"])
        storage.delete(key) if damaged is None else storage.write(key, damaged)
        assert problem(site.admin.get(published["url"]), 503)["code"] == "store-damaged"
        assert storage.entry(key) is None
    assert f"team/damaged/{published['sha256']}" in minio.keys()  # noqa: SIM118


def test_a_missing_bucket_is_not_taken_for_a_missing_file(minio):
    assert ArtifactStore(Settings(**minio.settings)).trouble() is None
    mistyped = ArtifactStore(Settings(**minio.settings | {"storage_url": "s3://weels"}))
    assert mistyped.trouble().hint.startswith("Create the bucket")
    with pytest.raises(ServiceError, match="NoSuchBucket"):
        mistyped.intact("0" * 64)


def test_uploads_carry_a_checksum_and_wait_out_slow_down(strict, tmp_path):
    (large := tmp_path / "large").write_bytes(random.Random(0).randbytes(9 << 20))  # uploaded in two parts
    progress, pauses = Progress(print), []
    progress.sleep = pauses.append
    strict.slow_downs, strict.busy_headers = iter([True] * 5), {"Retry-After": "7"}
    with progress.as_current():
        assert b"".join(strict.store.read(strict.store.add(b"small").sha256)) == b"small"
    assert pauses == [7] * 5
    strict.slow_downs, strict.busy_headers = iter([False, True]), {}
    assert b"".join(strict.store.read(strict.store.add(large).sha256)) == large.read_bytes()


def test_a_stopped_build_does_not_wait_for_a_busy_bucket(strict):
    progress = Progress(print)
    strict.slow_downs, strict.busy_headers = iter([True]), {"Retry-After": "50"}
    threading.Timer(0.1, progress.stop, [CancelledError()]).start()
    with progress.as_current(), pytest.raises(CancelledError):
        strict.store.add(b"content")


@pytest.mark.parametrize(("url", "advice"), [("s3://wheels/team", None), ("s3://weels", "Create the bucket")])
def test_the_doctor_tries_the_bucket(minio, tmp_path, url, advice):
    doctor = Doctor(WorkerResources(Settings(data=tmp_path, **minio.settings | {"storage_url": url})))
    check = _run("bucket", dict(doctor._checks())["bucket"])
    assert (check.hint and check.hint[:17]) == advice
