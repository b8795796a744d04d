"""Finds the choices of a recipe that no builder can serve: for one build, and for every build that it describes."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from wheelyard.core.errors import InputError
from wheelyard.core.targets import PLATFORMS, PYTHONS, Target
from wheelyard.recipes.model import Override, Recipe
from wheelyard.recipes.plans import Plan, ToolchainConflict, make_plan, matches, target_conflicts
from wheelyard.recipes.toml_lines import KeyPath
from wheelyard.workers.toolchains.cuda.toolchain import CudaToolchain
from wheelyard.workers.toolchains.registry import TOOLCHAINS


@dataclass(frozen=True)
class Refusal:
    """Why some builds of one table of a recipe are refused."""

    table: KeyPath
    conflict: ToolchainConflict
    example: Target
    # Whether the table was written for these builds, and none of them can work.
    is_total: bool


def conflicts_in(plan: Plan, target: Target) -> Iterator[ToolchainConflict]:
    yield from target_conflicts(plan, target)
    for toolchain in TOOLCHAINS:
        yield from toolchain.conflicts(plan)


def cuda_conflicts(plan: Plan, target: Target) -> Iterator[ToolchainConflict]:
    """Yield the conflicts that another CUDA version might not have."""
    if plan.image and target.named_cuda not in (None, plan.cuda):
        message = f"The recipe's image {plan.image} has CUDA {plan.cuda}, and {target.named_cuda} was asked for."
        yield ToolchainConflict(InputError("bad-toolchain", message, "Ask for that version, or correct gpu.cuda."))
    elif not plan.image:
        yield from CudaToolchain().conflicts(plan)


def refusals_of(recipe: Recipe) -> Iterator[Refusal]:
    """Plan every build that each table applies to, as preflight would."""

    @cache
    def conflicts_of(target: Target, ref_name: str | None) -> list[ToolchainConflict]:
        return list(conflicts_in(make_plan(recipe, target, ref_name), target))

    tables: dict[KeyPath, Recipe | Override] = {(): recipe}
    tables |= {("overrides", number): override for number, override in enumerate(recipe.overrides)}
    for (path, table), gpu in itertools.product(tables.items(), (False, True)):
        ref_name = _name_matching(table.branch[0]) if isinstance(table, Override) and table.branch else None
        found = {
            target: conflicts_of(target, ref_name)
            for target in itertools.starmap(Target.of, itertools.product(PYTHONS, [gpu], PLATFORMS))
            if not target.refusal and (isinstance(table, Recipe) or matches(table, target, ref_name))
        }
        is_total = all(found.values()) and bool(table.gpu.model_fields_set if gpu else table.model_fields_set - {"gpu"})
        # `requires-python` is there to refuse builds, so it is a fault only if it refuses all.
        wanted = {target: each for target, each in found.items() if all(c.subject != "python" for c in each)}
        for target, conflicts in (wanted or dict(itertools.islice(found.items(), is_total))).items():
            yield from (Refusal((*path, "gpu") if gpu else path, each, target, is_total) for each in conflicts)


def _name_matching(glob: str) -> str:
    """`*` and `?` match themselves, and a set matches its first character."""
    return re.sub(r"\[(.)[^\]]*\]", r"\1", glob)
