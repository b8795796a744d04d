"""A project's compiler cache: where it is, what must match for a hit, and how other machines get it."""

import os
import re
import secrets
import stat
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from wheelyard.core.errors import BuildFailedError, ServiceError
from wheelyard.core.files import atomic_file, digest_of, walk_folders
from wheelyard.core.usage import use
from wheelyard.images.layers import Image, LayerRole
from wheelyard.storage.project_folders import COMPILER_CACHES, compiler_cache_name
from wheelyard.workers.inside.caching import CACHE, PACK, PACKS
from wheelyard.workers.lock.model import Lock
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.runtime.folders import output_files
from wheelyard.workers.sandbox.interface import Mount

_HEADERS = (".h", ".hh", ".hpp", ".hxx", ".h++", ".cuh", ".inc", ".inl", ".ipp", ".tcc", ".def", ".gch")
_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".cu")
_PROBE = re.compile(rb"__has_include(?:_next)?\s*\(\s*[<\"](?:[^>\"\n]{0,200}/)?([^>\"/\n]{1,100})")
_LARGEST_SOURCE = 16 << 20
_DEFLATED_SHARE = 0.05


class CompilerCache:
    """Releases have a cache of their own, which no branch can write to. Only a sandbox reads what is in one."""

    def __init__(self, context: BuildContext, project: str, lock: Lock) -> None:
        self._context = context
        self._lock = lock
        self._name = compiler_cache_name(project, is_release=lock.release)
        self._folder = context.settings.data / COMPILER_CACHES / self._name
        # The repair's compressed files, and their part of the size limit. No job that runs project code mounts them.
        self.deflated_folder = self._folder / "deflated"
        self.deflated_size = int(context.settings.compiler_cache_size * _DEFLATED_SHARE)
        # Without a bucket, all workers share the data folder, and so the cache.
        self._storage = context.resources.artifacts.storage if context.settings.storage_url else None
        self._imported: list[str] = []

    def open(self, tree: Path, installed: Sequence[Path], image: Image) -> tuple[list[Mount], dict[str, object]]:
        """Return the cache's mounts, and the arguments of `inside.caching.Caching`.

        `installed` are the folders that make up the build's environment.
        """
        if not use(self._folder) or not (self._folder / "seen").is_dir():
            for name in ("files", "seen"):
                (self._folder / name).mkdir(parents=True, exist_ok=True)
        plan, packs = self._lock.recipe, self._context.folders.new("packs")
        with suppress(ServiceError):  # the build can do without the cache
            self._download(packs)
        stored = self._context.resources.layers.layers(image.layers, self._context.progress)
        given = frozenset().union(*(_headers_in(each) for each in (*installed, *(layer.folder for layer in stored))))
        toolchain = [layer.digest for layer in image.layers if layer.kind is not LayerRole.PYTHON]
        # nvcc's host compiler gets its flags from the wrappers, where ccache does not see them.
        flags = [plan.cflags, plan.cxxflags, self._lock.revision]
        arguments: dict[str, object] = {
            "program": f"{image.layer(LayerRole.TOOLS).prefix}/bin/ccache",
            "toolchain": digest_of([toolchain, image.base.id if image.base else None, flags]),
            "layout": digest_of(
                [sorted(_rival_headers(tree, None if image.base else given)), *map(_requirement_headers, installed)]
            ),
            "size": self._context.settings.compiler_cache_size - self.deflated_size,
            "packing": self._storage is not None,
        }
        return [Mount(self._folder / "files", CACHE, writable=True), Mount(packs, PACKS)], arguments

    def close(self, output: Path) -> None:
        """Upload what this build added, for other machines, and delete the oldest uploads past the cache's size."""
        if self._storage is None:
            return
        with suppress(ServiceError, BuildFailedError):
            for pack in output_files(output, PACK):
                self._imported.append(name := f"{time.time_ns()}-{secrets.token_hex(4)}.tar")
                self._storage.write(f"{COMPILER_CACHES}/{self._name}/{name}", pack)
            for name in self._imported:
                (self._folder / "seen" / name).touch()
            room = int(self._context.settings.compiler_cache_size)
            for entry in sorted(
                self._storage.entries(f"{COMPILER_CACHES}/{self._name}"), key=lambda e: e.key, reverse=True
            ):
                if (room := room - entry.size) < 0:
                    self._storage.delete(entry.key)

    def _download(self, packs: Path) -> None:
        for entry in self._storage.entries(f"{COMPILER_CACHES}/{self._name}") if self._storage else ():
            name = entry.key.rpartition("/")[2]
            if self._storage and not (self._folder / "seen" / name).exists():
                with suppress(FileNotFoundError), atomic_file(packs / name) as file:
                    file.writelines(self._storage.read(entry.key))
                self._imported.append(name)
                self._context.progress.check()


def _files_in(root: Path) -> Iterator[tuple[str, str]]:
    for folder, subfolders, names in walk_folders(root):
        subfolders[:] = [name for name in subfolders if name not in (".git", "__pycache__")]
        yield from ((folder, name) for name in names)


@lru_cache(maxsize=64)
def _headers_in(folder: Path) -> frozenset[str]:
    """Return the names of a folder's headers. Caching is safe: the folder is named for a digest of its contents."""
    return frozenset(name for parent, name in _files_in(folder) if name.endswith(_HEADERS) or "/include" in parent)


@lru_cache(maxsize=64)
def _requirement_headers(environment: Path) -> str:
    """Return a digest of the paths of the requirements' headers, which is the same for every Python."""
    paths = (f"{parent}/{name}" for parent, name in _files_in(environment) if name in _headers_in(environment))
    return digest_of(sorted(re.sub(r"python[0-9.]+t?/", "", os.path.relpath(path, environment)) for path in paths))


def _rival_headers(tree: Path, given: frozenset[str] | None) -> Iterable[str]:
    """List the source's headers that could shadow another header, or that code tests with __has_include.

    ccache checks the headers that a file read last time, so it would not notice that one of these is new.
    """
    files = list(_files_in(tree))
    headers = [(folder, name) for folder, name in files if name.endswith(_HEADERS) or (given and name in given)]
    counts, probed = Counter(name for _, name in headers), set[str]()
    for folder, name in files:
        if name.endswith((*_HEADERS, *_SOURCES)):
            status = (path := Path(folder, name)).lstat()
            content = path.read_bytes() if stat.S_ISREG(status.st_mode) and status.st_size < _LARGEST_SOURCE else b""
            probed.update(map(os.fsdecode, _PROBE.findall(content)) if b"__has_include" in content else ())
    rivals = [each for each in headers if given is None or counts[each[1]] > 1 or each[1] in given]
    rivals += [each for each in files if each[1] in probed]
    return (os.path.relpath(Path(folder, name), tree) for folder, name in rivals)
