"""A real Redis that speaks only TLS, with a certificate for 127.0.0.1 from an authority of the test's own."""

import socket
import subprocess

import pytest
import redis
import trustme

from support.commands import wait_for
from support.servers import free_port
from wheelyard.core.errors import InputError
from wheelyard.core.progress import Progress
from wheelyard.core.settings import Settings
from wheelyard.images.layers import LayerRole
from wheelyard.service.broker import Broker
from wheelyard.workers.runtime.resources import WorkerResources

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def tls_redis(tmp_path_factory):
    """Yields its port and the authority's file."""
    folder, authority, port = tmp_path_factory.mktemp("redis"), trustme.CA(), free_port()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "own.pem")
    layers = WorkerResources(Settings(data=folder)).layers
    command = [layers.host_program("redis-server", LayerRole.REDIS, Progress(print)), "--bind", "127.0.0.1"]
    command += ["--port", "0", "--tls-port", str(port), "--tls-auth-clients", "no", "--requirepass", "p@ss"]
    command += ["--tls-cert-file", "own.pem", "--tls-key-file", "own.pem", "--save", ""]

    def listens():
        assert process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command, cwd=folder) as process:
        try:
            wait_for(listens)
            yield port, folder / "ca.pem"
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("host", "query", "has_bundle", "accepted"),
    [
        ("127.0.0.1", "", False, False),
        ("localhost", "", True, False),
        ("127.0.0.1", "", True, True),
        ("127.0.0.1", "?ssl_cert_reqs=CERT_REQUIRED&ssl_ca_certs={authority}", False, True),
        ("localhost", "?ssl_cert_reqs=none", False, True),
    ],
)
def test_both_clients_check_the_certificate_and_its_name(tls_redis, caplog, host, query, has_bundle, accepted):
    port, authority = tls_redis
    url = f"rediss://:p%40ss@{host}:{port}/0{query.format(authority=authority)}"
    broker = Broker(Settings(redis_url=url, **({"ca_bundle": authority} if has_bundle else {})))
    broker.wake()
    if accepted:
        assert caplog.text == ""
        assert broker.redis.ping()
    else:
        assert "CERTIFICATE_VERIFY_FAILED" in caplog.text
        with pytest.raises(redis.ConnectionError, match="CERTIFICATE_VERIFY_FAILED"):
            broker.redis.ping()


def test_an_unknown_choice_of_checking_is_refused():
    with pytest.raises(InputError, match="required, optional or none"):
        Broker(Settings(redis_url="rediss://127.0.0.1/0?ssl_cert_reqs=yes"))
