"""The index that a project uploads to. Its token goes only to the upload URL's host, and follows no redirect away."""

import hashlib
import re
import tarfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urljoin, urlsplit

import httpx
import requests
from pypi_simple import ACCEPT_JSON_PREFERRED, DistributionPackage, ProjectPage, UnsupportedContentTypeError
from requests.adapters import HTTPAdapter
from twine.exceptions import InvalidDistribution
from twine.package import PackageFile
from twine.repository import Repository

from wheelyard.core.addresses import host_of
from wheelyard.core.downloads import trusted_certificates
from wheelyard.core.files import CHUNK
from wheelyard.core.limits import UPLOAD_SILENCE_SECONDS
from wheelyard.core.retry_after import seconds_to_wait
from wheelyard.core.settings import Settings
from wheelyard.service.database.tables import ProjectRow, WheelRow
from wheelyard.service.outbox.kinds import CallError
from wheelyard.service.projects.upload_settings import public_index_of

_MOST_REDIRECTS = 5
_LONGEST_QUOTE = 300
# How PyPI, Nexus, Artifactory and GitLab say, with 400 or 403, that a file name is taken. Others answer 409.
_NAME_IS_TAKEN = re.compile(r"already exist|already been (used|taken)|updating asset|overwrite artifact", re.IGNORECASE)


class _Adapter(HTTPAdapter):
    """twine sets no timeout, and would trust a private CA only in place of the usual ones."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._trust = trusted_certificates(settings.ca_bundle)

    def build_connection_pool_key_attributes(self, *arguments: Any, **options: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(*arguments, **options)
        return host, {**pool, "ssl_context": self._trust}

    def send(self, request: requests.PreparedRequest, *arguments: Any, **options: Any) -> requests.Response:
        options["timeout"] = UPLOAD_SILENCE_SECONDS
        return super().send(request, *arguments, **options)


def read_package(path: Path) -> PackageFile:
    try:
        return PackageFile.from_filename(str(path), None)
    except (InvalidDistribution, tarfile.TarError, zipfile.BadZipFile) as error:
        raise CallError(f"Nothing was sent. twine refuses {path.name}: {error}", final=True) from None


def simple_indexes(upload_url: str) -> list[str]:
    """Return where the index that takes uploads at this URL may list its files."""
    if public := public_index_of(upload_url):
        return [public]
    base = upload_url.rstrip("/").removesuffix("/legacy")
    return [f"{base}/simple/", f"{base}/+simple/"]  # the second is devpi's


def _without_login(request: requests.PreparedRequest) -> requests.PreparedRequest:
    return request  # with no `auth` at all, requests would use the worker's .netrc


class RemoteIndex:
    def __init__(self, project: ProjectRow, url: str, settings: Settings) -> None:
        self.host = host_of(url)
        self._url, self._token = url, project.upload_token
        self._simple = [project.upload_index_url.rstrip("/") + "/"] if project.upload_index_url else simple_indexes(url)
        self._is_guess = not (project.upload_index_url or public_index_of(url))
        self._twine = Repository(url, project.upload_username or "__token__", self._token, disable_progress_bar=True)
        self._session = self._twine.session
        if not self._token:
            self._session.auth = _without_login
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, _Adapter(settings))

    def close(self) -> None:
        self._session.close()

    def compare(self, files: Sequence[WheelRow]) -> dict[str, bool]:
        """Return, for each of these files that the index lists by name, whether it has the same bytes."""
        with self._reaching():
            names = {file.distribution for file in files}
            listed = {package.filename: package for name in names for package in self._list(name)}
            return {
                file.filename: self._sha256_of(listed[file.filename]) == file.sha256
                for file in files
                if file.filename in listed
            }

    def send(self, package: PackageFile) -> bool:
        """Upload a file. Return False if the index says that its name is taken."""
        with self._reaching():
            response = self._twine.upload(package, max_redirects=1)  # twine's name for its tries
        if 200 <= response.status_code < 300:
            return True
        if response.status_code == 409 or (
            response.status_code in (400, 403) and _NAME_IS_TAKEN.search(f"{response.reason} {response.text}")
        ):
            return False
        raise self._refusal(response, f"the upload of {package.basefilename}")

    def _list(self, name: str) -> list[DistributionPackage]:
        for simple in self._simple:
            with self._get(f"{simple}{name}/", {"Accept": ACCEPT_JSON_PREFERRED}) as response:
                # An index that lacks a project may redirect to PyPI.
                if response.is_redirect or response.status_code in (404, 410):
                    continue
                if not response.ok:
                    if self._is_guess and not _may_pass(response):
                        continue
                    raise self._refusal(response, f"the request for the files of {name}")
                try:
                    if packages := ProjectPage.from_response(response, name).packages:
                        return packages
                except (UnsupportedContentTypeError, ValueError):
                    if not self._is_guess:
                        message = f"{simple}{name}/ is no index page. Check the project's upload_index_url."
                        raise CallError(message) from None
        return []

    def _sha256_of(self, package: DistributionPackage) -> str:
        if listed := package.digests.get("sha256"):
            return listed.lower()
        with self._get(package.url, {"Accept-Encoding": "identity"}, may_leave=True) as response:
            if response.status_code != 200:
                raise self._refusal(response, f"the download of {package.filename}, for which it lists no SHA-256")
            digest = hashlib.sha256()
            for chunk in response.iter_content(CHUNK):
                digest.update(chunk)
            return digest.hexdigest()

    def _get(self, url: str, headers: dict[str, str], *, may_leave: bool = False) -> requests.Response:
        """Follow redirects within the URL's host or, with `may_leave`, to any."""
        first = _origin(url)
        for _ in range(_MOST_REDIRECTS):
            auth = None if _origin(url) == _origin(self._url) else _without_login
            response = self._session.get(
                url, headers={"Cache-Control": "max-age=0", **headers}, auth=auth, allow_redirects=False, stream=True
            )
            if not response.is_redirect:
                break
            url = urljoin(url, response.headers["Location"])
            if not may_leave and _origin(url) != first:
                break
            response.close()
        return response

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except requests.RequestException as error:
            hint = " If it has a CA of its own, set WHEELYARD_CA_BUNDLE." * isinstance(
                error, requests.exceptions.SSLError
            )
            raise CallError(f"{self.host} could not be reached ({type(error).__name__}).{hint}") from None

    def _refusal(self, response: requests.Response, request: str) -> CallError:
        status = response.status_code
        said = f"{response.reason}. {re.sub(r'<[^<>]*>', ' ', response.text[:20_000].rpartition('</head>')[2])}"
        said = " ".join((said.replace(self._token, "***") if self._token else said).split())[:_LONGEST_QUOTE]
        message = f"{self.host} answered HTTP {status} to {request}: {said.rstrip('.')}."
        if _may_pass(response):
            return CallError(message, wait=seconds_to_wait(httpx.Headers(dict(response.headers))))
        if status in (401, 403):
            message += " Check the project's upload_token and upload_username."
        elif status in (404, 405) or response.is_redirect:
            message += " Check the project's upload_url, and its trailing slash."
        return CallError(message, final=True)


def _origin(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return parts.scheme, parts.netloc.lower().removesuffix(":443" if parts.scheme == "https" else ":80")


def _may_pass(failure: requests.Response) -> bool:
    return failure.status_code >= 500 or failure.status_code in (408, 429)
