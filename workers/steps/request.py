"""What the pipeline is asked to build, and what it needs from whoever runs it."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from wheelyard.core.addresses import Address
from wheelyard.core.errors import InputError
from wheelyard.core.grids import UsualGrid
from wheelyard.core.records import Verdict
from wheelyard.core.remotes import Transport
from wheelyard.core.targets import Target
from wheelyard.recipes.model import Recipe
from wheelyard.recipes.plans import Plan
from wheelyard.wheels.artifacts import Delivery
from wheelyard.workers.additions.state import Fixes
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.runtime.recorder import Recorder
from wheelyard.workers.sandbox.machine import Share
from wheelyard.workers.sources.at_hand import NONE_AT_HAND, WheelsAtHand
from wheelyard.workers.sources.choice import SourceChoice


@dataclass(frozen=True)
class Request:
    address: Address
    ref: str | None
    target: Target
    # Names this attempt's containers and its work folder.
    owner: str
    # An admin's recipe, or that of the person who runs `wheelyard build`.
    recipe: Recipe | None = None
    # The folder of the recipe's file, where its patches may be.
    recipe_folder: Path | None = None
    release_pattern: str = "*"
    transport: Transport | None = None
    # Build a folder's files as they are now, with uncommitted changes.
    as_it_stands: bool = False
    # Use earlier wheels, test results and the compiler cache.
    reuse: bool = True
    refresh: bool = False
    verify: bool = False
    # Make an sdist, and build the wheels from it.
    sdist: bool = False
    share: Share | None = None
    # Builds with the same value share a compiler cache.
    project: str = ""
    asked_at: float = field(default_factory=time.time)
    dry_run: bool = False
    at_hand: WheelsAtHand = NONE_AT_HAND
    # Gives what a plan's `own-wheels` asks for. Only a server's worker has such wheels.
    own_wheels: Callable[[Plan, Target], WheelsAtHand] | None = None
    # A wheelhouse's wheels are tested together, once all are built.
    is_tested_later: bool = False
    # Gets the digest and the channel when a lock's wheels exist already. It may raise, to end the build there.
    on_reuse: Callable[[str, str], None] | None = None
    # The builds of a matrix must all get the same commit.
    source_choice: SourceChoice = field(default_factory=SourceChoice)


class BuildHost(Protocol):
    """Whoever runs the pipeline: a worker, or `wheelyard build`. Any method may raise, to stop the build."""

    @property
    def learned_memory(self) -> int:
        """The last value given to `remember_memory` for this project, or 0."""

    def remember_memory(self, per_job: int) -> None:
        """Store the bytes per job with which a build succeeded after running out of memory."""

    def choose_target(self, usual: UsualGrid) -> Target:
        """Return what to build, now that the source's [matrix] is known. The request's target was a first guess."""

    def check_plan(self, plan: Plan) -> None:
        """Raise if this machine cannot run the plan."""

    def check_name(self, distribution: str) -> None:
        """Raise if a wheel of this distribution could not be published."""

    def before_building(self, family: str, digest: str) -> None:
        """Raise if another build is already making this lock's wheel."""

    def before_verifying(self) -> set[str]:
        """Raise if another worker should verify the wheel. Otherwise return the other workers' machine ids."""

    def check_verdict(self, verdict: Verdict, hashes: set[str]) -> None:
        """Raise if the wheels with these hashes must not be published with this verdict."""

    def deliver(self, delivery: Delivery) -> None:
        """Publish the wheels, or keep them for download if they were rejected."""


@dataclass(frozen=True)
class BuildRun:
    """One attempt at a request. Every step gets this, and the results of the steps before it."""

    request: Request
    host: BuildHost
    context: BuildContext
    recorder: Recorder
    fixes: Fixes = field(default_factory=Fixes)

    def with_own_wheels(self, plan: Plan) -> "BuildRun":
        if not plan.own_wheels:
            return self
        if self.request.own_wheels is None:
            raise InputError(
                "own-wheels-need-server",
                "The recipe has `own-wheels`, which takes wheels from a server's projects, and this is no server.",
                "Build it with `wheelyard submit`. Or remove the key, and give each wheel's URL in `requires`.",
            )
        at_hand = self.request.own_wheels(plan, replace(self.request.target, variant=plan.variant))
        return replace(self, context=replace(self.context, at_hand=at_hand))

    def with_target(self, target: Target) -> "BuildRun":
        return replace(self, request=replace(self.request, target=target))
