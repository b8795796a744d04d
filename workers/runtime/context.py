"""Holds the parts that one task works with. A function that needs only one part takes that part."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from wheelyard.core.errors import CancelledError
from wheelyard.core.files import remove_tree
from wheelyard.core.progress import Progress
from wheelyard.core.remotes import Transport
from wheelyard.core.settings import Settings
from wheelyard.workers.lock.model import Source
from wheelyard.workers.runtime.budget import JobBudget
from wheelyard.workers.runtime.disk import DiskGuard
from wheelyard.workers.runtime.failure import FailureContext
from wheelyard.workers.runtime.folders import BuildFolders
from wheelyard.workers.runtime.job_runner import JobRunner
from wheelyard.workers.runtime.resources import WorkerResources
from wheelyard.workers.runtime.standard_mounts import StandardMounts
from wheelyard.workers.runtime.variation import Variation
from wheelyard.workers.runtime.watchdog import Watchdog
from wheelyard.workers.sandbox.machine import Share, share_of
from wheelyard.workers.sources.at_hand import NONE_AT_HAND, WheelsAtHand
from wheelyard.workers.sources.crates import CrateRegistry
from wheelyard.workers.sources.fetching import Sources
from wheelyard.workers.sources.index import PackageIndex
from wheelyard.workers.sources.mirror import Remotes
from wheelyard.workers.sources.upstreams import UpstreamIndexes


@dataclass(frozen=True)
class BuildContext:
    resources: WorkerResources
    progress: Progress
    folders: BuildFolders
    budget: JobBudget
    runner: JobRunner
    index: PackageIndex
    crates: CrateRegistry
    sources: Sources
    watchdog: Watchdog
    failure: FailureContext = field(default_factory=FailureContext)
    at_hand: WheelsAtHand = NONE_AT_HAND
    # Stops the task's background jobs when it ends.
    cleanups: ExitStack = field(default_factory=ExitStack)
    # Set only for the second build of a verification.
    variation: Variation | None = None
    # Called with the distribution's name as soon as a job reveals it. It may raise, to stop the task.
    on_name: Callable[[str], None] = lambda _: None

    @classmethod
    def create(
        cls,
        resources: WorkerResources,
        root: Path,
        owner: str,
        progress: Progress,
        transport: Transport | None = None,
        share: Share | None = None,
    ) -> Self:
        settings, folders = resources.settings, BuildFolders(root)
        budget = JobBudget(lambda: share or share_of(settings, 1, resources.sandbox.capacity), bool(settings.jobs))
        disk = DiskGuard(resources.process_settings, root)
        runner = JobRunner(resources, folders, budget, progress, StandardMounts(folders), disk, owner)
        index = UpstreamIndexes(settings, resources.downloader, progress)
        remotes = Remotes(settings.cache / "git", transport or Transport(settings), resources.downloader)
        sources = Sources(settings, remotes, index, resources.artifacts, progress)
        crates = CrateRegistry(settings.crate_index, resources.downloader, sources.supplied, progress)
        return cls(resources, progress, folders, budget, runner, index, crates, sources, Watchdog(settings, disk))

    @property
    def settings(self) -> Settings:
        return self.resources.settings

    def at_revision(self, revision: int) -> Self:
        """Return a context whose jobs run as they did at this lock revision."""
        return replace(self, runner=replace(self.runner, revision=revision))

    def in_background(self, say: Callable[[str], None], *, low_priority: bool = True) -> Self:
        """Return a context for another thread, which can be stopped without stopping this one."""
        progress = Progress(say)
        runner = replace(self.runner, progress=progress, low_priority=low_priority)
        return replace(self, progress=progress, runner=runner, failure=FailureContext())

    @contextmanager
    def varied(self, variation: Variation) -> Iterator[Self]:
        """Yield a context for a verifying build. It shares the fetched inputs, and has its own time limit."""
        progress, budget = Progress(self.progress.say), replace(self.budget, jobs=variation.jobs)
        runner = replace(self.runner, progress=progress, budget=budget, hostname=variation.hostname)
        parts = replace(self, progress=progress, budget=budget, runner=runner, failure=FailureContext())
        with self.watchdog.timing_separately(progress), self.progress.on_stop(lambda: progress.stop(CancelledError())):
            yield replace(parts, variation=variation)

    @contextmanager
    def tree_of(self, source: Source | None) -> Iterator[Path]:
        """Yield a temporary copy of the source's files, or an empty folder."""
        tree = self.folders.new("source")
        try:
            if source:
                self.sources.lay_out(source, tree)
            yield tree
        finally:
            remove_tree(tree)
