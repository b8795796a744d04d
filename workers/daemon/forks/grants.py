"""What an attempt may use. Nothing else on the worker asks whether a build is a fork's."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from wheelyard.core.files import digest_of
from wheelyard.core.remotes import Transport
from wheelyard.core.targets import Target
from wheelyard.core.usage import running_build, use
from wheelyard.recipes.model import Recipe
from wheelyard.recipes.plans import Plan
from wheelyard.recipes.reading import parse_recipe
from wheelyard.service.builds.claims import Claim
from wheelyard.service.catalogue.own_wheels import owner_of_name
from wheelyard.wheels.artifacts import Delivery
from wheelyard.workers.daemon.forks.own_records import ForkArtifacts
from wheelyard.workers.daemon.forks.source_only import SourceOnlyTransport
from wheelyard.workers.daemon.forks.withholding import recipe_for_fork, settings_for_fork
from wheelyard.workers.daemon.host import WorkerHost
from wheelyard.workers.daemon.required_wheels import wheels_for
from wheelyard.workers.runtime.resources import WorkerResources
from wheelyard.workers.runtime.work_folders import work_folder
from wheelyard.workers.sources.at_hand import WheelsAtHand

CACHES = "forks"


@dataclass(frozen=True)
class Grants:
    resources: WorkerResources
    transport: Transport
    recipe: Recipe | None
    own_wheels: Callable[[Plan, Target], WheelsAtHand]
    host: type[WorkerHost]


@contextmanager
def grants_for(claim: Claim, resources: WorkerResources, say: Callable[[str], None]) -> Iterator[Grants]:
    """A fork's build gets a data folder that is thrown away, and a cache folder that only its pull request uses.

    So whatever a step keeps in either is kept from other builds, without that step knowing.
    """
    build, project, settings = claim.build, claim.project, resources.settings
    recipe = parse_recipe(project.recipe) if project.recipe else None
    if not build.from_fork:
        transport = Transport.of_project(settings, project.source, project.credential)
        yield Grants(resources, transport, recipe, partial(wheels_for, claim), WorkerHost)
        return
    say("This commit is built as a fork's: with no secret, no signature and no cache that other builds use")
    request = build.pull_request or f"build {build.of_build or build.matrix or build.id}"
    cache = settings.cache / CACHES / digest_of([project.id, project.source, request])[:32]
    with running_build(settings.data, settings.cache), work_folder(settings.data, claim.owner) as data:
        if not use(cache):
            cache.mkdir(parents=True, exist_ok=True)
        apart = settings_for_fork(settings).model_copy(update={"data": data, "cache": cache, "compiler_cache_size": 0})
        yield Grants(
            resources.apart(apart, ForkArtifacts(settings, data)),
            SourceOnlyTransport.of_project(settings, project.source, project.credential),
            recipe and recipe_for_fork(recipe, say),
            partial(_no_own_wheels, claim),
            _ForkHost,
        )


class _ForkHost(WorkerHost):
    def remember_memory(self, per_job: int) -> None:
        """The project's other builds would run with fewer jobs."""

    def deliver(self, delivery: Delivery) -> None:
        super().deliver(replace(delivery, describe=None))  # no provenance, and so no signature


def _no_own_wheels(claim: Claim, plan: Plan, _: Target) -> WheelsAtHand:
    """An owned name has no files, and is still never looked for upstream."""

    def files(name: str) -> tuple[()] | None:
        with claim.service.db.reading() as session:
            return () if name in plan.own_wheels or owner_of_name(session, name) else None

    def explain(name: str) -> tuple[str, str]:
        hint = "Review the commit, and push it to a branch of the project to build it."
        return f"{name} is one of this service's own wheels, which a fork's build does not get", hint

    return WheelsAtHand(owned=files, explain=explain)
