"""Pins any kind of source to hashes."""

from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from wheelyard.core.addresses import (
    Address,
    AllowedAddresses,
    GitUrl,
    IndexRelease,
    LocalPath,
    SdistUrl,
    hide_credentials,
)
from wheelyard.core.channels import Ref, RefKind
from wheelyard.core.epochs import EARLIEST_EPOCH, LATEST_EPOCH
from wheelyard.core.errors import InputError
from wheelyard.core.files import staged_file
from wheelyard.core.git import is_bare_repository, is_repository
from wheelyard.core.index_releases import no_release, stable_versions
from wheelyard.core.records import Finding
from wheelyard.workers.lock.model import ArchiveSource, GitSource, Source
from wheelyard.workers.sources import archives
from wheelyard.workers.sources.folders import Folder
from wheelyard.workers.sources.index import IndexFile
from wheelyard.workers.sources.kept_sources import KeptSources
from wheelyard.workers.sources.lfs.pinning import LfsPinner
from wheelyard.workers.sources.mirror import GitMirror, Revision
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


class Sources(KeptSources):
    _check_revision: Callable[[GitMirror, Revision], None] | None = None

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


def _ref_findings(revision: Revision) -> Iterator[Finding]:
    if revision.left_by:
        yield Finding.warning(
            "commit-not-on-ref",
            f"{revision.left_by} does not lead to the commit {revision.commit[:12]}: it is gone, or was moved or "
            f"rewritten. The commit is built, and its wheels go to its own index, not to that of {revision.left_by}.",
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
