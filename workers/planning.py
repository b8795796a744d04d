"""Settles which recipe a build follows, and how far that recipe is trusted."""

from collections.abc import Callable
from pathlib import Path

from wheelyard.core.errors import InputError
from wheelyard.core.records import Finding
from wheelyard.core.targets import Target
from wheelyard.service.channels import RefKind
from wheelyard.service.recipes.model import Recipe
from wheelyard.service.recipes.plans import Plan, check_toolchain, make_plan
from wheelyard.workers.recorder import Recorder
from wheelyard.workers.sources.fetching import Fetched
from wheelyard.workers.sources.own_recipe import find_recipe
from wheelyard.workers.sources.project_files import read_requirements
from wheelyard.workers.steps.preparing import Subject


def plan_build(
    given: Recipe | None, beside: Path | None, fetched: Fetched, tree: Path, target: Target, recorder: Recorder
) -> Subject:
    """`given` is an admin's recipe, and `beside` the folder of its file."""
    recipe = given
    if recipe is None:
        recipe, origin = find_recipe(tree, target, recorder.report)
        if origin:
            recorder.say(f"Recipe: {origin}")
    plan = make_plan(recipe, target, fetched.ref.name if fetched.ref.kind in (RefKind.BRANCH, RefKind.TAG) else None)
    if given is None:
        plan = _without_privileges(plan, recorder.report)
    if beside:
        plan = plan.model_copy(update={"patches": tuple(_patch_beside(beside, patch) for patch in plan.patches)})
    check_toolchain(plan, target)
    return Subject(fetched.source, plan, None if given else fetched.reach)


def with_requirement_files(subject: Subject, tree: Path) -> Subject:
    plan = subject.plan
    test = plan.test.model_copy(update={"requires": read_requirements(tree, plan.test.requires)})
    plan = plan.model_copy(update={"requires": read_requirements(tree, plan.requires), "test": test})
    return Subject(subject.source, plan, subject.reach)


def _without_privileges(plan: Plan, report: Callable[[Finding], None]) -> Plan:
    for key in ("image", "network"):
        if getattr(plan, key):
            report(
                Finding.warning(
                    "not-honoured",
                    f"`{key}` is ignored in a repository's own recipe. An admin can set it in the project's recipe, "
                    "and the one-shot command takes it from --recipe.",
                )
            )
    return plan.model_copy(update={"image": None, "network": False})


def _patch_beside(folder: Path, patch: str) -> str:
    """Its text goes into the lock, since the file is no part of the source."""
    if "\n" in patch or not (folder / patch).is_file():
        return patch
    try:
        return (folder / patch).read_bytes().decode() + "\n"
    except UnicodeDecodeError:
        raise InputError("bad-recipe", f"The patch {patch} is not UTF-8 text.", "Save it as UTF-8.") from None
