"""Decides which recipe a build follows, and what that recipe may reach."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from wheelyard.core.addresses import AllowedAddresses
from wheelyard.core.channels import RefKind
from wheelyard.core.errors import InputError
from wheelyard.core.records import Finding
from wheelyard.core.targets import Target
from wheelyard.recipes.model import Recipe
from wheelyard.recipes.plans import Plan, make_plan
from wheelyard.recipes.requirement_files import read_requirements
from wheelyard.workers.builder.preparing import PlannedSource
from wheelyard.workers.sources.fetching import Fetched
from wheelyard.workers.sources.own_recipe import find_recipe


@dataclass(frozen=True)
class Planning:
    planned: PlannedSource
    # Where the source's own recipe is, if the plan follows one.
    origin: str | None
    # The source's [tool.cibuildwheel] as a recipe, if the plan follows that. The plan lacks its `packages`, which
    # are added as automatic fixes.
    cibuildwheel: Recipe | None

    @property
    def has_ci_scripts(self) -> bool:
        """Whether the plan's `before-build` is that of [tool.cibuildwheel], and not an admin's."""
        script = self.planned.plan.before_build
        return bool(script and self.cibuildwheel and script == self.cibuildwheel.before_build)

    @property
    def has_ci_test(self) -> bool:
        command = self.planned.plan.test.command
        return bool(command and self.cibuildwheel and command == self.cibuildwheel.test.command)


def plan_build(
    given: Recipe | None,
    recipe_folder: Path | None,
    fetched: Fetched,
    tree: Path,
    target: Target,
    report: Callable[[Finding], None],
    left_out: frozenset[str],
) -> Planning:
    """`given` is an admin's recipe, and `recipe_folder` the folder of its file.

    `left_out` are the options of [tool.cibuildwheel] to go without.
    """
    ref_name = fetched.ref.name if fetched.ref.kind in (RefKind.BRANCH, RefKind.TAG) else None
    plan = admins = make_plan(given or Recipe(), target, ref_name)
    origin, translated = None, None
    if given is None or given.inherit:
        own, origin = find_recipe(tree, target, report, leave_out=left_out, admins=admins, allowed=fetched.allowed)
        if origin and "cibuildwheel" in origin:
            translated, own = own, own.model_copy(update={"packages": ()})
        plan = _with_privileges_of(admins, make_plan(given or Recipe(), target, ref_name, own), report)
    if recipe_folder:
        patches = (_patch_beside(recipe_folder, patch) if patch in admins.patches else patch for patch in plan.patches)
        plan = plan.model_copy(update={"patches": tuple(patches)})
    return Planning(
        PlannedSource(fetched.source, plan, allowed_for_downloads(given, fetched.allowed)), origin, translated
    )


def allowed_for_downloads(given: Recipe | None, allowed: AllowedAddresses) -> AllowedAddresses | None:
    """Return where the recipe's downloads may come from, or None (anywhere) if an admin wrote all of them."""
    return (
        None
        if given and not given.inherit
        else replace(allowed, granted=frozenset(given.privileges() if given else ()))
    )


def with_requirement_files(
    planned: PlannedSource, tree: Path, allowed: AllowedAddresses, report: Callable[[Finding], None]
) -> PlannedSource:
    """The plan then has only the requirements themselves, with no options and no credentials."""
    plan = planned.plan
    build, test = (read_requirements(tree, each, allowed, report) for each in (plan.requires, plan.test.requires))
    of_test = plan.test.model_copy(update={"requires": test.public_texts, "extras": (*plan.test.extras, *test.extras)})
    plan = plan.model_copy(update={"requires": build.public_texts, "test": of_test})
    return replace(planned, plan=plan, requirements=build, test_requirements=test)


def _with_privileges_of(admins: Plan, plan: Plan, report: Callable[[Finding], None]) -> Plan:
    granted = {name: getattr(admins, name) for name in ("image", "network", "download_hosts", "own_wheels")}
    for name, value in granted.items():
        key, asked = name.replace("_", "-"), getattr(plan, name)
        if asked and not (set(asked) <= set(value) if isinstance(asked, tuple) else asked == value):
            report(
                Finding.warning(
                    "not-honoured",
                    f"`{key}` is ignored in a repository's own recipe. An admin can set it in the project's recipe, "
                    "and the one-shot command takes it from --recipe.",
                )
            )
    return plan.model_copy(update=granted)


def _patch_beside(folder: Path, patch: str) -> str:
    """Return the text of a patch file beside the recipe. The lock needs the text, as the file is not in the source."""
    if "\n" in patch or not (folder / patch).is_file():
        return patch
    try:
        return (folder / patch).read_bytes().decode() + "\n"
    except UnicodeDecodeError:
        raise InputError("bad-recipe", f"The patch {patch} is not UTF-8 text.", "Save it as UTF-8.") from None
