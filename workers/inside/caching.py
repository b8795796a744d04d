"""Sets up ccache for one build, counts its hits, and imports and exports entries to share with other machines."""

import shlex
import subprocess
import tarfile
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


@dataclass
class Caching:
    program: str
    toolchain: str
    layout: str
    size: int
    packing: bool

    def start(self) -> None:
        settings = {
            "cache_dir": CACHE,
            "temporary_dir": HOME / "ccache",
            "max_size": f"{max(self.size >> 10, 1)}KiB",
            # Preprocessed text lacks the columns that debug information records, so it cannot be the cache key.
            "depend_mode": "true",
            # Every source tree is new, and different contents can have the same file times.
            "inode_cache": "false",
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
        CACHE_FUNCTION.write_text(f'ccache() {{ {variables} {shlex.quote(self.program)} "${{@:2}}"; }}\n')

    def finish(self, output: Path) -> dict[str, int]:
        self._tracing.finish()
        if self._tracing.has_grown:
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
        """Have ccache count the files that it did not write itself, and delete the oldest past the size limit."""
        subprocess.run([self.program, "--config-path", _SETTINGS, "--cleanup"], stdout=subprocess.DEVNULL)


def _entries() -> set[tuple[Path, int]]:
    found = set()
    for path in Path(CACHE).glob("?/?/*"):
        with suppress(FileNotFoundError):  # another build may be cleaning up
            found |= {(path, path.stat().st_size)} if len(path.name) > 20 else set()
    return found
