"""Pins any kind of source to hashes, and checks a pinned source out into a fresh tree."""

import time
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from urllib.parse import parse_qs, urldefrag

from wheelyard.core.addresses import (
    Address,
    AllowedAddresses,
    GitUrl,
    IndexRelease,
    LocalPath,
    SdistUrl,
    hide_credentials,
    host_of,
    local_path_of,
    parse_source,
)
from wheelyard.core.blobs import is_sha256
from wheelyard.core.channels import Ref, RefKind
from wheelyard.core.downloads import hash_mismatch
from wheelyard.core.epochs import EARLIEST_EPOCH, LATEST_EPOCH
from wheelyard.core.errors import InputError, ServiceError, list_choices
from wheelyard.core.files import normalise_tree, staged_file
from wheelyard.core.git import is_bare_repository, is_repository
from wheelyard.core.index_releases import no_release, stable_versions
from wheelyard.core.progress import Progress
from wheelyard.core.records import Finding
from wheelyard.core.settings import Settings
from wheelyard.storage.store import ArtifactStore
from wheelyard.workers.lock.model import ArchiveSource, GitSource, Source, Submodule, WheelPin
from wheelyard.workers.sources import archives, checkout
from wheelyard.workers.sources.folders import Folder
from wheelyard.workers.sources.index import IndexFile, PackageIndex
from wheelyard.workers.sources.lfs.objects import LfsObjects
from wheelyard.workers.sources.lfs.pinning import LfsPinner
from wheelyard.workers.sources.lfs.placing import place_files
from wheelyard.workers.sources.mirror import GitMirror, Remotes, Revision
from wheelyard.workers.sources.mistaken import check_is_source, mistaken_url
from wheelyard.workers.sources.remote import PartialCloneError
from wheelyard.workers.sources.submodules import pin_submodules


@dataclass(frozen=True)
class Fetched:
    source: Source
    ref: Ref
    allowed: AllowedAddresses
    findings: tuple[Finding, ...] = ()
    # If the branch has moved on: its later commits, newest first, and a time by which it had left the source's commit.
    later_commits: tuple[str, ...] = ()
    moved_on_at: datetime | None = None


