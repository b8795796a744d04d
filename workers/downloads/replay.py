"""Answers a build's requests from its lock alone."""

from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from wheelyard.core.addresses import AllowedAddresses
from wheelyard.core.errors import InputError, WheelyardError
from wheelyard.core.git import GitError
from wheelyard.workers.downloads.allowance import Allowance
from wheelyard.workers.downloads.errors import DownloadError, NoSuchFileError, changed, shown
from wheelyard.workers.downloads.git_activity import GitCommand
from wheelyard.workers.downloads.git_fetching import fetched_mirror
from wheelyard.workers.downloads.hosts import DownloadHosts
from wheelyard.workers.downloads.interface import File, Repository, StoredFile
from wheelyard.workers.downloads.origins import Origins
from wheelyard.workers.downloads.snapshots import BRANCHES, Snapshot
from wheelyard.workers.downloads.transfer import Transfer
from wheelyard.workers.lock.model import Lock, RecordedFile, RecordedRepository
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.sources.mirror import GitMirror


@dataclass(frozen=True)
class ReplayedRepository:
    record: RecordedRepository
    snapshot: Snapshot

    @property
    def folder(self) -> Path:
        return self.snapshot.folder

    def provide(self, objects: Collection[str]) -> None:
        """A replay fetches nothing."""

    def recorded(
        self, asked: set[str], checked_out: Sequence[str], commands: Sequence[GitCommand]
    ) -> RecordedRepository:
        return self.record


@dataclass(frozen=True)
class Replay:
    """With no arguments, it refuses everything. `hosts` only make it refuse what the first build was refused."""

    files: Sequence[StoredFile] = ()
    repositories: Sequence[ReplayedRepository] = ()
    hosts: frozenset[str] = frozenset()

    def check(self, url: str) -> None:
        try:
            DownloadHosts(self.hosts).check_request(url)
        except DownloadError as error:
            raise DownloadError(
                error.code,
                f"The build asked for {shown(url)}, which its lock does not have.",
                "Neither a rebuild nor a requirement that is built from source can download. "
                "Build the project that asks for it with --allow-host or `download-hosts`.",
            ) from error

    def file(self, url: str, accept: str | None) -> File:
        return next((each for each in self.files if each.record.url == url), None) or self._absent(url)

    def repository(self, url: str) -> Repository:
        return next((each for each in self.repositories if each.record.url == url), None) or self._absent(url)

    def _absent(self, url: str) -> NoReturn:
        self.check(url)
        raise NoSuchFileError(url)

    def note_failure(self, url: str, error: WheelyardError) -> None:
        """The build's log has it."""


def replay_of(context: BuildContext, lock: Lock, allowed: AllowedAddresses) -> Replay:
    """Gather the lock's downloads. One that neither the store nor a bundle has is fetched from an allowed host."""
    origins, allowance = Origins(context.settings, DownloadHosts(allowed.hosts)), Allowance()
    with closing(origins):
        files = [StoredFile(each, _file(context, each, origins, allowance)) for each in lock.downloaded_files]
        repositories = [_repository(context, each, origins) for each in lock.downloaded_repositories]
    for file in files:
        # The size is outside the digest, and a tool would take that many bytes for the whole file.
        if (size := file.path.stat().st_size) != file.record.size:
            raise _edited(f"gives {shown(file.record.url)} {file.record.size:,} bytes, but it has {size:,}")
    return Replay(files, repositories, frozenset(lock.recipe.download_hosts))


def _edited(fault: str) -> InputError:
    return InputError("bad-lock", f"The lock {fault}.", "Use the lock as Wheelyard wrote it.")


def _check_fetchable(url: str, origins: Origins) -> None:
    try:
        origins.hosts.check_request(url)
    except DownloadError as error:
        if not error.hosts_to_allow:
            raise
        raise DownloadError(
            error.code,
            f"The lock has the download {shown(url)}, which is not stored here, and its host is not allowed.",
            f"Rebuild from the wheel's bundle, or have it fetched again with --allow-host {error.hosts_to_allow[0]}.",
            hosts_to_allow=error.hosts_to_allow,
        ) from error


def _file(context: BuildContext, recorded: RecordedFile, origins: Origins, allowance: Allowance) -> Path:
    url, sha256, downloader = recorded.url, recorded.sha256, context.resources.downloader
    if (
        sha256 in context.sources.supplied
        or sha256 in context.resources.artifacts
        or downloader.has_served(url, sha256)
    ):
        return context.sources.stored_file(sha256)
    _check_fetchable(url, origins)
    context.progress.say(f"{shown(url)} is not stored here, so it is downloaded again")
    path = context.folders.new("download") / "content"
    accept = recorded.headers.get("content-type", "").partition(";")[0]
    accept = f"{accept}, */*;q=0.1" if accept else ""
    Transfer(url, path, origins, allowance, context.progress, accept, sha256).run()
    downloader.record_served(url, downloader.store.add_file(path).sha256)
    return path


def _repository(context: BuildContext, recorded: RecordedRepository, origins: Origins) -> ReplayedRepository:
    snapshot = Snapshot(context.folders.new("repository"), recorded.commit, context.progress)
    store = context.resources.artifacts
    if pack := context.sources.supplied_packs.get(recorded.key):
        try:
            snapshot.add_pack(pack)
        except GitError as error:
            message = f"The bundle's copy of {shown(recorded.url)} is damaged: {error.reason}"
            raise InputError("bad-bundle", message, "Copy the bundle again, or make a new one.") from error
    elif recorded.pack in store:
        try:
            snapshot.add_pack(store.path(recorded.pack))
        except GitError as error:
            raise _edited(f"names a file that is no pack of {shown(recorded.url)}: {error.reason}") from error
    else:
        _check_fetchable(recorded.url, origins)
        context.progress.say(f"{shown(recorded.url)} is not stored here, so it is fetched again")

        def fetch(mirror: GitMirror) -> None:
            # A branch that was rewritten or deleted may still be there by its commit's hash.
            branches = {target for name, target in recorded.refs.items() if name.startswith(BRANCHES)}
            for commit in sorted({*recorded.commits, *branches}):
                mirror.require(commit)
            mirror.require(recorded.commit, recorded.refs)

        snapshot.borrow_from(fetched_mirror(recorded.url, origins, context.progress, fetch).folder)
    if not snapshot.has_history_of(recorded.objects):
        raise changed(recorded.url, f"the history of the commit {recorded.commit} is incomplete")
    try:
        snapshot.show(recorded.refs, recorded.default_branch, recorded.commits)
    except GitError as error:
        raise _edited(f"has refs that {shown(recorded.url)} cannot have had: {error.reason}") from error
    return ReplayedRepository(recorded, snapshot)
