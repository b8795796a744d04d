"""The registry that Rust crates come from, read with cargo's sparse protocol."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

import httpx

from wheelyard.core.addresses import hide_credentials
from wheelyard.core.damage import with_this_watch
from wheelyard.core.downloads import Downloader, NoSuchUrlError, with_credentials_of
from wheelyard.core.errors import ServiceError
from wheelyard.core.progress import Progress
from wheelyard.workers.lock.model import Crate

_PARALLEL_DOWNLOADS = 8


def public_registry_host() -> str:
    from packageurl.contrib.purl2url import get_repo_url  # slow to load, and most builds have no crates

    return httpx.URL(get_repo_url("pkg:cargo/any")).host


def index_folder_of(name: str) -> str:
    """Return the folder of a crate's page in the index, such as `se/rd` for serde."""
    return {1: "1", 2: "2", 3: f"3/{name[0]}"}.get(len(name), f"{name[:2]}/{name[2:4]}")


class CrateRegistry:
    """`supplied` holds the hashes of the files that came in a bundle."""

    def __init__(self, url: str | None, downloader: Downloader, supplied: set[str], progress: Progress) -> None:
        self.configured_url = url
        self._downloader = downloader
        self._supplied = supplied
        self._progress = progress

    @cached_property
    def _url(self) -> str:
        url = self.configured_url or f"https://index.{public_registry_host()}"
        return url.removeprefix("sparse+").rstrip("/")

    def page(self, name: str) -> bytes:
        """Return the index's lines about the crate's releases, or nothing if it has no such crate."""
        name = name.lower()
        try:
            return self._downloader.read(f"{self._url}/{index_folder_of(name)}/{name}", self._progress).content
        except NoSuchUrlError:
            return b""

    def download(self, crates: Iterable[Crate]) -> dict[Crate, Path]:
        files = {crate: self._downloader.store.path(crate.sha256) for crate in crates}
        urls = {crate: self._url_of(crate) for crate in files if crate.sha256 not in self._supplied}

        def fetch(crate: Crate) -> None:
            # Anyone can write a hash into Cargo.lock, so a cached file counts only if the registry has served it.
            self._downloader.fetch(urls[crate], crate.sha256, self._progress, doubtful=True)

        with ThreadPoolExecutor(_PARALLEL_DOWNLOADS) as pool:
            list(pool.map(with_this_watch(fetch), urls))
        return files

    def _url_of(self, crate: Crate) -> str:
        url, folder = self._download_template, index_folder_of(crate.name)
        values = {"crate": crate.name, "version": quote(crate.version, "+"), "sha256-checksum": crate.sha256}
        for marker, value in (values | {"prefix": folder, "lowerprefix": folder.lower()}).items():
            url = url.replace(f"{{{marker}}}", value)
        return with_credentials_of(self._url, url)

    @cached_property
    def _download_template(self) -> str:
        try:
            template = str(self._downloader.read(f"{self._url}/config.json", self._progress).json()["dl"])
        except (NoSuchUrlError, ValueError, KeyError, TypeError) as error:
            raise ServiceError(
                "bad-index",
                f"{hide_credentials(self._url)} is not a sparse index of crates: it has no config.json with `dl`.",
                "Check WHEELYARD_CRATE_INDEX.",
            ) from error
        return template if "{" in template else template.rstrip("/") + "/{crate}/{version}/download"
