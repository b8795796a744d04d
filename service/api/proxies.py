"""The addresses that a trusted reverse proxy connects from."""

import sys
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network, IPv6Network, ip_address
from pathlib import Path

from wheelyard.core.settings import Settings

ROUTES = Path("/proc/net/route")


def trusted_networks(settings: Settings) -> list[IPv4Network | IPv6Network]:
    """Return the configured networks, and the container's gateway if it stands for a trusted loopback.

    A port that is published on the host's loopback is reached only from there, but through the gateway.
    """
    networks = list(settings.trusted_proxies)
    with suppress(ValueError, OSError):
        host = ip_address((settings.published_on or "").rpartition(":")[0].strip("[]"))
        if host.is_loopback and any(host in network for network in networks):
            networks += map(IPv4Network, _default_gateways())
    return networks


def _default_gateways() -> list[IPv4Address]:
    routes = (line.split() for line in ROUTES.read_text().splitlines()[1:])
    gateways = (int(gateway, 16) for _, destination, gateway, *_ in routes if int(destination, 16) == 0)
    return [IPv4Address(gateway.to_bytes(4, sys.byteorder)) for gateway in gateways]