class Sources:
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
        self._check_revision: Callable[[GitMirror, Revision], None] | None = None

    @contextmanager
    def checking_revisions(self, check: Callable[[GitMirror, Revision], None]) -> Iterator[None]:
        """Have `check` see each commit before its submodules and LFS files are fetched. It may raise."""
        self._check_revision = check
        try:
            yield
        finally:
            self._check_revision = None

    def pin(
        self, address: Address, ref: str | None, commit: str | None = None, *, as_it_stands: bool = False
    ) -> Fetched:
        """Pin a source, at `commit` if one is given.

        With `as_it_stands` and no ref, a local folder's uncommitted changes are included.
        """
        match address:
            case GitUrl(url):
                mirror = self.mirror(url)
                try:
                    revision = mirror.resolve(ref, commit)
                except InputError as error:
                    raise (error.code == "unreachable-repository" and mistaken_url(url)) or error from None
                return self._pin_commit(mirror, revision, url, self._allowed(url))[0]
            case LocalPath(path) if is_repository(path):
                return self._pin_repository(path.resolve(), ref, commit, as_it_stands)
        if isinstance(address, LocalPath) and not address.path.exists():
            raise InputError(
                "no-such-source",
                f"{address.path} does not exist.",
                "Give a git URL, a folder, an sdist file, or pypi:NAME==VERSION.",
            )
        if ref or commit:
            raise InputError(
                "ref-without-git",
                f"The ref {ref or commit!r} was asked for, but the source is not a git repository.",
                "Leave the ref out, or give the repository's URL or top folder as the source.",
            )
        match address:
            case LocalPath(path) if path.is_dir():
                return self._pin_plain_folder(self._folder(path.resolve()))
            case LocalPath(path):
                return Fetched(self.pin_sdist(str(path)), Ref(RefKind.SDIST), self._allowed(str(path)))
            case SdistUrl(url):
                return Fetched(self.pin_sdist(url), Ref(RefKind.SDIST), self._allowed(url))
        assert isinstance(address, IndexRelease)
        return Fetched(self.pin_release(address), Ref(RefKind.SDIST), self._allowed(self._index.url))

    def pin_git(self, url: str, ref: str | None, allowed: AllowedAddresses, *, trusted: bool = True) -> Fetched:
        mirror = GitMirror(self._remotes, url, self._progress, None if trusted else allowed)
        return self._pin_commit(mirror, mirror.resolve(ref), url, allowed)[0]

    def newest_release(self, name: str) -> str:
        sdists = (file for file in self._index.files(name) if not file.tags and not file.yanked)
        if versions := stable_versions(str(file.version) for file in sdists):
            return str(versions[-1])
        raise no_release(name)

    def pin_release(self, release: IndexRelease) -> ArchiveSource:
        return self.pin_listed_sdist(release, self._index.sdist(release.name, release.version))

    def pin_listed_sdist(self, release: IndexRelease, file: IndexFile) -> ArchiveSource:
        """A file of another index than the worker's is locked by its URL, since no mirror has it."""
        url = hide_credentials(file.url) if file.allowed else f"pypi:{release.name}=={release.version}"
        return self._sdist_source(url, self._index.download(file))

    def pin_sdist(self, url: str, allowed: AllowedAddresses | None = None) -> ArchiveSource:
        return self._sdist_source(hide_credentials(url), self.keep_file(url, allowed))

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

    def take_over(self, earlier: "Sources") -> None:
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
        elif pin.sha256 not in self._downloads:
            self._index.download_pinned(pin.name, pin.filename, pin.sha256)
        return self.stored_file(pin.sha256)

    def stored_file(self, sha256: str) -> Path:
        for store in (self._downloads, self._store):
            if sha256 in store:
                return store.path(sha256)
        raise ServiceError("input-missing", f"The stored input {sha256} is gone.", "Build again with --refresh.")

    def subject_of(self, source: GitSource) -> str:
        return self.mirror(source.url).subject(source.commit)

    def lay_out(self, source: Source, folder: Path) -> None:
        repositories = []
        if isinstance(source, ArchiveSource):
            archive = self.stored_file(source.sha256)
            archives.unpack(archive, source.url, folder, self._progress, strip_top=source.kind == "sdist")
        else:
            repositories = self._check_out(source, folder)
        normalise_tree(folder, file_time(source))
        for repository in repositories:
            checkout.refresh_index(repository, self._progress)
        if repositories:
            checkout.freeze_status(folder, self._progress)

    def _check_out(self, source: GitSource, folder: Path) -> list[Path]:
        checkout.check_out(
            self.mirror(source.url).folder,
            folder,
            commit=source.commit,
            branch=source.branch,
            tags=source.tags,
            progress=self._progress,
            with_files=source.snapshot is None,
        )
        if source.snapshot:
            archives.unpack(self.stored_file(source.snapshot), source.url, folder, self._progress, strip_top=False)
        if source.added:
            checkout.mark_as_added(folder, source.added, self._progress)
        place_files(folder, source.lfs, self.stored_file, self._progress)
        for submodule in source.submodules:
            _require_vacant(folder, submodule.path)
            checkout.check_out(
                self.mirror(submodule.url).folder,
                folder / submodule.path,
                commit=submodule.commit,
                branch=None,
                tags=submodule.tags,
                progress=self._progress,
            )
            place_files(folder / submodule.path, submodule.lfs, self.stored_file, self._progress)
        return [folder, *(folder / submodule.path for submodule in source.submodules)]

    def _pin_repository(self, path: Path, ref: str | None, commit: str | None, as_it_stands: bool) -> Fetched:
        folder = self._folder(path)
        as_it_stands = as_it_stands and not (ref or commit) and not is_bare_repository(path)
        if as_it_stands and not folder.has_commits():
            return self._pin_plain_folder(folder)
        origin = folder.origin()
        allowed = self._allowed(str(path), *([origin] if origin else []))
        mirror = self.mirror(str(path))
        try:
            revision = mirror.resolve(ref, commit)
        except PartialCloneError as error:
            if not as_it_stands:
                raise
            self._progress.say(f"{error.message} Its files are built without their history. {error.hint}")
            return self._pin_plain_folder(folder)
        if not as_it_stands:
            return self._pin_commit(mirror, revision, origin or str(path), allowed)[0]

        tree, files = mirror.tree(revision.commit), folder.files()
        present = {name for name, entry in tree.items() if entry.is_submodule and (path / name / ".git").exists()}
        fetched, smudged = self._pin_commit(mirror, revision, origin or str(path), allowed, present, set(files))
        if not folder.matches(files, tree, smudged):
            self._progress.say("The folder has uncommitted changes, which are included in the build")
            added = tuple(sorted((folder.tracked() - tree.keys()) & set(files)))
            changes = {"snapshot": self._snapshot(folder, files, smudged), "added": added}
            return replace(fetched, source=_require_utf8_names(fetched.source.model_copy(update=changes)))
        return fetched

    def _pin_commit(
        self,
        mirror: GitMirror,
        revision: Revision,
        url: str,
        allowed: AllowedAddresses,
        present: Container[str] = (),
        working_files: Container[str] | None = None,
    ) -> tuple[Fetched, Mapping[str, bytes]]:
        """Also return the committed pointers of those `working_files` that git-lfs has replaced with their files."""
        if self._check_revision:
            self._check_revision(mirror, revision)
        commit, lfs = revision.commit, LfsPinner(self._remotes, allowed, self._own_urls, self._progress)
        source = GitSource(
            url=mirror.url,
            commit=commit,
            branch=revision.branch,
            tags=mirror.visible_tags(commit),
            lfs=lfs.pin(mirror, commit, working_files=working_files),
            submodules=pin_submodules(
                self._remotes,
                mirror,
                commit,
                url=url,
                allowed=allowed,
                lfs=lfs,
                progress=self._progress,
                leave_out=present,
            ),
            epoch=_clamp_epoch(mirror.commit_time(commit)),
        )
        findings = (*lfs.findings(), *_ref_findings(revision))
        return Fetched(
            _require_utf8_names(source), revision.ref, allowed, findings, revision.later_commits
        ), lfs.smudged

    def _pin_plain_folder(self, folder: Folder) -> Fetched:
        if top := next((parent for parent in folder.root.parents if (parent / ".git").exists()), None):
            self._progress.say(
                f"Only this folder is used. If it needs git history or other folders, build {top} with package-dir"
            )
        sha256 = self._snapshot(folder, folder.files(), {})
        # File times differ between copies of a folder, so use a fixed epoch.
        source = ArchiveSource(kind="snapshot", url=str(folder.root), sha256=sha256, epoch=EARLIEST_EPOCH)
        return Fetched(source, Ref(RefKind.FOLDER), self._allowed(str(folder.root)))

    def _folder(self, path: Path) -> Folder:
        ours = [own for own in (self._settings.data, self._settings.cache) if not path.is_relative_to(own)]
        return Folder(path, ours, self._progress)

    def _snapshot(self, folder: Folder, files: list[str], substitutes: Mapping[str, bytes]) -> str:
        with staged_file(self._settings.data) as (file, staged):
            archives.write_snapshot(folder.root, files, substitutes, file, self._progress)
            file.flush()
            return self._copy(staged)

    def _sdist_source(self, url: str, sha256: str) -> ArchiveSource:
        check_is_source(file := self.stored_file(sha256), url)
        epoch = _clamp_epoch(archives.newest_time(file, url))
        return ArchiveSource(kind="sdist", url=url, sha256=sha256, epoch=epoch)

    def _allowed(self, *own_urls: str) -> AllowedAddresses:
        self._own_urls.update(map(hide_credentials, own_urls))
        own_hosts = {host for url in own_urls if (host := host_of(url))}
        return AllowedAddresses(self._settings.allowed_hosts | own_hosts, local_paths=any(map(local_path_of, own_urls)))


