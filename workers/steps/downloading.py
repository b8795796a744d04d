"""Connects a build's downloads to its steps: recording them, and finding the wheel that they gave before."""

from pydantic import TypeAdapter

from wheelyard.core.files import digest_of
from wheelyard.core.records import Download, DownloadKind, DownloadStatus, Finding
from wheelyard.core.seals import seal
from wheelyard.recipes.plans import Plan
from wheelyard.storage.kept_records import KeptFiles, read_value, record_key
from wheelyard.workers.downloads.hosts import DownloadHosts
from wheelyard.workers.downloads.listing import Listing, replayed_rows
from wheelyard.workers.downloads.memory import DownloadMemory
from wheelyard.workers.downloads.recording import Recording
from wheelyard.workers.lock.model import Lock, Recorded
from wheelyard.workers.runtime.build_cache import CachedBuild
from wheelyard.workers.steps.findings import accepted_codes, report
from wheelyard.workers.steps.request import BuildRun


class _Outcome(KeptFiles, frozen=True):
    """What a build went on to download. Retention removes this together with the wheels."""

    downloads: tuple[Recorded, ...]


_OUTCOME = TypeAdapter(_Outcome)


def start_recording(run: BuildRun, plan: Plan) -> Recording:
    context, recorder = run.context, run.recorder

    def note(finding: Finding) -> None:
        report(recorder, finding, accepted_codes(plan))
        if finding.code == "download-changed":  # after a restart, the new content would look like the old
            run.fixes.lasting_findings.append(finding)

    memory = DownloadMemory(context.resources.artifacts.storage, run.request.project)

    def show(rows: list[Download]) -> None:
        known = context.failure.was_recorded_earlier
        for row in (row for row in rows if row.url not in known):  # a restart finds this build's own recordings
            is_pinned = row.kind is DownloadKind.GIT and not run.request.refresh and memory.repository(row.url)
            known[row.url] = bool(is_pinned) or row.status is DownloadStatus.REPLAYED
        recorder.note(downloads=rows)

    hosts = DownloadHosts(frozenset(plan.download_hosts))
    return Recording(context, hosts, memory, Listing(show), note, refresh=run.request.refresh)


def complete_lock(run: BuildRun, lock: Lock, downloads: tuple[Recorded, ...]) -> Lock:
    """Add what the build downloaded to its lock."""
    if not downloads:
        return lock
    run.context.failure.lock = lock = lock.with_downloads(downloads)
    run.context.sources.copied |= lock.downloaded_hashes
    run.recorder.note(lock_digest=lock.digest)
    run.recorder.say(f"Lock, with {len(downloads)} download{'s' * (len(downloads) > 1)}: {lock.digest}")
    return lock


def remember_outcome(run: BuildRun, lock: Lock, built: CachedBuild) -> None:
    if lock.recipe.records_downloads:
        outcome = _Outcome(wheels=built.wheels, downloads=lock.downloads)
        run.context.resources.artifacts.storage.write(_key(run, lock), seal(_OUTCOME, outcome))


def lock_of_last_build(run: BuildRun, lock: Lock) -> Lock | None:
    """Return the lock with what its last build downloaded, or None if only a new build can tell."""
    if not lock.recipe.records_downloads:
        return lock
    storage = run.context.resources.artifacts.storage
    outcome = None if run.request.refresh else read_value(storage, _key(run, lock), _OUTCOME)
    return lock.with_downloads(outcome.downloads) if outcome else None


def adopt_downloads(run: BuildRun, lock: Lock) -> None:
    """List the downloads of a wheel that is reused, and keep their files for as long as that wheel."""
    if lock.downloads:
        store = run.context.resources.artifacts
        run.context.sources.copied |= {sha256 for sha256 in lock.downloaded_hashes if sha256 in store}
        run.recorder.note(downloads=replayed_rows(lock.downloads))


def _key(run: BuildRun, lock: Lock) -> str:
    """The hosts count, though not in a digest: a build may have gone on without a file that it was refused."""
    return record_key(
        digest_of([lock.with_downloads(()).digest, sorted(lock.recipe.download_hosts), run.request.project])
    )
