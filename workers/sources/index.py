"""A Python package index, which requirements and `pypi:` sources come from."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from packaging.tags import Tag
from packaging.utils import BuildTag, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from wheelyard.core.addresses import AllowedAddresses, hide_credentials
from wheelyard.core.blobs import is_sha256
from wheelyard.core.downloads import Downloader, NoSuchUrlError, with_credentials_of
from wheelyard.core.errors import InputError, ServiceError, list_choices
from wheelyard.core.progress import Progress
from wheelyard.core.upstreams import main_index_url
from wheelyard.workers.lock.model import WheelPin

if TYPE_CHECKING:
    from pypi_simple import DistributionPackage


@dataclass(frozen=True)
class IndexFile:
    filename: str
    url: str
    version: Version
    sha256: str | None
    requires_python: str | None
    yanked: bool
    has_metadata: bool
    # Both are empty for an sdist.
    tags: frozenset[Tag]
    build: BuildTag
    # Where it may be downloaded from, if it is on an index that a project named. None on the worker's index.
    allowed: AllowedAddresses | None = None
    is_on_framework_index: bool = False
    # Set for a wheel that this installation has at hand.
    pin: WheelPin | None = None


class PackageIndex:
    """A client of the index. Each page is read once per instance, so one build sees one state of the index."""

    _setting = "WHEELYARD_PYTHON_INDEX"

    def __init__(
        self, url: str | None, downloader: Downloader, progress: Progress, allowed: AllowedAddresses | None = None
    ) -> None:
        self.configured_url = url
        self._allowed = allowed
        self._downloader = downloader
        self._progress = progress
        self._framework_indexes: dict[str, PackageIndex] = {}
        self._pages: dict[str, list[IndexFile] | None] = {}

    @cached_property
    def url(self) -> str:
        return main_index_url(self.configured_url)

    @property
    def identity(self) -> object:
        """The settings that decide what it offers, for the key of a cached resolution."""
        return self.configured_url

    def is_only_source_of(self, name: str) -> bool:
        """Return whether the admin forbids looking for this name on the indexes that a project names."""
        return False

    def another(self, url: str, allowed: AllowedAddresses, *, is_one_page: bool) -> "PackageIndex":
        """Return an index that a project names. Its pages, files and redirects must stay on the allowed hosts."""
        return (_PageOfLinks if is_one_page else PackageIndex)(url, self._downloader, self._progress, allowed)

    def framework_index(self, url: str) -> "PackageIndex":
        """Return one of WHEELYARD_FRAMEWORK_INDEXES. The admin named it, so its files may be on any host."""
        if url not in self._framework_indexes:
            self._framework_indexes[url] = _FrameworkIndex(url, self._downloader, self._progress)
        return self._framework_indexes[url]

    def files(self, name: str) -> list[IndexFile]:
        return self.page(name) or []

    def page(self, name: str) -> list[IndexFile] | None:
        """Return None if the index does not have the project. One that it has may have no files."""
        name = canonicalize_name(name)
        if name not in self._pages:
            links = self._links(name)
            self._pages[name] = None if links is None else list(filter(None, map(self._file_of, links)))
        return self._pages[name]

    def sdist(self, name: str, version: str, sha256: str | None = None) -> IndexFile:
        """If the version has several, take the one with this hash, or else one that is not yanked."""
        files = self.files(name)
        if not files:
            raise InputError("unknown-package", f"The package index has no project {name!r}.", "Check the spelling.")
        sdists = [file for file in files if not file.tags]
        matching = [file for file in sdists if file.version == Version(version)]
        if not matching:
            versions = map(str, sorted({file.version for file in sdists}, reverse=True))
            raise InputError(
                "unknown-version",
                f"The index has no sdist of {name} {version}. Available sdists: {list_choices(versions, version)}.",
                "Choose one of those, or build from the project's git repository.",
            )
        locked = [file for file in matching if sha256 and file.sha256 == sha256]
        return min(
            locked or matching, key=lambda file: (file.yanked, not file.filename.endswith(".tar.gz"), file.filename)
        )

    def download(self, file: IndexFile) -> str:
        if file.sha256 is None or file.sha256 not in self._downloader.store:
            self._progress.say(f"Downloading {file.filename}")
        return self._downloader.fetch(file.url, file.sha256, self._progress, allowed=file.allowed)

    def download_pinned(self, name: str, filename: str, sha256: str) -> None:
        """Download a locked file. A lock has its name and hash but no URL, so that any mirror can serve it."""
        file = next((file for file in self.files(name) if file.filename == filename), None)
        if file is None:
            raise ServiceError(
                "input-missing",
                f"The package index no longer has {filename}.",
                "Build again with --refresh, or use a mirror that has it.",
            )
        self.download(replace(file, sha256=sha256))

    def metadata(self, file: IndexFile) -> bytes | None:
        """Return a wheel's METADATA if the index serves it separately and the wheel is not cached, or else None."""
        if not file.has_metadata or (file.sha256 and file.sha256 in self._downloader.store):
            return None
        try:
            return self._downloader.read(f"{file.url}.metadata", self._progress, allowed=file.allowed).content
        except NoSuchUrlError:
            return None

    def _links(self, name: str) -> "list[DistributionPackage] | None":
        return self._links_at(f"{self.url}{name}/", name)

    def _links_at(self, url: str, name: str) -> "list[DistributionPackage] | None":
        import pypi_simple

        try:
            headers = {"Accept": pypi_simple.ACCEPT_JSON_PREFERRED}
            response = self._downloader.read(url, self._progress, headers=headers, allowed=self._allowed)
        except NoSuchUrlError:
            return None
        except ServiceError as error:
            if self._allowed is None or error.code != "download-refused":
                raise
            if "HTTP 403" not in error.message:
                raise InputError(error.code, error.message, "Check that index's address and credentials.") from None
            self._progress.say(f"{error.message} An index on S3 answers so for a project that it does not have")
            return []
        base = hide_credentials(str(response.url))
        try:
            if "json" in response.headers.get("content-type", ""):
                return pypi_simple.ProjectPage.from_json_data(response.json(), base).packages
            return pypi_simple.ProjectPage.from_html(name, response.content, base).packages
        except (ValueError, RecursionError, pypi_simple.UnsupportedRepoVersionError) as error:
            kind, hint = (InputError, "its address") if self._allowed else (ServiceError, self._setting)
            raise kind("bad-index", f"{base} is not a page of a package index.", f"Check {hint}.") from error

    def _file_of(self, link: "DistributionPackage") -> IndexFile | None:
        tags: frozenset[Tag] = frozenset()
        build: BuildTag = ()
        sha256 = link.digests.get("sha256", "").lower()
        try:
            if link.package_type == "wheel":
                _, version, build, tags = parse_wheel_filename(link.filename)
            elif link.package_type == "sdist":
                version = Version(link.version or "")
            else:
                return None
        except ValueError:
            return None  # a legacy file name, which pip also skips
        return IndexFile(
            filename=link.filename,
            url=with_credentials_of(self.url, link.url),
            version=version,
            sha256=sha256 if is_sha256(sha256) else None,
            requires_python=link.requires_python,
            yanked=link.is_yanked,
            has_metadata=bool(link.has_metadata),
            tags=tags,
            build=build,
            allowed=self._allowed,
        )