def file_time(source: Source) -> int:
    """Return the mtime for source files. Never one in the future, with which make and ninja would loop forever."""
    return source.epoch if source.epoch <= time.time() else EARLIEST_EPOCH


def _ref_findings(revision: Revision) -> Iterator[Finding]:
    if revision.left_by:
        yield Finding.warning(
            "commit-not-on-ref",
            f"{revision.left_by} does not lead to the commit {revision.commit[:12]}: it is gone, or was moved or "
            f"rewritten. The commit is built, and its wheels go to its own index, not to that of {revision.left_by}.",
        )


def _require_vacant(tree: Path, path: str) -> None:
    """Raise unless `path` is free for a submodule.

    Through a symlink, its files could land outside the tree or replace git's configuration.
    """
    target = tree / path
    plain = target.resolve().parts == (*tree.resolve().parts, *path.split("/")) and ".git" not in path.lower().split(
        "/"
    )
    if not plain or (target.exists() and (not target.is_dir() or any(target.iterdir()))):
        raise InputError(
            "bad-submodule",
            f"The submodule {path} cannot be checked out: a link or another file is in its place.",
            "Remove what is there, or run `git submodule update --init`.",
        )


def _require_utf8_names(source: Source) -> Source:
    try:
        source.model_dump_json()
    except ValueError:
        raise InputError(
            "bad-name",
            "The name of a branch, a tag, a submodule or a newly added file is not UTF-8, so no lock can record it.",
            "Rename it, or commit the file.",
        ) from None
    return source


def _clamp_epoch(epoch: int) -> int:
    return min(max(epoch, EARLIEST_EPOCH), LATEST_EPOCH)
