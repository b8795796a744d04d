"""Records a git repository by its commits. Recording git's requests would not do: a pack's bytes are not repeatable."""

from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from wheelyard.core.damage import statuses_below
from wheelyard.core.errors import CancelledError, WheelyardError
from wheelyard.core.progress import Progress
from wheelyard.core.records import Finding
from wheelyard.workers.downloads.errors import TAKE_NEW_CONTENT, DownloadError, changed, failed, shown
from wheelyard.workers.downloads.interface import GitRequests
from wheelyard.workers.downloads.origins import Origins
from wheelyard.workers.downloads.session import Session
from wheelyard.workers.downloads.snapshots import EXTRA_BRANCHES, Snapshot
from wheelyard.workers.lock.model import RecordedRepository
from wheelyard.workers.sources.mirror import GitMirror

_MOST_CHECKOUTS = 100


def fetched_mirror(
    url: str, origins: Origins, progress: Progress, fetch: Callable[[GitMirror], object], *, insists: bool = True
) -> GitMirror:
    """Call `fetch` on the repository's cached copy, with each origin in turn: once each, and then with retries."""
    errors: list[WheelyardError] = []
    for tries in dict.fromkeys((1, origins.settings.download_tries if insists else 1)):
        for origin in origins.of(url):
            try:
                fetch(mirror := origins.git_mirror(url, origin, tries, progress))
                return mirror
            except CancelledError:
                raise
            except WheelyardError as error:
                progress.check()
                errors.append(error)
    raise errors[-1] if isinstance(errors[-1], DownloadError) else failed(url, errors[-1].message)


