"""Runs CMake's or Meson's configure step, or restores all that an earlier run with the same inputs wrote.

The inputs are the lock apart from its source, the command, the variables, the processor, the names of all writable
files, and the contents of those that the run opened. No object is kept, so the build that follows starts clean.
"""

import fcntl
import hashlib
import marshal
import os
import re
import select
import stat
import sys
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, NoReturn

from wheelyard.workers.inside.ninja_order import with_changed_first

# Holds `result`, from which the wrapper learns of a hit.
WORK = Path("/tmp/wheelyard/configure")
RESTORED = "Wheelyard restored this configure run from the cache, as nothing that it read has changed."

_WRITABLE = ("/project", "/tmp", "/dev/shm")
# The caches' own files, and the sandbox's half of the download proxy.
_NOT_THE_PROJECT_S = re.compile(r"/tmp/wheelyard/(configure|ccache|notes\.)|/tmp/wheelyard-")
_RUN_JOBS_AT_ONCE = {"make", "gmake", "ninja", "xargs", "cargo"}
_EPOCH = b"SOURCE_DATE_EPOCH"
_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".cu")
_MOST_KEPT = 64
_LARGEST = 256 << 20
_FIRST_CMAKE_WITH_JSON_TRACE = (3, 17)

Listing = dict[str, os.stat_result]
# What a run printed, each piece with its file descriptor.
Output = list[tuple[int, bytes]]


class NotRepeatableError(Exception):
    """Says what the run did that its memo could not cover."""


class Memo(NamedTuple):
    # The SHA-256 of each file that the run opened.
    read: dict[str, bytes]
    # The SOURCE_DATE_EPOCH, if the run may have used it.
    epoch: bytes | None
    # The path, mode and content of each new file, link or folder.
    written: list[tuple[str, int, bytes]]
    # Their mtimes. Those of this run are negative, and count back from its end.
    times: dict[str, int]
    output: Output


class MemoStore:
    """A memo's name is its key and the SHA-256 of its file, so a damaged one is never used."""

    def __init__(self, folder: Path, size: int) -> None:
        self._folder = folder
        self._size = size

    def find(self, key: str, epoch: bytes) -> Memo | None:
        for path in self._folder.glob(f"{key}-*"):
            with suppress(OSError):  # another build may be cleaning up
                if path.name != f"{key}-{hashlib.sha256(packed := path.read_bytes()).hexdigest()}":
                    path.unlink()
                    continue
                memo = Memo(*marshal.loads(zlib.decompress(packed)))
                if memo.epoch in (None, epoch) and all(_digest(name) == then for name, then in memo.read.items()):
                    path.touch()
                    return memo
        return None

    def resized(self, listing: Listing) -> set[str]:
        """Return the files whose size is not what it was at the last call. This only decides what compiles first."""
        now = {f"{status.st_size} {path}" for path, status in listing.items() if path.endswith(_SOURCES)}
        record, then = self._folder / "sizes", now
        with suppress(OSError):
            self._folder.mkdir(exist_ok=True)
            then = set(os.fsdecode(record.read_bytes()).split("\0")) if record.exists() else now
            record.write_bytes(os.fsencode("\0".join(now)))
        return {each.partition(" ")[2] for each in now - then}

    def keep(self, key: str, memo: Memo) -> None:
        packed = zlib.compress(marshal.dumps(tuple(memo)), 1)
        self._folder.mkdir(exist_ok=True)
        (unfinished := self._folder / os.urandom(8).hex()).write_bytes(packed)
        unfinished.replace(self._folder / f"{key}-{hashlib.sha256(packed).hexdigest()}")
        room, kept = self._size, {path: path.stat() for path in self._folder.iterdir()}
        for count, path in enumerate(sorted(kept, key=lambda path: -kept[path].st_mtime_ns)):
            if (room := room - kept[path].st_size) < 0 or count >= _MOST_KEPT:
                path.unlink(missing_ok=True)


