"""Turns one of cibuildwheel's scripts into one that can run offline, without the commands that cannot."""

import shlex
from dataclasses import dataclass, field

from wheelyard.workers.cibuildwheel.installs import SYSTEM_INSTALLERS
from wheelyard.workers.cibuildwheel.libraries import libraries_in
from wheelyard.workers.cibuildwheel.obstacles import INERT, Examined, Examiner
from wheelyard.workers.cibuildwheel.shell import statements

_STAND_INS = "/tmp/installers"
_MAY_BE_STOOD_IN_FOR = {*SYSTEM_INSTALLERS, "sudo", "rustup", "curl", "wget", "uv"}


@dataclass
class Step:
    script: str = ""
    # Why commands were left out.
    obstacles: list[str] = field(default_factory=list)
    # What the commands that were left out would have compiled.
    libraries: list[str] = field(default_factory=list)
    calls_pip: bool = False


def offline_step(script: str, examiner: Examiner, *, leave_out: bool = False) -> Step:
    """With `leave_out`, nothing of the script is kept, but its installs and libraries are still found."""
    step, pieces, position = Step(), [], 0
    skipped: list[str] = []
    installers: set[str] = set()
    lacks_files = lacks_folder = is_useful = False
    for statement in statements(script, examiner.machine):
        found = examiner.examine(statement)
        step.obstacles += [found.obstacle] if found.obstacle else []
        only_installs = bool(found.installs) and all(found.installs)
        is_skipped = leave_out or bool(found.obstacle) or lacks_folder or (lacks_files and not _is_independent(found))
        if is_skipped or only_installs:
            pieces += [script[position : statement.start], "true "]
            position = statement.end
        else:
            installers |= found.installers
            is_useful |= _does_more_than_install(found)
        if is_skipped and not only_installs:
            skipped += found.texts
            lacks_files |= found.makes_files
            lacks_folder |= not {"cd", "pushd"}.isdisjoint(found.programs)
    step.libraries = libraries_in(skipped)
    if is_useful:
        step.calls_pip = any(name.startswith(("pip", "python")) for name in installers)
        step.script = _stand_ins(installers) + "".join([*pieces, script[position:]]).strip()
    return step


def _does_more_than_install(found: Examined) -> bool:
    only_picks_an_installer = bool(found.installers) and set(found.programs) <= INERT | {"exit"}
    return not only_picks_an_installer and found.programs not in ([], ["set"])


def _is_independent(found: Examined) -> bool:
    """Whether a statement makes sense without the files of an earlier one, as `tar` and `make` do not."""
    return found.runs_source_file or set(found.programs) <= INERT | {"mkdir", "touch"}


def _stand_ins(installers: set[str]) -> str:
    """Return lines that make the install commands which remain, such as those in script files, succeed."""
    if not installers:
        return ""
    lines = ["export PIP_NO_INDEX=1"]  # pip then finds its requirements installed
    if names := sorted(installers & _MAY_BE_STOOD_IN_FOR):
        files = shlex.join(f"{_STAND_INS}/{name}" for name in names)
        lines += [f"mkdir -p {_STAND_INS}", f"echo '#!/bin/sh' | tee {files} >/dev/null", f"chmod +x {files}"]
        lines += [f"export PATH={_STAND_INS}:$PATH"]
    return "\n".join([*lines, ""])
