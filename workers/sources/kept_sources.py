"""Gets and keeps the files and commits that sources are made of, and finds those that a lock names."""

from dataclasses import replace
from pathlib import Path
from urllib.parse import parse_qs, urldefrag

from wheelyard.core.addresses import (
    AllowedAddresses,
    IndexRelease,
    hide_credentials,
    host_of,
    local_path_of,
    parse_source,
)
from wheelyard.core.blobs import is_sha256
from wheelyard.core.downloads import hash_mismatch
from wheelyard.core.errors import InputError, ServiceError, list_choices
from wheelyard.core.progress import Progress
from wheelyard.core.settings import Settings
from wheelyard.storage.store import ArtifactStore
from wheelyard.workers.lock.model import GitSource, Source, Submodule, WheelPin
from wheelyard.workers.sources.index import PackageIndex
from wheelyard.workers.sources.laying_out import TreeWriter
from wheelyard.workers.sources.lfs.objects import LfsObjects
from wheelyard.workers.sources.mirror import GitMirror, Remotes


class KeptSources:
    def __init__(
        self, settings: Settings, remotes: Remotes, index: PackageIndex, store: ArtifactStore, progress: Progress
    ) -> None:
        self._settings = settings
        self._remotes = remotes
        self._index = index
        self._progress = progress
        self._downloads = remotes.downloader.store
        # Local files can change or vanish, so their copies go into the artifact store and not the cache.
        self._store = store
        self._own_mirrors = False
        # The addresses of the source that was asked for, unlike those that its files or its lock name.
        self._own_urls: set[str] = set()
        self.copied: set[str] = set()
        # Hashes of the files that came in a bundle, which are never downloaded.
        self.supplied: set[str] = set()
        # A bundle's packs of git history, by their names in it.
        self.supplied_packs: dict[str, Path] = {}

    def keep_file(self, url: str, allowed: AllowedAddresses | None) -> str:
        """Copy or download a file, check it against a `#sha256=` in the URL, and return its hash."""
        if allowed:
            allowed.check(url)
        if (path := local_path_of(url)) is None:
            plain, fragment = urldefrag(url)
            expected = parse_qs(fragment).get("sha256", [""])[0].lower()
            if expected and not is_sha256(expected):
                raise InputError(
                    "bad-url", f"#sha256= in {hide_credentials(plain)} is not a SHA-256.", "Give 64 hex digits."
                )
            return self._remotes.downloader.fetch(plain, expected or None, self._progress, allowed=allowed)
        if not path.is_file():
            raise InputError("no-such-source", f"{path} is not a file.", "Check the path.")
        return self._copy(path)

    def _copy(self, path: Path) -> str:
        self.copied.add(sha256 := self._store.add(path, keep_copy=True).sha256)
        return sha256

    def take_over(self, earlier: "KeptSources") -> None:
        """Go on with a source that `earlier` pinned."""
        self.copied |= earlier.copied
        self._own_urls |= earlier._own_urls

    def still_has(self, source: Source) -> bool:
        """Return whether all that a pinned source needs is here and intact."""
        if isinstance(source, GitSource):
            if not all(self.mirror(each.url).has(each.commit) for each in source.repositories):
                return False
            files = [source.snapshot, *(file.sha256 for each in source.repositories for file in each.lfs.values())]
        else:
            files = [source.sha256]
        return all(sha256 in self._downloads or sha256 in self._store for sha256 in files if sha256)

    def mirror(self, url: str) -> GitMirror:
        return GitMirror(self._remotes, url, self._progress)

    def use_own_mirrors(self, root: Path) -> None:
        self._remotes, self._own_mirrors = replace(self._remotes, root=root), True

    def allowed_for(self, source: Source) -> AllowedAddresses:
        return self._allowed(self._index.url if source.url.startswith("pypi:") else source.url)

    def require(self, source: Source, allowed: AllowedAddresses) -> None:
        """Fetch the source that a lock names, unless it is already stored."""
        snapshot = source.snapshot if isinstance(source, GitSource) else source.sha256
        if source.kind != "sdist" and snapshot and snapshot not in self.supplied and snapshot not in self._store:
            raise InputError(
                "source-not-kept",
                f"The lock refers to uncommitted files in {source.url}, which only the installation that built it has.",
                "Run `wheelyard bundle` on that installation, and rebuild from the bundle.",
            )
        if isinstance(source, GitSource):
            for repository in source.repositories:
                if not (self._own_mirrors and self.mirror(repository.url).has(repository.commit)):
                    mirror = GitMirror(self._remotes, repository.url, self._progress, allowed)
                    mirror.require(repository.commit, repository.tags)
                self._require_lfs_files(repository, allowed)
        elif isinstance(release := parse_source(source.url), IndexRelease) and source.sha256 not in self._downloads:
            file = self._index.sdist(release.name, release.version, source.sha256)
            self._index.download(replace(file, sha256=source.sha256))
        elif source.kind == "sdist" and not isinstance(release, IndexRelease):
            self.require_file(source.url, source.sha256, allowed)

    def _require_lfs_files(self, repository: GitSource | Submodule, allowed: AllowedAddresses) -> None:
        if wanted := {path: file for path, file in repository.lfs.items() if file.sha256 not in self.supplied}:
            mirror = GitMirror(self._remotes, repository.url, self._progress, allowed)
            objects = LfsObjects(self._remotes, mirror, repository.commit, allowed, self._own_urls, self._progress)
            if failures := objects.obtain(wanted):
                error = next(iter(failures.values()))
                message = f"Git LFS files of the lock cannot be fetched: {list_choices(failures)}. {error.message}"
                raise type(error)(error.code, message, f"{error.hint} Or rebuild from a bundle.")

    def require_file(self, url: str, sha256: str, allowed: AllowedAddresses) -> None:
        if sha256 in self.supplied:
            return
        allowed.check(url)
        if local_path_of(url) is None:
            self._remotes.downloader.fetch(urldefrag(url).url, sha256, self._progress, allowed=allowed)
        elif sha256 not in self._store and (found := self.keep_file(url, allowed)) != sha256:
            raise hash_mismatch(url, found, sha256)

    def download_from_framework_index(self, pin: WheelPin) -> bool:
        """Return whether the wheel is now cached. The lock has its URL, but only the settings have the credentials."""
        urls = (url for urls in self._settings.framework_indexes.values() for url in urls)
        indexes = [self._index.framework_index(url) for url in urls]
        if indexes and pin.sha256 in self._downloads:
            return True
        listed = (file for index in indexes for file in index.files(pin.name) if file.filename == pin.filename)
        if file := next((file for file in listed if file.sha256 in (None, pin.sha256)), None):
            self._index.download(replace(file, sha256=pin.sha256))
        return file is not None

    def wheel_file(self, pin: WheelPin) -> Path:
        """One that has a URL must have been fetched before, unless the admin's settings name its index."""
        if pin.built_here:
            if pin.sha256 in self._store:
                self.copied.add(pin.sha256)  # retention then keeps it for as long as what is built with it
            elif pin.sha256 not in self._downloads:
                raise InputError(
                    "requirement-not-kept",
                    f"The lock needs {pin.filename}, which only the installation that built it has.",
                    "Run `wheelyard bundle` on that installation, and rebuild from the bundle.",
                )
        elif pin.url:
            self.download_from_framework_index(pin)
        elif pin.sha256 in self._downloads:
            return self._downloads.path(pin.sha256)
        else:
            self._index.download_pinned(pin.name, pin.filename, pin.sha256)
        return self.stored_file(pin.sha256)

    def stored_file(self, sha256: str) -> Path:
        if path := self._store.path_if_just_added(sha256):
            return path
        for store in (self._downloads, self._store):
            if sha256 in store:
                return store.path(sha256)
        raise ServiceError("input-missing", f"The stored input {sha256} is gone.", "Build again with --refresh.")

    def subject_of(self, source: GitSource) -> str:
        return self.mirror(source.url).subject(source.commit)

    def lay_out(self, source: Source, folder: Path) -> None:
        TreeWriter(self.mirror, self.stored_file, self._progress).lay_out(source, folder)

    def _allowed(self, *own_urls: str) -> AllowedAddresses:
        self._own_urls.update(map(hide_credentials, own_urls))
        own_hosts = {host for url in own_urls if (host := host_of(url))}
        return AllowedAddresses(self._settings.allowed_hosts | own_hosts, local_paths=any(map(local_path_of, own_urls)))
