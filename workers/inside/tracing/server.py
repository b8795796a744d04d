"""Answers the wrappers from a thread of the build's first process, so that no hit has to start a Python."""

import hashlib
import os
import shutil
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

from wheelyard.workers.inside.tracing.commands import Command, read_command
from wheelyard.workers.inside.tracing.facts import FileSystem
from wheelyard.workers.inside.tracing.store import Store
from wheelyard.workers.inside.tracing.traces import UncacheableError, read_trace

_SOURCES = Path(__file__).parent
# On the PATH of an Arm build, plain `gcc` is the cross compiler.
_NATIVE_COMPILERS = ("/usr/bin/x86_64-conda-linux-gnu-gcc", "gcc")
_MOST_REFUSALS_SHOWN = 10


class TracingCache:
    """`traced.sh` is the other side. A request names the prefix of the files that belong to one call."""

    def __init__(self, folder: Path, cache: Path, toolchain: str) -> None:
        self.hits = self.misses = 0
        self._requests, self._tracer = folder / "requests", folder / "tracer.so"
        self._store, self._toolchain = Store(cache), toolchain
        self._files = FileSystem()
        self._counting, self._compiling = threading.Lock(), threading.Lock()
        self._has_tracer: bool | None = None
        self._refusals: list[str] = []

    def start(self) -> None:
        self._requests.parent.mkdir()
        os.mkfifo(self._requests)
        threading.Thread(target=self._listen, daemon=True).start()

    def finish(self) -> None:
        self._requests.unlink(missing_ok=True)
        for refusal in sorted(set(self._refusals))[:_MOST_REFUSALS_SHOWN]:
            print(refusal.encode(errors="replace").decode(), flush=True)

    def _listen(self) -> None:
        # Open for writing too, so that the pipe has no end.
        with os.fdopen(os.open(self._requests, os.O_RDWR)) as requests:
            for number, line in enumerate(requests):
                if number == 0:  # results that other rules allowed are not trusted
                    rules = b"".join(path.read_bytes() for path in sorted(_SOURCES.glob("*.*")))
                    self._toolchain += hashlib.sha256(rules).hexdigest()
                threading.Thread(target=self._answer, args=line.split(), daemon=True).start()

    def _answer(self, request: str, prefix: str) -> None:
        call, answer = Path(prefix), "uncached"
        try:
            command = read_command(call.with_suffix(".command"))
            answer = self._find(call, command) if request == "find" else self._keep(call, command)
        except (OSError, ValueError) as error:
            self._refusals.append(f"The compiler cache failed: {error}")
        finally:
            with suppress(OSError):  # the wrapper may have been killed
                pipe = os.open(call.with_suffix(".answer"), os.O_WRONLY | os.O_NONBLOCK)
                os.write(pipe, f"{answer}\n".encode())
                os.close(pipe)

    def _find(self, call: Path, command: Command) -> str:
        if not command.is_cacheable:
            return "uncached"
        for result in self._store.results(command.key(self._toolchain)):
            if self._files.agrees_with(result["facts"], command.env) and self._store.restore(result):
                for path, (digest, _) in result["outputs"].items():
                    self._files.remember(path, digest)
                call.with_suffix(".stdout").write_bytes(os.fsencode(result["stdout"]))
                call.with_suffix(".stderr").write_bytes(os.fsencode(result["stderr"]))
                with self._counting:
                    self.hits += command.is_counted
                return "hit"
        with self._counting:
            self.misses += command.is_counted
        with self._compiling:
            if self._has_tracer is None:
                self._has_tracer = self._make_tracer()
        call.with_suffix(".trace").touch()
        return "miss" if self._has_tracer else "uncached"

    def _keep(self, call: Path, command: Command) -> str:
        log, stdout, stderr = (call.with_suffix(suffix).read_bytes() for suffix in (".trace", ".stdout", ".stderr"))
        call.with_suffix(".trace").unlink()
        try:
            trace = read_trace(log, command, stderr, call.with_suffix(".command").stat().st_ctime_ns, self._files)
        except UncacheableError as reason:
            self._refusals.append(f"The compiler cache cannot keep {command.subject}: {reason}")
            return "uncached"
        self._store.add(command.key(self._toolchain), trace.facts, trace.outputs, stdout, stderr)
        return "kept"

    def _make_tracer(self) -> bool:
        key = hashlib.sha256(self._toolchain.encode()).hexdigest()
        if any(map(self._store.restore, self._store.results(key))):
            return True
        if not (compiler := next(filter(None, map(shutil.which, _NATIVE_COMPILERS)), None)):
            return False
        options = ["-std=gnu11", "-O1", "-fno-builtin", "-shared", "-fPIC", "-o", str(self._tracer)]
        if subprocess.run([compiler, *options, _SOURCES / "tracer.c", "-ldl"], capture_output=True).returncode:
            return False
        self._store.add(key, {}, [str(self._tracer)])
        return True
