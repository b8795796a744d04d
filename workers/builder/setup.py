"""Chooses the builder image that a plan calls for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from wheelyard.core.platforms import NATIVE
from wheelyard.core.targets import Target
from wheelyard.core.toolchains import DEFAULT_GLIBC
from wheelyard.images.layers import Image, Layer, builder_image
from wheelyard.recipes.model import Recipe
from wheelyard.recipes.plans import Plan, make_plan
from wheelyard.workers.builder.packages import PackageSolver, toolchain_layers
from wheelyard.workers.platforms.interface import Platform
from wheelyard.workers.platforms.interpreter import Interpreter
from wheelyard.workers.platforms.registry import PLATFORMS
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.toolchains.interface import Toolchain
from wheelyard.workers.toolchains.registry import TOOLCHAINS, detect_toolchains, toolchains_in


@dataclass(frozen=True)
class BuilderSetup:
    """A builder image, and what it builds for."""

    target: Target
    image: Image
    glibc: str
    added_toolchains: tuple[str, ...] = ()

    @property
    def platform(self) -> Platform:
        return PLATFORMS[self.target.platform]

    @property
    def toolchains(self) -> list[Toolchain]:
        return toolchains_in(self.added_toolchains)

    @cached_property
    def interpreter(self) -> Interpreter:
        return Interpreter.of(self.target, self.image, self.glibc)

    @property
    def native(self) -> "BuilderSetup":
        """The setup for the requirements that run during a cross build."""
        target, emulation = replace(self.target, platform=NATIVE.name), self.target.spec.emulation
        glibc = emulation.host_glibc if emulation else self.glibc
        return replace(self, target=target, image=self.image.without_emulation(), glibc=glibc)


def choose_setup(context: BuildContext, target: Target, plan: Plan, *, refresh: bool) -> BuilderSetup:
    base = context.resources.sandbox.own_image(plan.image, context.progress) if plan.image else None
    solver = PackageSolver(context.settings, context.progress, refresh=refresh)
    layers = solver.builder_layers(plan, PLATFORMS[target.platform])
    return BuilderSetup(target, builder_image(target, plan.glibc, layers, base), plan.glibc, detect_toolchains(plan))


def default_builder_image(target: Target, added: Sequence[Layer] = ()) -> Image:
    """Return the image of a build that has no recipe."""
    plan = make_plan(Recipe(), target, None)
    sides = PLATFORMS[target.platform].sides(plan, lambda _: False)
    return builder_image(target, plan.glibc, [*toolchain_layers(sides.native).values(), *sides.layers, *added])


def default_setup(target: Target) -> BuilderSetup:
    return BuilderSetup(target, default_builder_image(target), DEFAULT_GLIBC)


def choose_job_count(context: BuildContext, plan: Plan) -> None:
    usual = max(toolchain.memory_per_job(plan) for toolchain in TOOLCHAINS)
    context.budget.choose_jobs(plan.memory_per_job, usual, context.progress)
