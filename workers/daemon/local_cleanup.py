"""Retention on this machine: mirrors, caches, images, and what interrupted work left."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from wheelyard.core import usage
from wheelyard.core.errors import WheelyardError
from wheelyard.core.files import walk_folders
from wheelyard.core.kept_folders import RECORD_SUFFIX
from wheelyard.core.retention import Item, Removal, Retention
from wheelyard.core.settings import Settings
from wheelyard.images.layers import LayerRole
from wheelyard.service.context import Service
from wheelyard.service.database.space import shrink, using_spare_room
from wheelyard.service.maintenance.kept_wheelhouses import collect_wheelhouses
from wheelyard.service.maintenance.retention import collect_logs, collect_wheels
from wheelyard.workers.runtime.resources import WorkerResources
from wheelyard.workers.runtime.work_folders import COMMAND, stop_killed
from wheelyard.workers.sandbox.choice import open_docker

_IN_CACHE = (
    "downloads/*/*",
    "layers/*/",
    "environments/*/",
    "built-requirements/*/",
    "crates/*/",
    "forks/*/",
    "resolutions/*",
    "repodata/*",
)
_RECORDS_BESIDE = (RECORD_SUFFIX, ".tar-hash", ".json")
_IN_DATA = ("backend-answers/*", "rejected/*", "failures/*", "learned-memory/*", "compiler-caches/*")
# Never removed, because a running service restarts these programs from their layers.
_HOST_PROGRAMS = (f"{LayerRole.REDIS}-", f"{LayerRole.BUBBLEWRAP}-")
# Only builds register themselves as running. Other work, such as a backup, is assumed to end within a day.
_ABANDONED_SECONDS = 86400
# Only containers carry the installation's id, and reading the id can need the database.
_NO_CONTAINERS = "retention"


def collect_garbage(service: Service, resources: WorkerResources, *, dry_run: bool) -> Iterator[Removal]:
    return collect_before_opening(lambda: service, resources, dry_run=dry_run)


def collect_before_opening(
    open_service: Callable[[], Service], resources: WorkerResources, *, dry_run: bool
) -> Iterator[Removal]:
    """Clean this machine's files first: on a full disk, the database needs space even to be opened."""
    settings = resources.settings
    since = min(usage.busy_since(settings.cache), usage.busy_since(settings.data))
    mirrors = (path for path in settings.cache.glob("git/*/") if not path.name.startswith("."))
    yield from _each_in_spite_of_faults(
        _collect("leftover", _command_folders(resources, dry_run), Retention(seconds=0), since, dry_run),
        _collect("leftover", _leftovers(settings, since), Retention(seconds=0), since, dry_run),
        _collect("mirror", mirrors, settings.keep_mirrors, since, dry_run),
        _collect("cache", _cached(resources), settings.keep_caches, since, dry_run),
        _collect_images(resources, since, dry_run),
        _collect_stored(open_service, settings, dry_run),
    )


def _each_in_spite_of_faults(*stages: Iterator[Removal]) -> Iterator[Removal]:
    faults: list[Exception] = []
    for stage in stages:
        try:
            yield from stage
        except (WheelyardError, OSError) as error:
            faults.append(error)  # the other stages can still free space
    if faults:
        raise faults[0]


def _collect_stored(open_service: Callable[[], Service], settings: Settings, dry_run: bool) -> Iterator[Removal]:
    with using_spare_room(settings):
        service = open_service()
        try:
            yield from _each_in_spite_of_faults(
                *(collect(service, dry_run=dry_run) for collect in (collect_wheelhouses, collect_wheels, collect_logs))
            )
        finally:
            if not dry_run:
                shrink(service.db)


def _cached(resources: WorkerResources) -> Iterator[Path]:
    for folder, globs in ((resources.settings.cache, _IN_CACHE), (resources.settings.data, _IN_DATA)):
        for glob in globs:
            yield from (path for path in folder.glob(glob) if not path.name.startswith((".", *_HOST_PROGRAMS)))


def _command_folders(resources: WorkerResources, dry_run: bool) -> Iterator[Path]:
    if not dry_run:
        stop_killed(resources)  # without its folder, nothing would tell that a container is left over
    yield from resources.settings.data.glob(f"work/{COMMAND}*")


def _leftovers(settings: Settings, since: float) -> Iterator[Path]:
    staged = [path for depth in ("", "*/") for path in settings.cache.glob(f"*/{depth}.staged-*")]
    locks = (path for path in settings.cache.glob("*/*.lock") if not path.with_suffix("").exists())
    for path in (*staged, *settings.data.glob(".staged-*"), *locks):
        with suppress(FileNotFoundError):
            if path.parent.name != "running" and usage.last_use(path) < min(since, time.time() - _ABANDONED_SECONDS):
                yield path


def _collect(kind: str, paths: Iterable[Path], policy: Retention, since: float, dry_run: bool) -> Iterator[Removal]:
    items = []
    for path in paths:
        with suppress(FileNotFoundError):
            items.append(Item(path, _size_of(path), usage.last_use(path)))
    unused = (item for item in policy.beyond(items) if item.used_at < since)
    yield from _each_in_spite_of_faults(*(_remove(kind, item, since, dry_run) for item in unused))


def _remove(kind: str, item: Item[Path], since: float, dry_run: bool) -> Iterator[Removal]:
    if dry_run or usage.remove_if_unused(item.subject, since):
        for suffix in () if dry_run else _RECORDS_BESIDE:
            item.subject.with_name(item.subject.name + suffix).unlink(missing_ok=True)
        yield Removal(kind, str(item.subject), item.size)


def _size_of(path: Path) -> int:
    """A build may have left files that cannot be reached by their path. Those count as empty."""
    size = 0
    files = (Path(folder, name) for folder, _, names in walk_folders(path) for name in names)
    for file in files if path.is_dir() else [path]:
        with suppress(OSError):
            size += file.lstat().st_size
    return size


def _collect_images(resources: WorkerResources, since: float, dry_run: bool) -> Iterator[Removal]:
    """Remove unused images. A tagged image that this cache never used is another installation's, and stays."""
    if (engine := open_docker(resources.settings, resources.layers, _NO_CONTAINERS)) is None:
        return
    images, items = engine.our_images(), []
    for image in images:
        if image.tag and (record := resources.layers.use_record(image.tag)).exists():
            items.append(Item(image, image.size, usage.last_use(record)))
    unused = [item.subject for item in resources.settings.keep_images.beyond(items) if item.used_at < since]
    for image in [*(image for image in images if image.tag is None), *unused]:
        free = dry_run or image.tag is None or usage.remove_if_unused(resources.layers.use_record(image.tag), since)
        if free and (dry_run or engine.remove_image(image)):
            yield Removal("image", image.tag or f"{image.id[:19]}, nameless", image.size)
