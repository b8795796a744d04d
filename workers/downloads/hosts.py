"""Decides which addresses the worker may contact for a build."""

import socket
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from urllib.parse import unquote, urlsplit

from wheelyard.core.addresses import AllowedAddresses, authority_of, hide_credentials, host_of
from wheelyard.core.hosts import host_to_allow, parse_host
from wheelyard.core.limits import LONGEST_DOWNLOAD_URL
from wheelyard.workers.downloads.errors import DownloadError, how_to_allow, shown

# Cloud machines get their credentials from these.
_LINK_LOCAL = tuple(map(ip_network, ("169.254.0.0/16", "fe80::/10", "fd00:ec2::/32", "100.100.100.200/32")))
# Not `is_private`, which includes the reserved ranges that VPNs and package caches give to public names.
_INTERNAL = (
    *_LINK_LOCAL,
    *map(ip_network, ("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16")),
    *map(ip_network, ("::/127", "fc00::/7")),
)


@dataclass(frozen=True)
class DownloadHosts(AllowedAddresses):
    """A host's name alone allows only public addresses, since whoever owns the name can point it anywhere."""

    local_paths: bool = False

    def check_request(self, url: str) -> None:
        """Check a URL that a build asks for. Its host is not looked up, as even that would send data out."""
        self._check_listed(url)
        if hide_credentials(url) != url:
            raise DownloadError(
                "credential-refused",
                f"{shown(url)} holds a credential, which a build may not send, and a lock may not show.",
                "Use an address that needs none. An admin can give it a private mirror in WHEELYARD_DOWNLOAD_MIRRORS.",
            )

    def check(self, url: str) -> None:
        self.addresses_of(url)

    def addresses_of(self, url: str) -> list[str]:
        """Check a URL that is about to be contacted. Return no address if only the worker's own proxy knows it."""
        self._check_listed(url)
        addresses: list[str] = []
        with suppress(OSError, UnicodeError):
            found = socket.getaddrinfo(urlsplit(url).hostname, None, type=socket.SOCK_STREAM)
            addresses = [str(each[4][0]) for each in found]
        for address in addresses:
            self.check_address(url, address)
        return addresses

    def check_address(self, url: str, address: str) -> None:
        authority, name = authority_of(url), urlsplit(url).hostname
        if _is_in(address, _INTERNAL) and authority not in self.hosts and name not in (address, "localhost"):
            message = f"{shown(url)} leads to {address}, which is on the worker's own machine or network."
            raise _refusal("private-address", message, authority, address)

    def with_host_of(self, url: str) -> "DownloadHosts":
        return DownloadHosts(self.hosts | {authority_of(url)})

    def _check_listed(self, url: str) -> None:
        host = parse_host(authority_of(check_form(url))).rpartition(":")[0]
        if not {host, authority_of(url)} & self.hosts:
            reason = f"{host_to_allow(url)} is not an allowed host" if self.hosts else "no host is allowed"
            message = f"The build asked for {shown(url)}, and {reason}."
            raise _refusal("needs-network", message, host_to_allow(url), host.strip("[]"))


def check_form(url: str) -> str:
    with suppress(ValueError):
        # With `..`, a URL that is rewritten to a mirror could climb out of it.
        climbs = ".." in unquote(urlsplit(url).path).replace("\\", "/").split("/")
        is_web = url.startswith(("http://", "https://")) and host_of(url) and url.isprintable()
        if is_web and not climbs and len(url) <= LONGEST_DOWNLOAD_URL and parse_host(authority_of(url)):
            return url
    raise DownloadError(
        "bad-url",
        f"The build asked for {shown(url)!r}, which is not a supported address.",
        f"Use an http or https URL with no `..` in its path, of at most {LONGEST_DOWNLOAD_URL:,} characters.",
    )


def _refusal(code: str, message: str, host: str, address: str) -> DownloadError:
    if _is_in(address, _LINK_LOCAL):
        return DownloadError(
            code, message, "Cloud machines get their credentials from such addresses. Do not allow it."
        )
    return DownloadError(code, message, how_to_allow([host]), hosts_to_allow=[host])


def _is_in(address: str, networks: tuple[IPv4Network | IPv6Network, ...]) -> bool:
    try:
        parsed = ip_address(address)
    except ValueError:
        return False
    parsed = getattr(parsed, "ipv4_mapped", None) or parsed
    return any(parsed in network for network in networks)
