"""The places that a URL's content can come from, and the clients that reach them with no credential of the worker's."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import httpx

from wheelyard.core.addresses import authority_of
from wheelyard.core.downloads import Downloader
from wheelyard.core.git import git
from wheelyard.core.progress import Progress
from wheelyard.core.remotes import Transport
from wheelyard.core.settings import Settings
from wheelyard.workers.downloads.hosts import DownloadHosts
from wheelyard.workers.sources.mirror import GitMirror, Remotes


@dataclass(frozen=True)
class Origin:
    # A mirror's may hold the admin's credential.
    url: str
    # Where it may redirect to.
    hosts: DownloadHosts


class Origins:
    def __init__(self, settings: Settings, hosts: DownloadHosts) -> None:
        self.settings = settings
        self.hosts = hosts

    def of(self, url: str) -> list[Origin]:
        """Return the mirrors of the URL's longest prefix that has any, in order, and then the URL itself."""
        known = self.settings.download_mirrors
        prefix = max((prefix for prefix in known if url.startswith(prefix)), key=len, default="")
        mirrors = [
            Origin(each + url.removeprefix(prefix), self.hosts.with_host_of(each)) for each in known.get(prefix, ())
        ]
        return [*mirrors, Origin(url, self.hosts)]

    @cached_property
    def downloader(self) -> Downloader:
        """Not the worker's shared one, whose cookies came from other builds."""
        settings = self.settings
        downloader = Downloader(settings.cache / "downloads", tries=1, ca_bundle=settings.ca_bundle)
        downloader.client.event_hooks = {"request": [self._check_connections]}
        return downloader

    def close(self) -> None:
        if "downloader" in vars(self):
            self.downloader.client.close()

    def _check_connections(self, request: httpx.Request) -> None:
        """Check the address that was really connected to: a name may resolve differently the second time."""
        mirrors = {authority_of(each) for listed in self.settings.download_mirrors.values() for each in listed}
        hosts, is_direct = DownloadHosts(self.hosts.hosts | mirrors), False

        def trace(event: str, details: dict[str, Any]) -> None:
            nonlocal is_direct
            if event == "connection.connect_tcp.started":
                is_direct = details["host"] == request.url.raw_host.decode()
            elif event == "connection.connect_tcp.complete" and is_direct:
                hosts.check_address(str(request.url), details["return_value"].get_extra_info("server_addr")[0])

        request.extensions = {**request.extensions, "trace": trace}

    def git_mirror(self, url: str, origin: Origin, tries: int, progress: Progress) -> GitMirror:
        """Return the cached copy of the repository `url`, which fetches from `origin`."""
        settings = self.settings.model_copy(update={"download_tries": tries})
        remotes = Remotes(settings.cache / "git", _AnonymousGit(settings, origin=origin), self.downloader)
        return GitMirror(remotes, url, progress)


@dataclass(frozen=True, kw_only=True)
class _AnonymousGit(Transport):
    """Runs git without the project's credential, the machine's git configuration or its `.netrc`."""

    origin: Origin

    @property
    def privacy(self) -> str:
        return "anonymous"

    def rewritten(self, url: str) -> str:
        return self.origin.url

    def login_for(self, url: str, progress: Progress) -> None:
        return None

    def run(
        self,
        repository: Path,
        command: Sequence[str],
        url: str,
        refs: Sequence[str],
        *,
        progress: Progress,
        follow_redirects: bool = True,
        timeout: float | None = None,
    ) -> str:
        """Never follows a redirect. The caller does, by calling this again with the new URL."""
        config = {"http.followRedirects": "false"}
        if addresses := self.origin.hosts.addresses_of(url):
            listed = ",".join(f"[{each}]" if ":" in each else each for each in addresses)
            config["http.curloptResolve"] = f"{authority_of(url)}:{listed}"
        env = {"HOME": "/dev/null", "GIT_ALLOW_PROTOCOL": "http:https"}
        if self.settings.ca_bundle:
            env["GIT_SSL_CAINFO"] = str(self.settings.ca_bundle)
        arguments = [f"--git-dir={repository}", *command, "--", url, *refs]
        return git(Path("/"), *arguments, progress=progress, config=config, env=env, timeout=timeout)
