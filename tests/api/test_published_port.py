"""In a container, a proxy on the host connects from the gateway."""

import pytest

from wheelyard.core.settings import Settings
from wheelyard.service.api import proxies

ROUTES = """\
Iface Destination Gateway Flags RefCnt Use Metric Mask MTU Window IRTT
eth0 00000000 010012AC 0003 0 0 0 00000000 0 0 0
eth0 000012AC 00000000 0001 0 0 0 0000FFFF 0 0 0
"""


@pytest.mark.parametrize(
    ("settings", "added"),
    [
        ({"published_on": "127.0.0.1:8000"}, ["172.18.0.1/32"]),
        ({"published_on": "[::1]:8000"}, ["172.18.0.1/32"]),
        ({"published_on": "0.0.0.0:8000"}, []),
        ({"published_on": "8000"}, []),
        ({"published_on": "127.0.0.1:8000", "trusted_proxies": "10.0.0.7"}, []),
        ({}, []),
    ],
)
def test_the_gateway_is_trusted_only_where_it_stands_for_a_trusted_loopback(settings, added, tmp_path, monkeypatch):
    (tmp_path / "route").write_text(ROUTES)
    monkeypatch.setattr(proxies, "ROUTES", tmp_path / "route")
    settings = Settings(**settings)
    assert [str(each) for each in proxies.trusted_networks(settings) if each not in settings.trusted_proxies] == added
