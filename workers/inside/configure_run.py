"""Runs a configure step while watching it, and makes a memo of it."""

import os
import re
import select
import stat
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from wheelyard.workers.inside.configure_reach import Reach, reach_of_cmake, reach_of_meson
from wheelyard.workers.inside.configure_store import EPOCH, WORK, Memo, Output, show
from wheelyard.workers.inside.opened_files import OpenedFiles
from wheelyard.workers.inside.processes import become
from wheelyard.workers.inside.writable_files import Listing, content_of, digest, list_files

_OUR_FILES = "/tmp/wheelyard/"
_LARGEST = 256 << 20
# Earlier ones may fail under --trace-expand, as on the bracket argument [[\d]].
_OLDEST_TRACED_CMAKE = (3, 22)


class NotRepeatableError(Exception):
    """Says what the run did that its memo could not cover."""


class ConfigureRun:
    def __init__(self, tool: str, command: Sequence[str], env: Mapping[bytes, bytes], before: Listing) -> None:
        self._tool, self._command, self._env, self._before = tool, command, env, before
        self._trace = WORK / "trace"
        self._output: Output = []
        self._opened: set[str] | None = None

    def run(self) -> int:
        tracing = []
        if self._tool == "cmake":
            said = subprocess.run([self._command[0], "--version"], env=self._env, capture_output=True).stdout
            if tuple(map(int, re.findall(rb"\d+", said)[:2])) < _OLDEST_TRACED_CMAKE:
                become(self._command, self._env)
            tracing = ["--trace-expand", "--trace-format=json-v1", f"--trace-redirect={self._trace}"]
        try:
            folders = (path for path, status in self._before.items() if stat.S_ISDIR(status.st_mode))
            opened = OpenedFiles(folders)
        except OSError:
            become(self._command, self._env)
        command, pipe = [self._command[0], *tracing, *self._command[1:]], subprocess.PIPE
        self._trace.write_text("")
        self._started = self._trace.stat().st_mtime_ns
        with subprocess.Popen(command, env=self._env, stdout=pipe, stderr=pipe, close_fds=False) as process:
            assert process.stdout is not None
            assert process.stderr is not None
            streams = {process.stdout.fileno(): 1, process.stderr.fileno(): 2}
            while streams:
                ready = select.select([*streams, opened.fileno()], [], [], 0.5)[0]
                if not ready and process.poll() is not None:  # a process that it left behind holds the pipes
                    break
                opened.collect()
                for stream in streams.keys() & ready:
                    if text := os.read(stream, 1 << 16):
                        self._output.append((streams[stream], _without_trace_notices(text)))
                        show(self._output[-1:])
                    else:
                        del streams[stream]
        opened.collect()
        opened.close()
        self._opened = opened.paths if opened.is_complete else None
        return process.returncode if process.returncode >= 0 else 128 - process.returncode

    def delete_trace(self) -> None:
        """It counts towards the disk limit, and a loop over a long list makes it huge."""
        self._trace.unlink(missing_ok=True)

    def memo(self) -> Memo:
        before, after, epoch = self._before, list_files(), self._env.get(EPOCH, b"")
        if (opened := self._opened) is None:
            raise NotRepeatableError("opened files faster than they could be watched")
        read = [path for path in opened if path in before and stat.S_ISREG(before[path].st_mode)]
        new = {path: status for path, status in sorted(after.items()) if path not in before}
        if not any(path.endswith(("/CMakeLists.txt", "/meson.build")) for path in read):
            raise NotRepeatableError("was not seen to read a CMakeLists.txt or a meson.build")
        if any(map(_is_in_git, opened)):
            raise NotRepeatableError("looked in .git")
        for path in before:
            if path not in after or _version(after[path]) != _version(before[path]):
                # A compile changes one of ours. Its cache may know a file from earlier in the build, and not open it.
                is_ours = path.startswith(_OUR_FILES)
                raise NotRepeatableError("compiled through the compiler cache" if is_ours else f"changed {path}")
        if sum(status.st_size for status in (*new.values(), *(before[path] for path in read))) > _LARGEST:
            raise NotRepeatableError(f"read and wrote over {_LARGEST >> 20} MiB")
        if any(status.st_nlink > 1 and stat.S_ISREG(status.st_mode) for status in new.values()):
            raise NotRepeatableError("made a hard link")
        written = [(path, status.st_mode, content_of(path, status.st_mode)) for path, status in new.items()]
        texts = {path: Path(path).read_text("latin-1") for path in read if not path.startswith(_OUR_FILES)}
        # It may have run a script that it wrote.
        texts |= {path: content.decode("latin-1") for path, _, content in written if path.endswith(".py")}
        if self._tool == "cmake":
            with self._trace.open(encoding="latin-1", newline="\n") as trace:
                reach = reach_of_cmake(trace, texts, epoch.decode("latin-1"))
        else:
            logs = [content for path, _, content in written if path.endswith("/meson-logs/meson-log.txt")]
            reach = reach_of_meson(b"".join(logs).decode("latin-1"), texts) if logs else Reach.UNKNOWN
        if reach is Reach.UNKNOWN:
            raise NotRepeatableError("may have used the time or a file's size, or ran a program that could")
        recent = sorted({status.st_mtime_ns for status in new.values() if status.st_mtime_ns >= self._started})
        ranks = {mtime: index - len(recent) for index, mtime in enumerate(recent)}
        times = {path: ranks.get(status.st_mtime_ns, max(status.st_mtime_ns, 0)) for path, status in new.items()}
        # A copy can keep the mtime of a source file, which is the epoch.
        is_dated = reach is Reach.EPOCH or max(times.values(), default=-1) >= 0
        return Memo({path: digest(path) for path in read}, epoch if is_dated else None, written, times, self._output)


def _is_in_git(path: str) -> bool:
    return "/.git/" in path or path.endswith("/.git")


def _version(status: os.stat_result) -> tuple[int, ...]:
    changes = () if stat.S_ISDIR(status.st_mode) else (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return status.st_ino, status.st_mode, *changes


def _without_trace_notices(text: bytes) -> bytes:
    return re.sub(rb"(Put cmake in trace mode|Running with expanded trace|Trace will be written to).*\n", b"", text)
