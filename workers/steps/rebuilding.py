"""Builds a lock again. Nothing is resolved, so nothing that has changed since can change the result."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from wheelyard.core.addresses import AllowedAddresses
from wheelyard.core.errors import InputError
from wheelyard.core.files import sha256_of
from wheelyard.core.records import Difference
from wheelyard.core.tags import is_sdist
from wheelyard.images.layers import Image
from wheelyard.wheels.artifacts import Artifact
from wheelyard.wheels.causes import Cause, Circumstances
from wheelyard.wheels.differences import compare_wheels
from wheelyard.wheels.sdist_differences import compare_sdists
from wheelyard.workers.builder.building import Builder
from wheelyard.workers.builder.environment import Environment
from wheelyard.workers.builder.preparing import PlannedSource, prepared_tree
from wheelyard.workers.builder.sdists import make_sdist
from wheelyard.workers.builder.setup import BuilderSetup
from wheelyard.workers.downloads.replay import replay_of
from wheelyard.workers.lock.model import Lock
from wheelyard.workers.lock.reading import other_version
from wheelyard.workers.requirements.supplier import RequirementSupplier
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.runtime.folders import BuildFolders
from wheelyard.workers.sources.fetching import Sources
from wheelyard.workers.sources.project_files import read_build_system
from wheelyard.workers.toolchains.registry import unknown_toolchains


@dataclass(frozen=True)
class LockedBuild:
    """What a lock's build needs, ready to run."""

    # At the lock's revision.
    context: BuildContext
    builder: Builder
    planned: PlannedSource
    environment: Environment


def gather_inputs(sources: Sources, lock: Lock, allowed: AllowedAddresses) -> None:
    """Fetch the lock's sources, and those of its wheels that are not on the package index."""
    for source in (source for part in lock.parts for source in part.sources):
        sources.require(source, allowed)
    for pin in (pin for part in lock.parts for pin in part.wheel_pins):
        if pin.url and not sources.download_from_framework_index(pin):
            sources.require_file(pin.url, pin.sha256, allowed)


def set_up(
    context: BuildContext, lock: Lock, allowed: AllowedAddresses, allowed_downloads: AllowedAddresses | None
) -> LockedBuild:
    """`allowed_downloads` limits the recipe's downloads. It is None for an admin's recipe, which has no limit.

    If the lock's wheels come from an sdist, this makes that again.
    """
    if unknown := unknown_toolchains(lock.added_toolchains):
        raise other_version("The lock", lock.written_by, f"it uses the toolchain {unknown[0][:40]!r}")
    maker = lock.sdist and lock.sdist.made_by
    sdist = _make_sdist_again(context, maker, allowed, allowed_downloads) if maker else None
    context = context.at_revision(lock.revision)
    image = _image_of(context, lock)
    plan = lock.recipe.model_copy(update={"architectures": lock.architectures})
    builder = Builder(context, BuilderSetup(lock.target, image, plan.glibc, lock.added_toolchains))
    context.runner.prepare(image)
    environment = RequirementSupplier(context, builder, allowed, refresh=False).environment(lock.requirements)
    planned = PlannedSource(
        lock.source,
        plan,
        allowed_downloads,
        lock.dependencies,
        downloads=replay_of(context, lock, allowed),
        sdist=sdist,
    )
    return LockedBuild(context, builder, planned, environment)


def _make_sdist_again(
    context: BuildContext, maker: Lock, allowed: AllowedAddresses, allowed_downloads: AllowedAddresses | None
) -> Path:
    locked = set_up(context, maker, allowed, allowed_downloads)
    return make_sdist(locked.context, locked.builder, locked.planned, locked.environment, is_release=maker.release).path


def _image_of(context: BuildContext, lock: Lock) -> Image:
    if lock.own_image is None:
        return Image("builder", lock.toolchain)
    base = context.resources.sandbox.own_image(lock.own_image.name, context.progress)
    # An older lock has the engine's id, which on the containerd image store is a manifest's digest.
    if lock.own_image.id not in {base.id, *base.other_ids}:
        raise InputError(
            "image-changed",
            f"The image {base.name} now has the id {base.id[:19]}, and the lock has {lock.own_image.id[:19]}.",
            "Load the original image into Docker, and tag it with that name.",
        )
    return Image("own", lock.toolchain, base.model_copy(update={"id": lock.own_image.id}))


def build_again(
    context: BuildContext, lock: Lock, allowed: AllowedAddresses, allowed_downloads: AllowedAddresses | None
) -> list[Path]:
    locked = set_up(context, lock, allowed, allowed_downloads)
    planned = locked.planned
    with prepared_tree(locked.context, locked.builder.setup.image, planned) as tree:
        raw = locked.builder.build(tree, planned, read_build_system(tree, planned.plan), locked.environment)
        return [*raw.repair(lock.build_tag)[0], *filter(None, [planned.sdist])]


def compare(
    folders: BuildFolders, expected: Mapping[Artifact, Path | None], made: list[Path], known: Circumstances
) -> list[Difference]:
    """Compare rebuilt wheels with a lock's. `expected` maps each of those to its file, or None if we lack it."""
    differences, unmatched = [], {path.name: path for path in made}
    for wheel, original in expected.items():
        path = unmatched.pop(wheel.filename, None)
        kind = is_sdist(wheel.filename)
        alike = [name for name in unmatched if is_sdist(name) == kind]
        if path is None and len(alike) == sum(is_sdist(each.filename) == kind for each in expected) == 1:
            path = unmatched.pop(alike[0])  # the version in the file name has changed
        if path is None:
            differences.append(Difference(path=wheel.filename, cause=Cause.UNKNOWN, place="it was not built again"))
        elif (sha256 := sha256_of(path)) != wheel.sha256 and original:
            explain = partial(compare_sdists, wheel.filename) if kind else compare_wheels
            differences += explain(original, path, folders.new("compare"), known)
        elif sha256 != wheel.sha256:
            fix = f"Put the first {'sdist' if kind else 'wheel'} beside its lock, to see which files differ."
            shown = {"place": "its SHA-256", "first": wheel.sha256, "second": sha256, "fix": fix}
            differences.append(Difference(path=wheel.filename, cause=Cause.UNKNOWN, **shown))
    return differences + [Difference(path=name, cause=Cause.UNKNOWN, place="it is new") for name in unmatched]
