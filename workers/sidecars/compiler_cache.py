"""A project's compiler cache: where it is, what must match for a hit, and how other machines get it."""

import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from wheelyard import __version__
from wheelyard.core.errors import BuildFailedError, ServiceError
from wheelyard.core.files import atomic_file, digest_of
from wheelyard.core.usage import use
from wheelyard.images.layers import Image, LayerRole
from wheelyard.images.store import StoredLayer
from wheelyard.storage.project_folders import COMPILER_CACHES, compiler_cache_name
from wheelyard.workers.inside.caching import CACHE, PACK, PACKS
from wheelyard.workers.lock.model import Lock
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.runtime.folders import output_files
from wheelyard.workers.sandbox.interface import Mount
from wheelyard.workers.sidecars.first_places import FirstPlaces
from wheelyard.workers.sidecars.header_layout import SourceHeaders, headers_in, requirement_headers

_DEFLATED_SHARE = 0.05
# Beside each upload. Its objects' keys depend on where the uploader first saw each header.
_PLACES_SUFFIX = ".places"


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
        self._first_places = FirstPlaces(self._folder / "headers.jsonl")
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
        given = frozenset().union(*(headers_in(each) for each in (*installed, *(layer.folder for layer in stored))))
        headers = SourceHeaders(tree)
        rivals, moved = headers.rivals(None if image.base else given), headers.moved(self._first_places)
        toolchain = [layer.digest for layer in image.layers if layer.kind is not LayerRole.PYTHON]
        # nvcc's host compiler gets its flags from the wrappers, where ccache does not see them.
        flags = [plan.cflags, plan.cxxflags, self._lock.revision]
        arguments: dict[str, object] = {
            "program": f"{image.layer(LayerRole.TOOLS).prefix}/bin/ccache",
            "toolchain": digest_of([toolchain, image.base.id if image.base else None, flags]),
            "layout": digest_of([rivals, *map(requirement_headers, installed), *moved]),
            "source": digest_of(self._lock.hashed_inputs()["source"]),
            **self._python_arguments(headers, image, stored, installed),
            "configure_inputs": self._configure_inputs(),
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
                key = f"{COMPILER_CACHES}/{self._name}/{name}"
                self._storage.write(key + _PLACES_SUFFIX, self._first_places.export())
                self._storage.write(key, pack)
            for name in self._imported:
                (self._folder / "seen" / name).touch()
            room = int(self._context.settings.compiler_cache_size)
            seen = set((self._folder / "seen").iterdir())
            uploads = self._storage.entries(f"{COMPILER_CACHES}/{self._name}")
            for entry in sorted(uploads, key=lambda each: each.key, reverse=True):
                if (room := room - entry.size) < 0:
                    self._storage.delete(entry.key)
                else:
                    seen.discard(self._folder / "seen" / entry.name)
            for of_a_deleted_upload in seen:
                of_a_deleted_upload.unlink(missing_ok=True)

    def _python_arguments(
        self, headers: SourceHeaders, image: Image, stored: Sequence[StoredLayer], installed: Sequence[Path]
    ) -> dict[str, str]:
        python = image.layer(LayerRole.PYTHON).prefix
        found = [
            (layer, each)
            for layer in stored
            if layer.prefix == python
            for each in layer.folder.glob("include/python3*")
        ]
        # The headers in a user's image are unknown, so any of Python's could have a rival.
        if image.base or len(found) != 1:
            return {"python_headers": "", "python_rivals": ""}
        [(own, folder)] = found
        others = [*installed, *(layer.folder for layer in stored if layer is not own)]
        rivals = headers.python_rivals(folder, others)
        return {"python_headers": f"{python}/include/{folder.name}", "python_rivals": digest_of(rivals)}

    def _configure_inputs(self) -> str | None:
        """A release always starts clean, and a build that may download has inputs that nothing here can see."""
        if self._lock.release or self._lock.recipe.may_download:
            return None
        inputs = {name: value for name, value in self._lock.hashed_inputs().items() if name not in ("source", "sdist")}
        return digest_of([inputs, __version__])

    def _download(self, packs: Path) -> None:
        for entry in self._storage.entries(f"{COMPILER_CACHES}/{self._name}") if self._storage else ():
            if self._storage and entry.name.endswith(".tar") and not (self._folder / "seen" / entry.name).exists():
                with suppress(FileNotFoundError), atomic_file(packs / entry.name) as file:
                    self._first_places.merge(b"".join(self._storage.read(entry.key + _PLACES_SUFFIX)))
                    file.writelines(self._storage.read(entry.key))
                self._imported.append(entry.name)
                self._context.progress.check()
