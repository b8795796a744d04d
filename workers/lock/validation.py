"""Checks a lock that anyone may have written. It gets no more than a repository would, unless a flag grants more."""

import re
from collections import Counter
from dataclasses import dataclass

from wheelyard.core.addresses import OBJECT_ID, host_of, parse_ref, parse_source, split_ref
from wheelyard.core.epochs import EARLIEST_EPOCH, LATEST_EPOCH
from wheelyard.core.errors import InputError, list_choices
from wheelyard.core.limits import LARGEST_BUILD_DOWNLOADS, MOST_BUILD_DOWNLOADS, MOST_LFS_BYTES, MOST_LFS_FILES
from wheelyard.core.targets import parse_platform, parse_python
from wheelyard.images.layers import PYTHON_ROLES, RUN_ON_THE_HOST, Layer, platform_of_layer
from wheelyard.images.shipped import shipped_names
from wheelyard.recipes.plans import Plan
from wheelyard.recipes.values import inner_path
from wheelyard.wheels.sdists import SDIST_NAME
from wheelyard.workers.lock.model import (
    LFS_LIMITS,
    ArchiveSource,
    Lock,
    LockFile,
    Source,
)
from wheelyard.workers.lock.reading import invalid_lock, is_later, other_version
from wheelyard.workers.lock.revisions import OPTIONAL_LAYERS, REVISIONS

_OBJECT_ID = re.compile(OBJECT_ID)
_WHEEL_NAME = re.compile(r"\w[\w.+!-]*\.whl")


@dataclass(frozen=True)
class Permissions:
    """What the person who runs the command has granted, with --allow-network and --allow-image."""

    network: bool = False
    image: bool = False


def validate_lock(lock_file: LockFile, origin: str, granted: Permissions) -> None:
    for lock in lock_file.inputs.parts:
        _validate_part(lock, lock_file, origin, granted)


def _validate_part(lock: Lock, lock_file: LockFile, origin: str, granted: Permissions) -> None:
    try:
        _check_sdist(lock)
        _check_target(lock)
        _check_toolchain(lock)
        for name in (*(wheel.filename for wheel in lock_file.wheels), *(pin.filename for pin in lock.wheel_pins)):
            if not _WHEEL_NAME.fullmatch(name):
                raise ValueError(f"{name[:80]!r} is not a wheel's file name")
        for source in lock.sources:
            _check_source(source)
        _check_downloads(lock)
    except (ValueError, InputError) as error:
        # A later version may support a Python, a platform or a package that this one does not.
        if is_later(lock_file.written_by):
            raise other_version(origin, lock_file.written_by, str(error).rstrip(".")) from None
        raise error if isinstance(error, InputError) else invalid_lock(origin, str(error)) from None
    for wanted, given, what, flag in (
        (lock.recipe.network, granted.network, "with the network", "--allow-network"),
        (lock.recipe.image, granted.image, f"in the image {lock.recipe.image}", "--allow-image"),
    ):
        if wanted and not given:
            raise InputError("not-allowed", f"This lock builds {what}.", f"If you trust its author, add {flag}.")


def flags_to_rebuild(lock: Lock) -> list[str]:
    """Return the flags that `wheelyard rebuild` needs for this lock."""
    return list(dict.fromkeys(flag for part in lock.parts for flag in _flags_of_part(part)))


def _flags_of_part(lock: Lock) -> list[str]:
    urls = [*lock.addresses, *(url for download in lock.recipe.downloads for url in download.url)]
    hosts = {host for url in urls if (host := host_of(url))} - {host_of(lock.source.url)}
    hosts |= set(lock.recipe.download_hosts if lock.downloads else ())
    flags = ["--allow-network"] * lock.recipe.network + ["--allow-image"] * bool(lock.own_image)
    return flags + [f"--allow-host={host}" for host in sorted(hosts)]


def _check_sdist(lock: Lock) -> None:
    if lock.sdist is None:
        return
    if not SDIST_NAME.fullmatch(name := lock.sdist.file.filename):
        raise ValueError(f"{name[:80]!r} is not an sdist's file name")
    if (maker := lock.sdist.made_by) and (maker.sdist or maker.revision not in REVISIONS):
        raise ValueError("`inputs.sdist.made_by` must have a known revision, and no `sdist` of its own")
    if maker and (maker.source != lock.source or not maker.recipe.uses_backend):
        raise ValueError("`inputs.sdist.made_by` must have the same source as `inputs`, and build it with a backend")


def _check_target(lock: Lock) -> None:
    architectures = Plan.model_validate({"architectures": lock.architectures}).architectures
    for key, found, normal in (
        ("python", lock.python, parse_python(lock.python)),
        ("platform", lock.platform, parse_platform(lock.platform)),
        ("recipe.platform", lock.recipe.platform, lock.platform),
        ("architectures", ", ".join(lock.architectures), ", ".join(architectures)),
    ):
        if found != normal:
            raise ValueError(f'`inputs.{key}` is "{found[:80]}"; it must be written "{normal[:80]}"')
    if refusal := lock.target.refusal:
        raise ValueError(refusal.message.rstrip("."))
    if lock.own_image and not lock.target.spec.allows_own_image:
        raise ValueError(f"it names an image, and {lock.target.spec.title} wheels cannot be built in one")
    if bool(lock.own_image) != bool(lock.recipe.image):
        raise ValueError("`inputs.own_image` and `inputs.recipe.image` must both be set, or both be null")


