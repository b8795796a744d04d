"""Parses the `HOST[:PORT]` values that say where a build may download from."""

import re
from contextlib import suppress
from ipaddress import AddressValueError, IPv6Address
from urllib.parse import urlsplit

from wheelyard.core.addresses import DEFAULT_PORTS, authority_of, hide_credentials

_HOST_AND_PORT = re.compile(
    r"(?:https?://)?(?:(?P<name>[\w-]{1,63}(?:\.[\w-]{1,63}){0,20})\.?|\[(?P<ipv6>[0-9a-f:.]+)\])"
    r"(?::(?P<port>[0-9]{1,5}))?/?",
    re.ASCII,
)


def parse_host(text: str) -> str:
    """Return `host` or `host:port`, in lower case. Raise ValueError if `text` is anything else."""
    found = _HOST_AND_PORT.fullmatch(text.strip().lower())
    if found and 0 < int(found["port"] or 1) < 1 << 16:
        with suppress(AddressValueError):
            host = found["name"] or f"[{IPv6Address(found['ipv6'])}]"
            return f"{host}:{int(found['port'])}" if found["port"] else host
    shown = re.sub(r"[^/]*@", "***@", hide_credentials(text[:500]))[:80]
    raise ValueError(f"{shown!r} is not a host; write HOST or HOST:PORT, with no login, path or wildcard")


def host_to_allow(url: str) -> str:
    """Return what an admin would write to allow this web URL: its host, and its port if that is unusual."""
    return authority_of(url).removesuffix(f":{DEFAULT_PORTS[urlsplit(url).scheme]}")