class ConfigureRun:
    def __init__(self, tool: str, command: Sequence[str], env: Mapping[bytes, bytes], before: Listing) -> None:
        self._tool, self._command, self._env, self._before = tool, command, env, before
        self._trace = WORK / "trace"
        self._output: Output = []
        self._opened: set[str] | None = None

    def run(self) -> int:
        import subprocess  # imported late, as a hit does not need them

        from wheelyard.workers.inside.opened_files import OpenedFiles

        tracing = []
        if self._tool == "cmake":
            said = subprocess.run([self._command[0], "--version"], env=self._env, capture_output=True).stdout
            if tuple(map(int, re.findall(rb"\d+", said)[:2])) < _FIRST_CMAKE_WITH_JSON_TRACE:
                _become(self._command, self._env)
            tracing = ["--trace-expand", "--trace-format=json-v1", f"--trace-redirect={self._trace}"]
        try:
            folders = (path for path, status in self._before.items() if stat.S_ISDIR(status.st_mode))
            opened = OpenedFiles(folders)
        except OSError:
            _become(self._command, self._env)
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
                        _print(self._output[-1:])
                    else:
                        del streams[stream]
        opened.collect()
        opened.close()
        self._opened = opened.paths if opened.is_complete else None
        return process.returncode if process.returncode >= 0 else 128 - process.returncode

    def memo(self) -> Memo:
        from wheelyard.workers.inside.configure_reach import Reach, reach_of_cmake, reach_of_meson

        before, after, epoch = self._before, _listing(), self._env.get(_EPOCH, b"")
        opened = self._opened or set()
        read = [path for path in opened if path in before and stat.S_ISREG(before[path].st_mode)]
        new = {path: status for path, status in sorted(after.items()) if path not in before}
        if not any(path.endswith(("/CMakeLists.txt", "/meson.build")) for path in read):
            raise NotRepeatableError("could not be watched")
        if any(map(_is_in_git, opened)):
            raise NotRepeatableError("looked in .git")
        for path in before:
            if path not in after or _version(after[path]) != _version(before[path]):
                raise NotRepeatableError(f"changed {path}")
        if sum(status.st_size for status in (*new.values(), *(before[path] for path in read))) > _LARGEST:
            raise NotRepeatableError(f"read and wrote over {_LARGEST >> 20} MiB")
        if any(status.st_nlink > 1 and stat.S_ISREG(status.st_mode) for status in new.values()):
            raise NotRepeatableError("made a hard link")
        written = [(path, status.st_mode, _content(path, status.st_mode)) for path, status in new.items()]
        texts = {path: Path(path).read_text("latin-1") for path in read if not path.startswith("/tmp/wheelyard/")}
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
        return Memo({path: _digest(path) for path in read}, epoch if is_dated else None, written, times, self._output)


def _listing() -> Listing:
    found: Listing = {}

    def add(path: str, status: os.stat_result) -> None:
        found[path] = status
        if stat.S_ISDIR(status.st_mode):
            for entry in list(os.scandir(path)):
                if not _NOT_THE_PROJECT_S.match(entry.path):
                    add(entry.path, entry.stat(follow_symlinks=False))

    for folder in _WRITABLE:
        add(folder, os.lstat(folder))
    return found


def _is_in_git(path: str) -> bool:
    return "/.git/" in path or path.endswith("/.git")