def _check_toolchain(lock: Lock) -> None:
    revision, spec = REVISIONS[lock.revision], lock.target.spec
    roles = Counter(layer.role for layer in lock.toolchain)
    # A platform that is newer than the revision needs what its spec names.
    of_platform = revision.platform_layers.get(spec.name, {*spec.cross_layers, spec.python_layer})
    required = {*revision.required_layers, *of_platform, *(() if lock.own_image else revision.system_layers)}
    optional = {*OPTIONAL_LAYERS, spec.libraries_layer, *spec.stand_ins.values()}
    if missing := required - set(roles):
        raise ValueError(f"its toolchain lacks the layers {list_choices(sorted(missing))}")
    if extra := {role for role in roles if role not in required | optional or roles[role] > 1}:
        raise ValueError(f"its toolchain has extra or repeated layers: {list_choices(sorted(extra))}")
    for layer in lock.toolchain:
        if layer.role in PYTHON_ROLES and layer.name != f"{layer.role}-{lock.python}":
            raise ValueError(f"it is for Python {lock.python}, but its toolchain has the layer {layer.name}")
        _check_packages(layer)


def _check_packages(layer: Layer) -> None:
    subdirs = (platform_of_layer(layer.role).conda_subdir, "noarch")
    # Assembling these layers runs their programs on the host, outside any sandbox.
    trusted = shipped_names(layer.role) if layer.role in RUN_ON_THE_HOST else None
    for package in layer.packages:
        place = f"its layer {layer.name} has"
        if not package.filename.startswith(f"{package.name}-{package.version}-"):
            raise ValueError(f"{place} the file {package.filename}, which is not {package.name} {package.version}")
        if package.subdir not in subdirs:
            raise ValueError(f"{place} {package.name} for {package.subdir}; it must be for {' or '.join(subdirs)}")
        if trusted is not None and package.name not in trusted:
            raise ValueError(f"{place} the package {package.name}, which Wheelyard has never put in that layer")


def _check_source(source: Source) -> None:
    parse_source(source.url)
    if not EARLIEST_EPOCH <= source.epoch <= LATEST_EPOCH:
        raise ValueError(f"a source's epoch is {source.epoch}; it must be from {EARLIEST_EPOCH} to {LATEST_EPOCH}")
    if isinstance(source, ArchiveSource):
        return
    for repository in source.repositories:
        parse_source(repository.url)
        for object_id in (repository.commit, *repository.tags.values()):
            if not _OBJECT_ID.fullmatch(object_id):
                raise ValueError(f"{object_id[:80]!r} is not a git hash of 40 or 64 hex digits")
        for name in (*repository.tags, *filter(None, [source.branch])):
            if parse_ref(f"refs/{name}") != f"refs/{name}":
                raise ValueError(f"{name[:80]!r} is not a valid name for a branch or a tag")
    for path in (*source.added, *(submodule.path for submodule in source.submodules)):
        inner_path(path)
    for path in (path for repository in source.repositories for path in repository.lfs):
        if {"", ".", "..", ".git"} & set(path.lower().split("/")) or "\0" in path:
            raise ValueError(f"{path[:80]!r} is not the path of a file in a repository")
    sizes = [file.size for repository in source.repositories for file in repository.lfs.values()]
    if len(sizes) > MOST_LFS_FILES or sum(sizes) > MOST_LFS_BYTES:
        raise ValueError(f"a source may have at most {LFS_LIMITS}")


def _check_downloads(lock: Lock) -> None:
    if (
        len(lock.downloads) > MOST_BUILD_DOWNLOADS
        or sum(each.size for each in lock.downloads) > LARGEST_BUILD_DOWNLOADS
    ):
        raise ValueError(
            f"it may have {MOST_BUILD_DOWNLOADS:,} downloads, of {LARGEST_BUILD_DOWNLOADS >> 30} GiB in all"
        )
    for url in (each.url for each in lock.downloads):
        if not (url.startswith(("http://", "https://")) and host_of(url)):
            raise ValueError(f"{url[:80]!r} is not an http or https URL")
    for repository in lock.downloaded_repositories:
        for object_id in repository.objects:
            if not _OBJECT_ID.fullmatch(object_id) or len(object_id) != len(repository.commit):
                raise ValueError(f"{object_id[:80]!r} is not a git hash of that repository")
        for name in (*repository.refs, f"refs/heads/{repository.default_branch}"):
            if not split_ref(name)[0] or parse_ref(name) != name:
                raise ValueError(f"{name[:80]!r} is not the full name of a branch or a tag")
