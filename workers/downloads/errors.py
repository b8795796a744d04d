"""The reasons why a build's request gets no content."""

from collections.abc import Sequence
from http import HTTPStatus

from wheelyard.core.addresses import hide_credentials
from wheelyard.core.errors import BuildFailedError

TAKE_NEW_CONTENT = "To take what is there now, build with --refresh."


class DownloadError(BuildFailedError):
    """The build's tool is answered with `status`, and may go on without the file unless the error `stops_build`."""

    def __init__(
        self,
        code: str,
        message: str,
        hint: str,
        *,
        status: HTTPStatus = HTTPStatus.FORBIDDEN,
        hosts_to_allow: Sequence[str] = (),
        stops_build: bool = False,
    ) -> None:
        super().__init__(code, message, hint)
        self.status = status
        self.hosts_to_allow = tuple(hosts_to_allow)
        self.stops_build = stops_build

    @property
    def cause(self) -> str:
        return "network"


class NoSuchFileError(DownloadError):
    """The server has no such file. Tools often probe for one, so this is no fault in itself."""

    def __init__(self, url: str) -> None:
        super().__init__(
            "download-missing", f"{shown(url)} does not exist.", "Check the address.", status=HTTPStatus.NOT_FOUND
        )


def shown(url: str) -> str:
    return hide_credentials(url)[:300]


def how_to_allow(hosts: Sequence[str]) -> str:
    flags = " ".join(f"--allow-host {host}" for host in hosts)
    them = "these hosts" if len(hosts) > 1 else "this host"
    return f"If you trust {them}, build with {flags}, or have an admin add {them} to `download-hosts` in the recipe."


def failed(url: str, reason: str) -> DownloadError:
    return DownloadError(
        "download-failed",
        f"{shown(url)} could not be downloaded: {reason.rstrip('.')}.",
        "Retry later, or name a mirror for it in WHEELYARD_DOWNLOAD_MIRRORS.",
        status=HTTPStatus.BAD_GATEWAY,
    )


def changed(url: str, difference: str) -> DownloadError:
    return DownloadError(
        "download-changed",
        f"{shown(url)} has changed since it was recorded, and no copy of the recording is left: {difference}.",
        f"Find out why. {TAKE_NEW_CONTENT} A lock can be rebuilt only from its bundle.",
        status=HTTPStatus.BAD_GATEWAY,
        stops_build=True,
    )
