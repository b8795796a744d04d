"""The fetch step: pin the source to hashes, lay out its files, and choose the recipe."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from wheelyard.core.addresses import AllowedAddresses
from wheelyard.core.channels import RELEASE, RefKind
from wheelyard.core.files import remove_tree
from wheelyard.core.records import Finding, StepName
from wheelyard.core.targets import Target
from wheelyard.workers.builder.planning import Planning, plan_build
from wheelyard.workers.builder.preparing import PlannedSource
from wheelyard.workers.lock.model import GitSource, Source
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.sources.fetching import Fetched
from wheelyard.workers.sources.own_recipe import usual_grid
from wheelyard.workers.sources.project_files import read_build_system
from wheelyard.workers.steps.findings import report_or_fail
from wheelyard.workers.steps.request import BuildRun


class SourceTree:
    """The copy of the source that the build changes. A retry starts from a new copy."""

    def __init__(self, context: BuildContext, source: Source) -> None:
        self._context = context
        self._source = source
        self.path = self._lay_out()

    def replace_with_fresh_copy(self, *, empty: bool = False) -> None:
        remove_tree(self.path)
        self.path = self._lay_out(empty=empty)

    def _lay_out(self, *, empty: bool = False) -> Path:
        folder = self._context.folders.new("source")
        if not empty:
            self._context.sources.lay_out(self._source, folder)
        self._context.failure.tree = folder
        return folder


@dataclass(frozen=True)
class FetchResult:
    pinned: Fetched
    # What the host chose to build.
    target: Target
    planning: Planning
    tree: SourceTree
    channel: str
    fetched_at: datetime

    @property
    def planned(self) -> PlannedSource:
        return self.planning.planned

    @property
    def allowed(self) -> AllowedAddresses:
        """Where the source's submodules and requirement URLs may lead."""
        return self.pinned.allowed

    @property
    def is_release(self) -> bool:
        return self.channel == RELEASE


def fetch_source(run: BuildRun) -> FetchResult:
    request, context, recorder = run.request, run.context, run.recorder
    with recorder.step(StepName.FETCH):
        fetched_at = datetime.now(UTC)
        fetched = request.source_choice.pin(
            context.sources, request.address, request.ref, as_it_stands=request.as_it_stands
        )
        fetched_at = min(fetched_at, fetched.moved_on_at or fetched_at)
        _record_source(run, fetched)
        tree = SourceTree(context, fetched.source)
        usual = usual_grid(request.recipe, tree.path, is_sdist=fetched.ref.kind is RefKind.SDIST)
        target = run.host.choose_target(usual)
        planning = plan_source(run.with_target(target), fetched, tree)
        plan = planning.planned.plan
        if planning.origin:
            recorder.say(f"Recipe: {planning.origin}")
        report_or_fail(recorder, fetched.findings, plan)
        recorder.note(variant=target.variant if target.named_cuda else plan.variant, hermetic=plan.hermetic)
        run.host.check_plan(plan)
        if not (plan.downloads or plan.patches):
            read_build_system(tree.path, plan)  # reports a broken pyproject.toml before any image is assembled
        return FetchResult(fetched, target, planning, tree, fetched.ref.channel(request.release_pattern), fetched_at)


def plan_source(run: BuildRun, fetched: Fetched, tree: SourceTree) -> Planning:
    request, findings = run.request, list[Finding]()
    planning = plan_build(
        request.recipe, request.recipe_folder, fetched, tree.path, request.target, findings.append, run.fixes.left_out
    )
    report_or_fail(run.recorder, findings, planning.planned.plan)
    return planning


def _record_source(run: BuildRun, fetched: Fetched) -> None:
    source, recorder = fetched.source, run.recorder
    if isinstance(source, GitSource):
        recorder.note(commit=source.commit, commit_subject=run.context.sources.subject_of(source))
        if run.request.ref is None:
            recorder.note(ref=fetched.ref.name)
        at, later = source.commit[:12], fetched.later_commits
        place = f"has moved on to {later[0][:12]}; this build keeps its commit {at}" if later else f"is at {at}"
        recorder.say(f"{source.url}: {fetched.ref.kind} {fetched.ref.name} {place}")
    else:
        recorder.say(f"{source.url}: {source.kind} {source.sha256[:12]}")
