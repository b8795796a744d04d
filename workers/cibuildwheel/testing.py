"""Translates the test options into a recipe's [test]."""

import re
from collections.abc import Iterator
from typing import Any

from packaging.dependency_groups import resolve_dependency_groups

from wheelyard.core.addresses import AllowedAddresses
from wheelyard.core.errors import InputError
from wheelyard.core.records import Finding
from wheelyard.recipes.requirement_files import read_requirements
from wheelyard.workers.cibuildwheel.environment import Environment, values_of
from wheelyard.workers.cibuildwheel.installs import Installs, requirement_files
from wheelyard.workers.cibuildwheel.options import Options, malformed, selects
from wheelyard.workers.cibuildwheel.scripts import Scripts, in_own_shell
from wheelyard.workers.cibuildwheel.steps import Step

_COMMAND_START = r"(?:^|&&|\|\|?|[;(]|\b(?:then|else|do)\s)\s*"
_BUILD_TOOLS = re.compile(rf"{_COMMAND_START}(make|cmake|ctest|ninja|gcc|g\+\+|git|tox|nox)\s", re.M)
_SOURCE_PATH = re.compile(r"""\{(?:project|package)\}["']?/([\w./-]+)(?![\w./*$-])""")
_IN_THE_PROJECT = re.compile(r"^(?:\{project\}|\{package\}|/project)/")


class WheelTestTranslation:
    def __init__(self, scripts: Scripts, allowed: AllowedAddresses, *, is_step_skipped: bool) -> None:
        self._scripts = scripts
        self._options: Options = scripts.options.without(scripts.leave_out)
        self._files = scripts.files
        self._installs = Installs(allowed, for_test=True)
        self._environment = Environment(scripts.files, is_step_skipped=is_step_skipped)

    def table(self, identifier: str, groups: Any) -> dict[str, Any]:
        scripts, options, installs = self._scripts, self._options, self._installs
        of_build = scripts.options.assignments("environment")
        installs.take_variables(values_of(of_build), self._files.named_by)
        # The default test also installs the wheel's dependencies, so it needs their indexes.
        default = {"requires": [entry for entry in installs.shared if not entry.startswith("-c ")]}
        if "test-command" not in options:
            return default
        if selects(options.texts("test-skip"), identifier):
            self._report_not_run("is turned off by test-skip")
            return default

        reported, installs.shared = installs.ignored.copy(), []
        variables = values_of([*of_build, *options.assignments("test-environment")])
        installs.take_variables(variables, self._files.named_by)
        installs.ignored = {what: why for what, why in installs.ignored.items() if what not in reported}
        scripts.report_installs("test-environment", installs)
        before = scripts.step("before-test", installs, variables, may_have_new_files=False)
        command = scripts.step("test-command", installs, variables, may_have_new_files=bool(before.script))
        sources = [_IN_THE_PROJECT.sub("", path) for path in options.words("test-sources")]
        words = [
            part for word in options.words("test-requires") for part in (word.split() if word[:1] == "-" else [word])
        ]
        is_installable = installs.take_pip_arguments(words, self._files.named_by, {}, replaces=True)
        scripts.report_installs("test-requires", installs)
        needed = [*sources, *(_IN_THE_PROJECT.sub("", path) for path in requirement_files(words))]
        if reason := self._why_not_run(before, command, needed, is_installable=is_installable):
            self._report_not_run(reason)
            return default
        lines = list(self._exports())
        lines += [f"(cd {{project}} && {in_own_shell(before.script)})"] if before.script else []
        pip = ["pip"] * (before.calls_pip or command.calls_pip)
        return {
            "command": "\n".join([*lines, in_own_shell(command.script)]),
            "extras": [*re.findall(r"[^\s,]+", " ".join(options.texts("test-extras"))), *installs.extras],
            "packages": list(dict.fromkeys(installs.packages)),
            "requires": [*installs.shared, *installs.requires, *self._groups(groups), *pip],
            "sources": sources,
        }

    def _exports(self) -> Iterator[str]:
        yield from self._environment.exports(self._options.assignments("environment"))
        self._environment.dropped.clear()  # the build has reported these
        yield from self._environment.exports(self._options.assignments("test-environment"))
        self._scripts.report_dropped("test-environment", self._environment)

    def _why_not_run(self, before: Step, command: Step, needed: list[str], *, is_installable: bool) -> str | None:
        if tool := _BUILD_TOOLS.search(f"{before.script}\n{command.script}"):
            return f"runs {tool[1]}, which the bare image does not have"
        paths = [*needed, *([] if before.script else _SOURCE_PATH.findall(command.script))]
        command.obstacles += [f"needs {path}, which this source lacks" for path in paths if not self._files.has(path)]
        # No part of a test is kept: it would fail a sound wheel for want of the rest, or check less than an import.
        for key, step in (("before-test", before), ("test-command", command)):
            if step.obstacles and key not in self._scripts.leave_out:
                self._scripts.report_skipped(key, Step(obstacles=step.obstacles), "The default test runs instead.")
                return step.obstacles[0]
        if not command.script:
            return "only installs"
        if not is_installable:
            return "has something in test-requires that is not a requirement, such as a path"
        entries = [*self._installs.shared, *self._installs.requires]
        try:
            read_requirements(self._files.tree, entries, self._installs.allowed, lambda _: None)
        except InputError as error:
            return f"has requirements that cannot be read ({error.message} {error.hint})"
        return None

    def _report_not_run(self, reason: str) -> None:
        message = f"The test of [tool.cibuildwheel] {reason}, so the wheel is only imported."
        self._scripts.notes.report(Finding.info("test-not-run", f"{message} Write test.command in a recipe for more."))

    def _groups(self, groups: Any) -> tuple[str, ...]:
        try:
            names = " ".join(self._options.texts("test-groups")).split()
            return resolve_dependency_groups(groups, *names) if names else ()
        except (ExceptionGroup, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise malformed("test-groups", str(error)) from None
