"""Parses the `HOST[:PORT]` values that say where a build may download from."""

import re
from contextlib import suppress
from ipaddress import AddressValueError, IPv6Address
from urllib.parse import urlsplit

from wheelyard.core.addresses import hide_credentials

_DEFAULT_PORTS = {"http": 80, "https": 443}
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


def authority_of(url: str) -> str:
    """Return a web URL's `host:port`, with the port even if it is the scheme's default."""
    parts = urlsplit(url)
    host = (parts.hostname or "").removesuffix(".")
    return f"{f'[{host}]' if ':' in host else host}:{parts.port or _DEFAULT_PORTS[parts.scheme]}"


def host_to_allow(url: str) -> str:
    """Return what an admin would write to allow this web URL: its host, and its port if that is unusual."""
    return authority_of(url).removesuffix(f":{_DEFAULT_PORTS[urlsplit(url).scheme]}")