def _version(status: os.stat_result) -> tuple[int, ...]:
    changes = () if stat.S_ISDIR(status.st_mode) else (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return status.st_ino, status.st_mode, *changes


def _content(path: str, mode: int) -> bytes:
    if stat.S_ISREG(mode):
        return Path(path).read_bytes()
    # For a pipe or a socket this raises OSError, and so nothing is kept.
    return b"" if stat.S_ISDIR(mode) else os.readlink(os.fsencode(path))  # noqa: PTH115


def _digest(path: str) -> bytes:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _key(inputs: str, command: Sequence[str], env: Mapping[bytes, bytes], listing: Listing) -> str:
    names = [
        (path, status.st_mode, stat.S_ISLNK(status.st_mode) and _content(path, status.st_mode))
        for path, status in sorted(listing.items())
        if "/.git/" not in path  # a run that looks in there is never kept
    ]
    variables = sorted(pair for pair in env.items() if pair[0] != _EPOCH)
    processor = re.findall(r"^(?:flags|Features|model name).*", Path("/proc/cpuinfo").read_text(), re.M)[:2]
    machine = (
        processor,
        os.cpu_count(),
        len(os.sched_getaffinity(0)),
        tuple(os.uname()),
        os.umask(mask := os.umask(0)),
    )
    facts = (inputs, sys.version, command, str(Path.cwd()), variables, _EPOCH in env, machine, mask, names)
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def _restore(memo: Memo, changed: set[str]) -> None:
    for path, mode, content in memo.written:
        if stat.S_ISDIR(mode):
            Path(path).mkdir()
        elif stat.S_ISLNK(mode):
            Path(path).symlink_to(os.fsdecode(content))
        elif changed and path.endswith("/build.ninja"):
            Path(path).write_bytes(with_changed_first(content, str(Path(path).parent), changed))
        else:
            Path(path).write_bytes(content)
    # The file system's clock, which is behind the real one: what the build writes next must not look older.
    (mark := WORK / "result").write_text("hit\n")
    now = mark.stat().st_mtime_ns
    for path, mode, _ in reversed(memo.written):
        if not stat.S_ISLNK(mode):
            Path(path).chmod(stat.S_IMODE(mode))
        mtime = memo.times[path] + (now if memo.times[path] < 0 else 0)
        os.utime(path, ns=(mtime, mtime), follow_symlinks=False)
    _print([(2, f"{RESTORED}\n".encode()), *memo.output])


def _print(output: Output) -> None:
    for descriptor, text in output:
        with open(descriptor, "wb", closefd=False) as stream:
            stream.write(text)


def _without_trace_notices(text: bytes) -> bytes:
    return re.sub(rb"(Put cmake in trace mode|Running with expanded trace|Trace will be written to).*\n", b"", text)


def _processes() -> Iterator[tuple[int, tuple[str, int, int]]]:
    """Yield the id, name, parent and thread count of each living process in the sandbox."""
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            name, _, rest = (folder / "stat").read_text("latin-1").partition("(")[2].rpartition(")")
            if (fields := rest.split())[0] != "Z":
                yield int(folder.name), (name, int(fields[1]), int(fields[17]))


def _is_alone(build: int) -> bool:
    """Whether all else waits for this process, so that each new file is the configure run's."""
    others, process, is_the_project_s = dict(_processes()), os.getpid(), True
    while process in others:
        is_the_project_s = is_the_project_s and process != build
        name, parent, threads = others.pop(process)
        if is_the_project_s and (name in _RUN_JOBS_AT_ONCE or threads != 1):
            return False
        process = parent
    return not others


def _become(command: Sequence[str], env: Mapping[bytes, bytes]) -> NoReturn:
    import signal

    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these
        signal.signal(number, signal.SIG_DFL)
    os.execvpe(command[0], list(command), env)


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
        if not stat.S_ISCHR(os.fstat(0).st_mode) or not _is_alone(int(build)):
            _become(command, env)
        key = _key(inputs, command, env, before := _listing())
    except (OSError, RecursionError):
        _become(command, env)
    changed = store.resized(before)
    if memo := store.find(key, env.get(_EPOCH, b"")):
        _restore(memo, changed)
        return 0
    status = (run := ConfigureRun(tool, command, env, before)).run()
    # A request for a download starts the proxy, and then this process is no longer alone.
    if status == 0 and _is_alone(int(build)):
        try:
            store.keep(key, run.memo())
        except NotRepeatableError as reason:
            _print([(2, os.fsencode(f"Wheelyard cannot reuse this configure run, as it {reason}.\n"))])
        except (OSError, ValueError, RecursionError):
            pass  # the build can do without the cache
    return status
