"""Looks at the sandbox's other processes, and replaces this one."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

_RUN_JOBS_AT_ONCE = {"make", "gmake", "ninja", "xargs", "cargo"}


def _processes() -> Iterator[tuple[int, tuple[str, int, int]]]:
    """Yield the id, name, parent and thread count of each living process in the sandbox."""
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            name, _, rest = (folder / "stat").read_text("latin-1").partition("(")[2].rpartition(")")
            if (fields := rest.split())[0] != "Z":
                yield int(folder.name), (name, int(fields[1]), int(fields[17]))


def is_alone(build: int) -> bool:
    """Whether all else waits for this process, so that each new file is the configure run's."""
    others, process, is_the_project_s = dict(_processes()), os.getpid(), True
    while process in others:
        is_the_project_s = is_the_project_s and process != build
        name, parent, threads = others.pop(process)
        if is_the_project_s and (name in _RUN_JOBS_AT_ONCE or threads != 1):
            return False
        process = parent
    return not others


def become(command: Sequence[str], env: Mapping[bytes, bytes]) -> NoReturn:
    import signal

    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these
        signal.signal(number, signal.SIG_DFL)
    os.execvpe(command[0], list(command), env)
