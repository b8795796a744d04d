"""Runs CMake's or Meson's configure step, or restores all that an earlier run with the same inputs wrote.

The inputs are the lock apart from its source, the command, the variables, the processor, the names of all writable
files, and the contents of those that the run opened. No object is kept, so the build that follows starts clean.
"""

import fcntl
import hashlib
import os
import re
import stat
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from wheelyard.workers.inside.configure_store import EPOCH, WORK, MemoStore, restore, show
from wheelyard.workers.inside.processes import become, is_alone
from wheelyard.workers.inside.writable_files import Listing, content_of, list_files


def _key(inputs: str, command: Sequence[str], env: Mapping[bytes, bytes], listing: Listing) -> str:
    names = [
        (path, status.st_mode, stat.S_ISLNK(status.st_mode) and content_of(path, status.st_mode))
        for path, status in sorted(listing.items())
        if "/.git/" not in path  # a run that looks in there is never kept
    ]
    variables = sorted(pair for pair in env.items() if pair[0] != EPOCH)
    processor = re.findall(r"^(?:flags|Features|model name).*", Path("/proc/cpuinfo").read_text(), re.M)[:2]
    machine = (
        processor,
        os.cpu_count(),
        len(os.sched_getaffinity(0)),
        tuple(os.uname()),
        os.umask(mask := os.umask(0)),
    )
    facts = (inputs, sys.version, command, str(Path.cwd()), variables, EPOCH in env, machine, mask, names)
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def main(folder: str, size: str, inputs: str, build: str, tool: str, *command: str) -> int:
    # Not os.environ, to which Python adds.
    pairs = (entry.partition(b"=") for entry in Path("/proc/self/environ").read_bytes().split(b"\0") if entry)
    env = {name: value for name, _, value in pairs} | {b"_": os.fsencode(command[0])}
    store = MemoStore(Path(folder), int(size))
    try:
        WORK.mkdir(exist_ok=True)
        # One configure run may start another, which then belongs to the first.
        fcntl.flock(os.open(WORK, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
        (WORK / "result").write_text("miss\n")
        if not stat.S_ISCHR(os.fstat(0).st_mode) or not is_alone(int(build)):
            become(command, env)
        key = _key(inputs, command, env, before := list_files())
    except (OSError, RecursionError):
        become(command, env)
    changed = store.resized(before)
    if memo := store.find(key, env.get(EPOCH, b"")):
        restore(memo, changed)
        return 0
    # Imported late, as a hit does not need it.
    from wheelyard.workers.inside.configure_run import ConfigureRun, NotRepeatableError

    status = (run := ConfigureRun(tool, command, env, before)).run()
    # A request for a download starts the proxy, and then this process is no longer alone.
    if status == 0 and is_alone(int(build)):
        try:
            store.keep(key, run.memo())
        except NotRepeatableError as reason:
            show([(2, os.fsencode(f"Wheelyard cannot reuse this configure run, as it {reason}.\n"))])
        except (OSError, ValueError, RecursionError):
            pass  # the build can do without the cache
    run.delete_trace()
    return status