class _FrameworkIndex(PackageIndex):
    """Only its wheels are used."""

    _setting = "WHEELYARD_FRAMEWORK_INDEXES"

    def _links(self, name: str) -> "list[DistributionPackage] | None":
        try:
            return super()._links(name)
        except ServiceError as error:
            # An index on S3 answers so for a project that it does not have. With credentials, they are wrong.
            if "HTTP 403" not in error.message or hide_credentials(self.url) != self.url:
                raise
            return []

    def _file_of(self, link: "DistributionPackage") -> IndexFile | None:
        file = super()._file_of(link)
        return replace(file, is_on_framework_index=True) if file and file.tags else None


class _PageOfLinks(PackageIndex):
    """One page with the files of many projects, as pip's --find-links reads."""

    def _links(self, name: str) -> "list[DistributionPackage]":
        return self._by_project[name]

    @cached_property
    def _by_project(self) -> "defaultdict[str, list[DistributionPackage]]":
        import pypi_simple

        found: defaultdict[str, list[DistributionPackage]] = defaultdict(list)
        for link in self._links_at(self.configured_url or "", "") or ():
            # Such a page may put any text in a link, so the file's name comes from its address.
            filename = unquote(urlsplit(link.url).path).rpartition("/")[2]
            with suppress(pypi_simple.UnparsableFilenameError):
                project, version, kind = pypi_simple.parse_filename(filename)
                found[canonicalize_name(project)].append(
                    replace(link, filename=filename, version=version, package_type=kind)
                )
        return found
