"""Opens a shell where a lock's build would run."""

import os
import shlex
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from wheelyard.core.addresses import AllowedAddresses
from wheelyard.core.errors import BuildFailedError
from wheelyard.core.records import StepName
from wheelyard.images.layers import BASH, LayerRole
from wheelyard.workers.builder.preparing import prepared_tree
from wheelyard.workers.builder.setup import choose_job_count
from wheelyard.workers.downloads.interface import Downloads
from wheelyard.workers.lock.model import Lock
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.runtime.folders import listening_socket
from wheelyard.workers.runtime.paths import PROJECT, SCRIPT_FOLDER
from wheelyard.workers.sandbox.interface import Mount
from wheelyard.workers.sources.project_files import read_build_system
from wheelyard.workers.steps.downloading import start_recording
from wheelyard.workers.steps.fetch import fetch_source
from wheelyard.workers.steps.lock import resolve_lock
from wheelyard.workers.steps.preflight import examine_source, stop_at_problems
from wheelyard.workers.steps.rebuilding import gather_inputs, set_up
from wheelyard.workers.steps.request import BuildRun

_FOLDER = "/shell"
_WELCOME = f"This is a copy of the source, at {PROJECT}, and is thrown away. `run-build` starts the build."


@dataclass(frozen=True)
class Terminal:
    # Passes bytes between the socket and the user, until the socket ends.
    relay: Callable[[socket.socket], None]
    # None if standard input is not a terminal.
    size: os.terminal_size | None
    kind: str


class _ShellEndedError(BuildFailedError):
    def __init__(self, status: int) -> None:
        super().__init__("shell-ended", f"The shell ended with {status}.", "")
        self.status = status


def open_shell_for_source(run: BuildRun, command: str | None, terminal: Terminal) -> int:
    """Run fetch, preflight and lock, and then open the shell, even if preflight or lock failed."""
    fetched, source = fetch_source(run), None
    run = run.with_target(fetched.target).with_own_wheels(fetched.planned.plan)
    with suppress(BuildFailedError), run.recorder.step(StepName.PREFLIGHT):
        source = examine_source(run, fetched)
        stop_at_problems(run, source)
    with suppress(BuildFailedError), run.recorder.step(StepName.LOCK):
        if source:
            resolve_lock(run, source)
    lock = run.context.failure.lock
    if lock is None:
        return 1
    recording = start_recording(run, lock.recipe)
    return open_shell(run.context, lock, fetched.allowed, fetched.planned.allowed, command, terminal, recording)


def open_shell(
    context: BuildContext,
    lock: Lock,
    allowed: AllowedAddresses,
    downloads: AllowedAddresses | None,
    command: str | None,
    terminal: Terminal,
    recording: Downloads | None = None,
) -> int:
    """Return the shell's exit code. If `before-build` fails, the shell opens without it."""
    gather_inputs(context.sources, lock, allowed)
    choose_job_count(context, lock.recipe)
    locked = set_up(context, lock, allowed, downloads)
    builder, planned, environment = locked.builder, locked.planned, locked.environment
    planned = replace(planned, downloads=recording or planned.downloads)
    folder, image, instructions = context.folders.new("shell"), builder.setup.image, builder.instructions(planned.plan)
    size = terminal.size or os.terminal_size((0, 0))
    with prepared_tree(locked.context, image, planned) as tree, listening_socket(folder) as listener:
        script = instructions.build_script(read_build_system(tree, planned.plan))
        (folder / "run-build").write_text(f"#!{BASH} -e\ncd {shlex.quote(instructions.folder)}\n{script}\n")
        (folder / "run-build").chmod(0o755)

        def serve() -> None:
            with suppress(OSError), listener.accept()[0] as connection:
                terminal.relay(connection)

        shell = [BASH, "-c", command] if command else [BASH, "--norc"]
        python = image.layer(LayerRole.HELPERS).prefix / "bin/python"
        helper = [
            str(python),
            "-I",
            f"{SCRIPT_FOLDER}/shell.py",
            f"{_FOLDER}/socket",
            str(size.lines),
            str(size.columns),
        ]
        start = f"PATH=$PATH:{_FOLDER} TERM={shlex.quote(terminal.kind)} exec {shlex.join([*helper, *shell])}"
        if command is None:
            context.progress.say(_WELCOME)
        (serving := threading.Thread(target=serve, name="shell")).start()
        try:
            for each in (planned, replace(planned, plan=planned.plan.model_copy(update={"before_build": None}))):
                try:
                    builder.run_script(tree, each, environment, start, Mount(folder, _FOLDER), _ShellEndedError)
                    return 0
                except _ShellEndedError as ended:
                    return ended.status
                except BuildFailedError as error:
                    if error.code != "before-build-failed" and not each.plan.before_build:
                        raise
                    context.progress.say(f"{error.message} The shell opens without what that script exports.")
            return 1
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            serving.join()
