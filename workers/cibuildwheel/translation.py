"""Translates [tool.cibuildwheel] into a recipe, and reports each option that cannot be translated."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from wheelyard.core.addresses import AllowedAddresses
from wheelyard.core.errors import InputError, list_choices
from wheelyard.core.records import Finding
from wheelyard.core.targets import Target
from wheelyard.recipes.model import Keys, Recipe
from wheelyard.recipes.requirement_files import read_requirements
from wheelyard.recipes.requirements import Requirements
from wheelyard.workers.cibuildwheel.environment import Environment, values_of
from wheelyard.workers.cibuildwheel.frontend import Frontend, read_frontend
from wheelyard.workers.cibuildwheel.glibc import choose_glibc
from wheelyard.workers.cibuildwheel.image_variables import with_image_variables
from wheelyard.workers.cibuildwheel.installs import Installs
from wheelyard.workers.cibuildwheel.notes import Notes
from wheelyard.workers.cibuildwheel.obstacles import MAY_NOT_DOWNLOAD
from wheelyard.workers.cibuildwheel.options import Options, identifier_of, malformed
from wheelyard.workers.cibuildwheel.pip_variables import turns_isolation_off
from wheelyard.workers.cibuildwheel.repair import read_repair
from wheelyard.workers.cibuildwheel.requirements import beside_the_backend, without_isolation
from wheelyard.workers.cibuildwheel.scripts import Scripts, in_own_shell
from wheelyard.workers.cibuildwheel.source_files import SourceFiles
from wheelyard.workers.cibuildwheel.steps import Step
from wheelyard.workers.cibuildwheel.testing import WheelTestTranslation
from wheelyard.workers.cibuildwheel.unused import report_unused

NOWHERE = AllowedAddresses(frozenset(), local_paths=False)


def translate(
    pyproject: dict[str, Any],
    target: Target,
    tree: Path,
    report: Callable[[Finding], None],
    *,
    leave_out: frozenset[str] = frozenset(),
    admins: Keys | None = None,
    allowed: AllowedAddresses = NOWHERE,
) -> Recipe:
    """The options named in `leave_out` count as absent, except for the packages and requirements that they name.

    `admins` is the recipe that will be merged over this one. It may supply files, or allow downloads. `allowed` says
    which package indexes the options may name.
    """
    identifier, notes = identifier_of(target), Notes(report)
    options = Options(pyproject["tool"]["cibuildwheel"], identifier, target.spec.cibuildwheel_table)
    if not options.would_build(identifier):
        report(Finding.info("cibuildwheel-skips", f"cibuildwheel would skip {identifier}."))
    report_unused(options, target.spec, notes)

    scripts = Scripts(options, target.spec, SourceFiles(tree), notes, leave_out)
    build = _BuildTranslation(scripts, admins or Keys(), allowed)
    variables = {"CIBUILDWHEEL": "1", "CIBUILDWHEEL_BUILD_IDENTIFIER": identifier}
    table: dict[str, Any] = build.table(pyproject.get("build-system")) | {"env": variables}
    testing = WheelTestTranslation(scripts, allowed, is_step_skipped=build.is_step_skipped)
    test = testing.table(identifier, pyproject.get("dependency-groups", {}))
    for owner, key in ((table, "before-build"), (test, "command")):
        if target.spec.is_linux and owner.get(key):
            owner[key] = with_image_variables(owner[key], scripts.files, target.spec, table["glibc"])
    table["test"] = test | ({"env": variables} if "command" in test else {})
    if re.search(r"(?<![\w/])/host\b", f"{table['before-build']} {test.get('command')}"):
        notes.warn("/host", "does not exist here: a build sees nothing of the worker's files.")
    try:
        return Recipe.model_validate(table)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(part for part in problem["loc"] if isinstance(part, str))
        raise malformed(
            f"The option that becomes the recipe's {key}", problem["msg"].removeprefix("Value error, ")
        ) from None


class _BuildTranslation:
    def __init__(self, scripts: Scripts, admins: Keys, allowed: AllowedAddresses) -> None:
        self.is_step_skipped = False
        self._scripts = scripts
        self._admins = admins
        self._installs = Installs(allowed)
        self._variables = values_of(scripts.options.assignments("environment"))

    def table(self, build_system: Any) -> dict[str, Any]:
        scripts, options, installs = self._scripts, self._scripts.options, self._installs
        installs.take_variables(self._variables, scripts.files.named_by)
        scripts.report_installs("environment", installs)
        frontend = read_frontend(options)
        for words in frontend.others:
            installs.take_frontend_option(words, scripts.files.named_by)
        scripts.report_installs("build-frontend", installs)

        steps = self._steps()
        environment = Environment(scripts.files, is_step_skipped=self.is_step_skipped)
        lines = environment.exports(options.assignments("environment"), leave_out="environment" in scripts.leave_out)
        scripts.report_dropped("environment", environment)
        settings = environment.settings(options.settings("config-settings", frontend.settings))
        scripts.report_dropped("config-settings", environment)
        if scripts.platform.is_linux:
            installs.packages += [*(name for step in steps for name in step.libraries), *environment.libraries]
        lines += [in_own_shell(step.script) for step in steps if step.script]
        return {
            "before-build": "\n".join(lines) or None,
            "config-settings": {} if "config-settings" in scripts.leave_out else settings,
            "packages": installs.all_packages(),
            "requires": [*installs.shared, *self._requires(build_system, frontend, steps)],
            **self._repair(),
        }

    def _steps(self) -> list[Step]:
        scripts, admins, steps = self._scripts, self._admins, list[Step]()
        may_download = admins.network or bool(admins.download_hosts)
        for key in ("before-all", "before-build"):
            has_new_files = bool(admins.downloads or admins.patches) or any(earlier.script for earlier in steps)
            step = scripts.step(
                key, self._installs, self._variables, may_have_new_files=has_new_files, may_download=may_download
            )
            steps.append(step)
            self.is_step_skipped |= bool(step.obstacles) or (key in scripts.leave_out and key in scripts.options)
            if step.obstacles and key not in scripts.leave_out:
                libraries = step.libraries if scripts.platform.is_linux else []
                uses = f"The build gets {list_choices(libraries)} from conda-forge instead. " if libraries else ""
                advice = "If the build needs more, write `packages` or `requires` in a recipe."
                if all(obstacle.endswith(MAY_NOT_DOWNLOAD) for obstacle in step.obstacles):
                    advice = "To run it, allow its hosts with --allow-host, or an admin's `download-hosts`."
                scripts.report_skipped(key, step, f"{uses}{advice}")
        return steps

    def _requires(self, build_system: Any, frontend: Frontend, steps: Iterable[Step]) -> list[str]:
        entries, scripts = self._installs.requires, self._scripts
        files = [entry for entry in entries if entry.startswith(("-r ", "-c "))]
        try:
            in_files = read_requirements(scripts.files.tree, files, self._installs.allowed, lambda _: None)
        except InputError:
            in_files = Requirements()  # preflight reads them again, and reports the fault
        if not frontend.is_isolated or turns_isolation_off(self._variables, frontend.name):
            return without_isolation(entries, build_system, in_files)
        has_script = any(step.script for step in steps)
        return beside_the_backend(entries, build_system, in_files, scripts.notes, has_script=has_script)

    def _repair(self) -> dict[str, Any]:
        options, platform, notes = self._scripts.options, self._scripts.platform, self._scripts.notes
        repair = read_repair(options, self._variables, platform, notes)
        table: dict[str, Any] = {"repair": {"exclude": repair.exclude}}
        if platform.is_linux:
            table["glibc"] = choose_glibc(options, platform, repair.tags, notes)
            table["repair"] |= {"strip": True} if repair.strip else {}
        elif repair.strip:
            notes.warn("repair-wheel-command", "has --strip, which is ignored. Add -s to `ldflags` in a recipe.")
        return table
