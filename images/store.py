"""Assembles layers on first use and keeps them as plain folders."""

import os
import shutil
import subprocess
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from wheelyard.core.damage import with_this_watch
from wheelyard.core.downloads import Downloader
from wheelyard.core.kept_folders import kept_folder
from wheelyard.core.progress import Progress
from wheelyard.images.layers import (
    FILE_TIME,
    RUN_ON_THE_HOST,
    Image,
    Layer,
    LayerRole,
    Package,
    locked_layer,
    platform_of_layer,
)
from wheelyard.images.shipped import was_shipped

_PARALLEL_DOWNLOADS = 4
# Even on few cores: a layer spends much of its time waiting for the network or the disk.
_LEAST_PARALLEL_LAYERS = 3
_PARALLEL_REMOVALS = 8
# These layers end with compiling a Python's library on one core.
_COMPILED = (LayerRole.PYTHON, LayerRole.HELPERS)


@dataclass(frozen=True)
class StoredLayer:
    """A folder on this machine, and where it belongs in an image."""

    folder: Path
    prefix: PurePosixPath


class LayerStore:
    def __init__(self, root: Path, downloader: Downloader, channel: str, debian_mirror: str | None = None) -> None:
        self._root = root
        self._downloader = downloader
        self._channel = channel
        self._debian_mirror = debian_mirror

    def assemble(self, image: Image, progress: Progress, *, glance: bool = False) -> list[StoredLayer]:
        """Return the image's layers from the bottom up, assembling them as needed. The last is its skeleton.

        With `glance`, they are checked for damage only if the task fails or keeps a result, which reuse does not.
        """
        layers = self.layers(image.layers, progress, glance=glance)
        folders = {layer.role: stored.folder for layer, stored in zip(image.layers, layers, strict=True)}

        def write_skeleton(folder: Path, _: Path) -> None:
            from wheelyard.images.assembly import ASSEMBLIES

            ASSEMBLIES[image.assembly].write_skeleton(image, folders, folder)

        skeleton = self._keep(f"{image.kind}-{image.digest[:16]}", write_skeleton, progress, glance)
        return [*layers, StoredLayer(skeleton, PurePosixPath("/"))]

    def layers(self, layers: Sequence[Layer], progress: Progress, *, glance: bool = False) -> list[StoredLayer]:
        if self.has_all(layers):
            return [self._layer(layer, progress, glance) for layer in layers]
        slowest_first = sorted(layers, key=lambda layer: (layer.role in _COMPILED, _size_of(layer)), reverse=True)
        with ThreadPoolExecutor(max(os.cpu_count() or 0, _LEAST_PARALLEL_LAYERS)) as pool:
            made = pool.map(with_this_watch(lambda layer: self._layer(layer, progress)), slowest_first)
            stored = dict(zip(slowest_first, made, strict=True))
        return [stored[layer] for layer in layers]

    def has_all(self, layers: Sequence[Layer]) -> bool:
        return all((self._root / _name_of(layer)).is_dir() for layer in layers)

    def exclusive(self, image: Image, progress: Progress) -> AbstractContextManager[None]:
        """Hold a lock, so that only one of the workers that share an engine loads the image into it."""
        return progress.exclusive(self._root / f"load-{image.digest[:16]}.lock", image.tag)

    def use_record(self, tag: str) -> Path:
        """Return the empty file whose time records when an image in the engine was last used."""
        return self._root.with_name("images") / tag.replace("/", "-")

    def host_program(self, name: str, role: LayerRole, progress: Progress) -> Path:
        """Return a program to run on the host: the one on PATH, or else the one in the layer `role`."""
        if found := shutil.which(name):
            return Path(found)
        return self._layer(locked_layer(role), progress).folder / "bin" / name

    def _layer(self, layer: Layer, progress: Progress, glance: bool = False) -> StoredLayer:
        def unpack(folder: Path, scratch: Path) -> None:
            # Imported late: most runs find every layer ready, and rattler is slow to load.
            from wheelyard.images import conda, debian
            from wheelyard.images.assembly import ASSEMBLIES

            started = time.monotonic()
            megabytes = _size_of(layer) / 1e6
            progress.say(f"Assembling the layer {layer.name}: {len(layer.packages)} packages, {megabytes:.0f} MB")
            archives = self.download(layer, progress)
            progress.check()
            if layer.role is LayerRole.WINE:
                debian.unpack(archives.values(), folder)
                unpacked = []
            else:
                unpacked = conda.install(archives, folder, layer.prefix, scratch, platform_of_layer(layer.role))
            progress.check()
            ASSEMBLIES[layer.assembly].tailor(layer, folder, unpacked)
            _remove_unpacked(scratch / conda.UNPACKED)
            progress.say(f"The layer {layer.name} is ready ({time.monotonic() - started:.0f} s)")

        return StoredLayer(self._keep(_name_of(layer), unpack, progress, glance), layer.prefix)

    def download(self, layer: Layer, progress: Progress) -> dict[Package, Path]:
        from wheelyard.images import conda, debian

        channel_url = conda.channel_url(self._channel)

        def download(package: Package) -> Path:
            url = f"{channel_url}{package.subdir}/{package.filename}"
            if layer.role is LayerRole.WINE:
                url = debian.DebianMirror(self._debian_mirror, self._downloader).url_of(package)
            # A forged lock could name any file in the download cache, and this layer's programs run on the host.
            # So a package that we never shipped must come from the channel, even if the cache has its hash.
            doubtful = layer.role in RUN_ON_THE_HOST and not was_shipped(layer.role, package)
            # Several layers have the same package, and are assembled at the same time.
            with progress.exclusive(self._root / f"download-{package.sha256[:16]}.lock", package.filename):
                if package.size > 10e6 and package.sha256 not in self._downloader.store:
                    progress.say(f"  downloading {package.name} {package.version} ({package.size / 1e6:.0f} MB)")
                sha256 = self._downloader.fetch(url, package.sha256, progress, doubtful=doubtful)
            return self._downloader.store.path(sha256)

        with ThreadPoolExecutor(_PARALLEL_DOWNLOADS) as pool:
            return dict(zip(layer.packages, pool.map(with_this_watch(download), layer.packages), strict=True))

    def _keep(self, name: str, fill: Callable[[Path, Path], None], progress: Progress, glance: bool) -> Path:
        def make(folder: Path) -> None:
            folder.mkdir()
            fill(folder, folder.parent)

        return kept_folder(self._root / name, f"the layer {name}", make, FILE_TIME, progress, glance=glance)


def _remove_unpacked(folder: Path) -> None:
    """Remove the packages that a layer's files are hard links into.

    That changes the files' ctimes. If it came after their fingerprint, the layer's first use would hash them again.
    """
    packages = sorted(folder.glob("*"))
    shares = filter(None, (packages[start::_PARALLEL_REMOVALS] for start in range(_PARALLEL_REMOVALS)))
    # Each removal may wait for the disk. What these cannot remove goes with the scratch folder.
    with suppress(FileNotFoundError), ExitStack() as running:
        for share in shares:
            running.enter_context(subprocess.Popen(["rm", "-rf", "--", *share], stderr=subprocess.DEVNULL))


def _size_of(layer: Layer) -> int:
    return sum(package.size for package in layer.packages)


def _name_of(layer: Layer) -> str:
    return f"{layer.name}-{layer.digest[:16]}"
