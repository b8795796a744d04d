"""Sets up ccache for one build, counts its hits, and imports and exports entries to share with other machines."""

import os
import shlex
import subprocess
import sys
import tarfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from wheelyard.workers.inside.tracing.server import TracingCache
from wheelyard.workers.inside.wrappers import CACHE_FUNCTION, HOME, TRACING

CACHE = "/cache"
PACKS = "/cache-packs"
PACK = "cache.tar"
# A copy of ccache's log, in which each `# SOURCE` line is followed by that file's results.
RESULTS_COPY = "ccache-results"

_SETTINGS = HOME / "ccache.conf"
_RESULTS = HOME / "ccache-results"
_MEMOS = Path(CACHE, "configured")
_MEMOS_SHARE = 0.05
# A named pipe for each object that is being compiled.
_TURNS = Path(CACHE, "turns")
_LONGEST_TURN_SECONDS = 86400


@dataclass
class Caching:
    program: str
    toolchain: str
    layout: str
    size: int
    packing: bool
    # A digest of the source. Only builds of the same source wait for each other's objects.
    source: str
    # The folder of Python's headers, if objects may be shared with other Pythons, and a digest of those with a rival.
    python_headers: str
    python_rivals: str
    # A digest of all that a configure run can read outside the writable folders. None if no run may be reused.
    configure_inputs: str | None

    def start(self) -> None:
        memos_size = int(self.size * _MEMOS_SHARE) if self.configure_inputs else 0
        settings = {
            "cache_dir": CACHE,
            "temporary_dir": HOME / "ccache",
            "max_size": f"{max((self.size - memos_size) >> 10, 1)}KiB",
            # Preprocessed text lacks the columns that debug information records, so it cannot be the cache key.
            "depend_mode": "true",
            # Each header is hashed once. The table is in temporary_dir, so a later build never sees it.
            "inode_cache": "true",
            "sloppiness": "include_file_ctime,include_file_mtime",
            "stats_log": _RESULTS,
        }
        HOME.mkdir(exist_ok=True)
        _SETTINGS.write_text("".join(f"{key} = {value}\n" for key, value in settings.items()))
        if packs := sorted(Path(PACKS).iterdir()):
            for pack in packs:
                with suppress(tarfile.TarError, OSError), tarfile.open(pack) as archive:
                    archive.extractall(CACHE, filter="data")
            self._trim()
        self._tracing = TracingCache(TRACING, Path(CACHE), self.toolchain)
        self._tracing.start()
        self._before = _entries() if self.packing else set()
        # The function's first argument is more text for the cache key; the rest is the compiler's command.
        key = shlex.quote(f"string:{self.toolchain}-{self.layout}")
        variables = f'CCACHE_CONFIGPATH={_SETTINGS} CCACHE_COMPILERCHECK={key}"$1"'
        function = f'ccache() {{ {variables} {shlex.quote(self.program)} "${{@:2}}"; }}'
        CACHE_FUNCTION.write_text("\n".join([function, *self._wrapper_variables(memos_size), ""]))
        _prepare_turns()

    def _wrapper_variables(self, memos_size: int) -> list[str]:
        """Return the assignments that cached.sh and configure.sh need."""
        values = {
            "turns": _TURNS,
            "turn_key": f"{self.source}-{self.toolchain}-{self.layout}",
            "python_headers": self.python_headers,
            "python_rivals": self.python_rivals,
            "noting_python": Path(__file__).with_name("noting_python.sh"),
            "memo_result": HOME / "configure/result",
        }
        memo = []
        if self.configure_inputs:
            # Isolated, since it runs with the project's variables and in its folder.
            start = f"import sys; sys.path.insert(0, {str(Path(__file__).parents[3])!r}); "
            start += f"from {__package__}.configure_memo import main; sys.exit(main(*sys.argv[1:]))"
            memo = [
                sys.executable,
                "-ISBc",
                start,
                str(_MEMOS),
                str(memos_size),
                self.configure_inputs,
                str(os.getpid()),
            ]
        return [
            *(f"{name}={shlex.quote(str(value))}" for name, value in values.items()),
            f"memo_command=({shlex.join(memo)})",
        ]

    def finish(self, output: Path) -> dict[str, int]:
        self._tracing.finish()
        if self._tracing.hits + self._tracing.misses and sum(size for _, size in _entries()) > self.size * 0.9:
            self._trim()
        if new := _entries() - self._before if self.packing else None:
            with tarfile.open(output / PACK, "w") as archive:
                for path, _ in sorted(new):
                    with suppress(FileNotFoundError):
                        archive.add(path, path.relative_to(CACHE))
        log = _RESULTS.read_text(errors="replace") if _RESULTS.exists() else ""
        (output / RESULTS_COPY).write_text(log, errors="replace")
        results = Counter(log.split())
        return {
            "hits": results["direct_cache_hit"] + results["preprocessed_cache_hit"] + self._tracing.hits,
            "misses": results["cache_miss"] + self._tracing.misses,
        }

    def _trim(self) -> None:
        """Delete the oldest files past the size limit. ccache's first run only counts those that it did not write."""
        for _ in range(2):
            subprocess.run([self.program, "--config-path", _SETTINGS, "--cleanup"], stdout=subprocess.DEVNULL)


def _prepare_turns() -> None:
    """Make the folder, and delete the pipes that killed builds left in it."""
    with suppress(OSError):  # another build may be doing the same
        _TURNS.mkdir(exist_ok=True)
        for pipe in _TURNS.iterdir():
            if pipe.lstat().st_mtime < time.time() - _LONGEST_TURN_SECONDS:
                pipe.unlink()


def _entries() -> set[tuple[Path, int]]:
    found = set()
    for path in Path(CACHE).glob("?/?/*"):
        with suppress(FileNotFoundError):  # another build may be cleaning up
            found |= {(path, path.stat().st_size)} if len(path.name) > 20 else set()
    return found