class LiveRepository:
    """The remote as it is now, except that the refs which earlier builds used stay where they were.

    So a project can move on to a new tag or commit, and a branch that it follows never moves by itself.
    """

    def __init__(self, url: str, session: Session) -> None:
        self._url, self._session, self._earlier = url, session, session.memory.repository(url)
        pinned = [] if session.refresh else self._earlier
        self._live: dict[str, str] = {}
        self._default_branch = pinned[-1].default_branch if pinned else None
        mirror = self._fetch(insists=not pinned)
        if mirror:
            session.allowance.use(url, sum(status.st_size for _, status in statuses_below(mirror.folder / "objects")))
        self._refs = self._live | {name: target for each in pinned for name, target in each.refs.items()}
        commits = [commit for each in pinned for commit in each.commits]
        if (an_object := next(iter([*self._refs.values(), *commits]), None)) is None:
            raise failed(url, "the repository is empty")
        self._snapshot = Snapshot(session.folders.new("repository"), an_object, session.progress)
        if mirror:
            self._snapshot.borrow_from(mirror.folder)
        for each in pinned:
            self._restore(each)
        moved_to = self._snapshot.commits_of([new for name, new in self._live.items() if new != self._refs[name]])
        self._snapshot.show(self._refs, self._default_branch, [*commits, *moved_to.values()])

    @property
    def folder(self) -> Path:
        return self._snapshot.folder

    def _fetch(self, *, insists: bool) -> GitMirror | None:
        def fetch(mirror: GitMirror) -> None:
            default_branch, refs = mirror.current_refs()
            self._live = {name: target for name, target in refs.items() if not name.startswith(EXTRA_BRANCHES)}
            self._default_branch = self._default_branch or default_branch

        try:
            return fetched_mirror(self._url, self._session.origins, self._session.progress, fetch, insists=insists)
        except DownloadError as error:
            if insists:
                raise
            self._session.progress.say(f"{error.message} The build gets what was recorded of it")
            return None

    def _restore(self, recorded: RecordedRepository) -> None:
        if (
            len(self._snapshot.commits_of(recorded.objects)) < len(recorded.objects)
            and recorded.pack in self._session.store
        ):
            self._snapshot.add_pack(self._session.store.path(recorded.pack))
        if gone := set(recorded.commits) - self._snapshot.commits_of(recorded.commits).keys():
            self.provide(gone)
        if not self._snapshot.has_history_of(recorded.objects):
            raise changed(self._url, f"the commit {recorded.commit} cannot be fetched, or has lost a tag")

    def provide(self, objects: Collection[str]) -> None:
        absent = set(objects) - set(self._refs.values())
        absent -= self._snapshot.commits_of(absent).keys()

        def fetch(mirror: GitMirror) -> None:
            for commit in sorted(absent):
                mirror.require(commit)
            self._snapshot.borrow_from(mirror.folder)

        if absent:
            with suppress(DownloadError):  # git tells the build that there is no such commit
                fetched_mirror(self._url, self._session.origins, self._session.progress, fetch, insists=False)

    def recorded(self, asked: GitRequests, checked_out: list[str]) -> RecordedRepository:
        """Keep only what the job used. Other branches come and go, and a rebuild must not depend on them."""
        commit_of = self._snapshot.commits_of({*self._refs.values(), *asked.objects, *checked_out})
        checkouts = [each for each in checked_out if each in commit_of][-_MOST_CHECKOUTS:]
        named = {name: each for name, each in self._refs.items() if name in asked.ref_names and each in commit_of}
        if checkouts:
            by_hash = asked.objects - {*self._refs.values(), *self._live.values()} - self._earlier_commits
            commits = {commit_of[each] for each in (*checkouts, *named.values(), *by_hash) if each in commit_of}
            tags = self._snapshot.tags_leading_to(commits)
            refs = {name: target for name, target in self._refs.items() if name in tags or target in commits}
        else:  # another client than git, or one that only lists the refs
            refs = {name: each for name, each in self._refs.items() if each in asked.objects or not asked.objects}
            commits = {commit_of[each] for each in asked.objects - set(refs.values()) if each in commit_of}
        head = self._refs.get(f"refs/heads/{self._default_branch}")
        used = [*checkouts[-1:], *([head] if head in refs.values() else []), *sorted(commits), *refs.values()]
        if (commit := next((commit_of[each] for each in used if each in commit_of), None)) is None:
            raise failed(self._url, "the build asked for no commit that it has")
        self._report_moves(refs)
        record = RecordedRepository(
            url=self._url,
            commit=commit,
            other_commits=tuple(sorted(commits - {commit})),
            default_branch=self._default_branch,
            refs=dict(sorted(refs.items())),
            pack="0" * 64,
            size=0,
        )
        self._session.memory.remember_repository(record := self._with_pack(record))
        self._session.listing.finished(record, is_new=record not in self._earlier)
        self._session.progress.say(f"Repository recorded: {shown(self._url)} at {commit[:12]}")
        return record

    @property
    def _earlier_commits(self) -> set[str]:
        return {commit for each in self._earlier for commit in each.commits}

    def _report_moves(self, refs: dict[str, str]) -> None:
        before = {name: target for each in self._earlier for name, target in each.refs.items()}
        for name in (name for name in refs if name in before and self._live.get(name, before[name]) != before[name]):
            moved = f"{name} of {shown(self._url)} has moved from {before[name][:12]} to {self._live[name][:12]}."
            outcome = (
                "This build takes the new commit."
                if self._session.refresh
                else f"This build keeps the first. {TAKE_NEW_CONTENT}"
            )
            self._session.report(Finding.warning("download-changed", f"{moved} {outcome}"))

    def _with_pack(self, record: RecordedRepository) -> RecordedRepository:
        for each in self._earlier:
            if each.objects == record.objects and each.pack in self._session.store:
                return record.model_copy(update={"pack": each.pack, "size": each.size})
        pack = self._session.store.add(
            self._snapshot.write_pack(record.objects, self._session.folders.new("pack")), keep_copy=True
        )
        return record.model_copy(update={"pack": pack.sha256, "size": pack.size})
