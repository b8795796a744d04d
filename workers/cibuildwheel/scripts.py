"""Turns the options that are scripts into offline steps, and reports what each loses."""

import re
import shlex
from collections.abc import Container, Mapping
from dataclasses import dataclass

from wheelyard.core.addresses import hide_credentials
from wheelyard.core.errors import list_choices
from wheelyard.core.platforms import PlatformSpec
from wheelyard.workers.cibuildwheel.environment import Environment
from wheelyard.workers.cibuildwheel.installs import Installs
from wheelyard.workers.cibuildwheel.notes import Notes
from wheelyard.workers.cibuildwheel.obstacles import Examiner
from wheelyard.workers.cibuildwheel.options import Options
from wheelyard.workers.cibuildwheel.source_files import SourceFiles
from wheelyard.workers.cibuildwheel.steps import Step, offline_step

# Wheelyard would fill these in, and cibuildwheel does not.
_NOT_A_PLACEHOLDER = re.compile(
    r"#\{(?=(?:project|package|wheel)\})|(?<!\$)\{(?=(?:jobs|cuda|architectures|python_\w+)\})"
)
_MOST_REPORTED = 10


def in_own_shell(script: str) -> str:
    """Return a command that runs the script as cibuildwheel does. Empty quotes keep a brace from being filled in."""
    return "bash -c " + _NOT_A_PLACEHOLDER.sub("{''", shlex.quote(script))


@dataclass(frozen=True)
class Scripts:
    options: Options
    platform: PlatformSpec
    files: SourceFiles
    notes: Notes
    leave_out: Container[str]

    def step(
        self,
        key: str,
        installs: Installs,
        variables: Mapping[str, str],
        *,
        may_have_new_files: bool,
        may_download: bool = False,
    ) -> Step:
        script = re.sub(r"(?<!\$)\{(python|pip)\}", r"\1", self.options.script(key)).replace("\r\n", "\n")
        if self.platform.shell == "cmd":  # the script was written for cmd.exe, and runs in bash
            script = re.sub(r"\{(?:project|package)\}\S*", lambda path: path[0].replace("\\", "/"), script)
        examiner = Examiner(
            self.files,
            variables,
            installs,
            self.platform.machine,
            may_have_new_files=may_have_new_files,
            may_download=may_download,
        )
        step = offline_step(script, examiner, leave_out=key in self.leave_out)
        for url in installs.secret_urls:
            step.script = step.script.replace(url, hide_credentials(url))
        self.report_installs(key, installs)
        return step

    def report_installs(self, key: str, installs: Installs) -> None:
        if installs.unknown_packages:
            names = list_choices(dict.fromkeys(installs.unknown_packages))
            advice = "List conda-forge's names under `packages` in a recipe."
            self.notes.warn(key, f"installs {names}. {advice}", "needs-network")
        for what, reason in list(installs.ignored.items())[:_MOST_REPORTED]:
            self.notes.warn(key, f"has {what}, which is ignored: {reason}.")
        installs.unknown_packages, installs.ignored = [], {}

    def report_skipped(self, key: str, step: Step, then: str) -> None:
        how = "is partly left out" if step.script else "is left out"
        self.notes.warn(key, f"{how}: it {step.obstacles[0]}. {then}", "step-skipped")

    def report_dropped(self, key: str, environment: Environment) -> None:
        for reason, names in list(environment.dropped.items())[:_MOST_REPORTED] if key not in self.leave_out else ():
            self.notes.warn(key, f"sets {list_choices(dict.fromkeys(names))}, which is ignored: {reason}.")
        environment.dropped.clear()
