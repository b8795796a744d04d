"""Records a git repository by its commits. Recording git's requests would not do: a pack's bytes are not repeatable."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from wheelyard.core.damage import statuses_below
from wheelyard.core.records import Finding
from wheelyard.workers.downloads.errors import TAKE_NEW_CONTENT, DownloadError, changed, failed, shown
from wheelyard.workers.downloads.git_activity import GitCommand
from wheelyard.workers.downloads.git_fetching import Current, current_state, fetched_mirror
from wheelyard.workers.downloads.session import Session
from wheelyard.workers.downloads.snapshots import Snapshot, overlaid
from wheelyard.workers.downloads.used_refs import used_part
from wheelyard.workers.lock.model import RecordedRepository
from wheelyard.workers.sources.mirror import GitMirror


class LiveRepository:
    """The remote as it is now, except that the refs which earlier builds used stay where they were.

    So a project can move on to a new tag or commit, and a branch that it follows never moves by itself.
    """

    def __init__(self, url: str, session: Session) -> None:
        self._url, self._session, self._earlier = url, session, session.memory.repository(url)
        pinned = [] if session.refresh else self._earlier
        self._current = current = self._fetch(pinned)
        live = current.refs if current else {}
        if (an_object := next(iter([*(each.commit for each in pinned), *live.values()]), None)) is None:
            raise failed(url, "the repository is empty")
        self._snapshot = Snapshot(session.folders.new("repository"), an_object, session.progress)
        if current:
            session.allowance.use(url, sum(status.st_size for _, status in statuses_below(current.folder / "objects")))
            self._snapshot.borrow_from(current.folder)
        # One that cannot be restored matters only if this build uses its refs.
        pinned = [each for each in pinned if self._restore(each)]
        if not (pinned or live):
            raise changed(url, f"the commit {an_object} cannot be fetched")
        refs = overlaid(live, *(each.refs for each in pinned))
        # A clone must also find the commits that the server's refs have moved on to.
        moved_to = self._snapshot.commits_of([target for name, target in live.items() if target != refs.get(name)])
        commits = [*(commit for each in pinned for commit in each.commits), *moved_to.values()]
        first_seen = pinned[-1] if pinned else current
        self._snapshot.show(refs, first_seen.default_branch if first_seen else None, commits)

    @property
    def folder(self) -> Path:
        return self._snapshot.folder

    def _fetch(self, pinned: Sequence[RecordedRepository]) -> Current | None:
        session, store = self._session, self._session.store
        has_copy = any(each.pack in store for each in pinned)
        try:
            current = current_state(self._url, session.origins, session.progress, insists=not has_copy)
        except DownloadError as error:
            if not has_copy:
                raise
            session.progress.say(f"{error.message} The build gets what was recorded of it")
            return None
        if pinned and any(len(target) != len(pinned[-1].commit) for target in current.refs.values()):
            message = f"{shown(self._url)} now has another kind of hashes. This build gets what was recorded."
            session.report(Finding.warning("download-changed", f"{message} {TAKE_NEW_CONTENT}"))
            return None
        return current

    def _restore(self, recorded: RecordedRepository) -> bool:
        snapshot, store = self._snapshot, self._session.store
        if snapshot.lacking(recorded.objects) and recorded.pack in store:
            snapshot.add_pack(store.path(recorded.pack))
        self.provide(recorded.objects)
        return not snapshot.lacking(recorded.objects)

    def provide(self, objects: Collection[str]) -> None:
        def fetch(mirror: GitMirror) -> None:
            for commit in sorted(absent):
                mirror.require(commit)
            self._snapshot.borrow_from(mirror.folder)

        if absent := self._snapshot.lacking(set(objects) - self._snapshot.offered):
            with suppress(DownloadError):  # git tells the build that there is no such commit
                fetched_mirror(self._url, self._session.origins, self._session.progress, fetch, insists=False)

    def recorded(
        self, asked: set[str], checked_out: Sequence[str], commands: Sequence[GitCommand]
    ) -> RecordedRepository:
        session, used = self._session, used_part(self._snapshot, self._url, asked, checked_out, commands)
        if used.commit is None:
            raise failed(self._url, "the build asked for no commit that it has")
        self._report_moves(used.refs)
        record = RecordedRepository(
            url=self._url,
            commit=used.commit,
            other_commits=tuple(sorted(used.commits - {used.commit})),
            default_branch=self._snapshot.default_branch,
            refs=used.refs,
            pack="0" * 64,
            size=0,
        )
        session.memory.remember_repository(record := self._with_pack(record))
        session.listing.finished(record, is_new=record not in self._earlier)
        session.progress.say(f"Repository recorded: {shown(self._url)} at {used.commit[:12]}")
        return record

    def _report_moves(self, used: dict[str, str]) -> None:
        before = overlaid(*(each.refs for each in self._earlier))
        live = self._current.refs if self._current else before
        for name in (name for name in used if name in before and live.get(name) != before[name]):
            change = f"has moved from {before[name][:12]} to {live[name][:12]}" if name in live else "has been deleted"
            if self._session.refresh:
                outcome = "This build takes the new commit."
            elif used[name] == before[name]:
                outcome = f"This build keeps {before[name][:12]}. {TAKE_NEW_CONTENT}"
            else:
                raise changed(self._url, f"{name} {change}")
            self._session.report(
                Finding.warning("download-changed", f"{name} of {shown(self._url)} {change}. {outcome}")
            )

    def _with_pack(self, record: RecordedRepository) -> RecordedRepository:
        store = self._session.store
        for each in self._earlier:
            if each.objects == record.objects and each.pack in store:
                return record.model_copy(update={"pack": each.pack, "size": each.size})
        pack = store.add(self._snapshot.write_pack(record.objects, self._session.folders.new("pack")), keep_copy=True)
        return record.model_copy(update={"pack": pack.sha256, "size": pack.size})
