"""A bundle is a tar file with a lock and every input that it names, for a rebuild with no network."""

import re
import shutil
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from wheelyard.core.addresses import OBJECT_ID, AllowedAddresses
from wheelyard.core.archives import damage_as_value_error, open_tar
from wheelyard.core.bombs import check_expansion
from wheelyard.core.errors import InputError
from wheelyard.core.files import add_to_tar
from wheelyard.images.layers import Layer, LayerRole, locked_layer
from wheelyard.workers.builder.preparing import fetch_download
from wheelyard.workers.downloads.replay import replay_of
from wheelyard.workers.lock.model import LOCK_NAME, GitSource, Lock, LockFile, Submodule
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.steps.rebuilding import gather_inputs
from wheelyard.workers.toolchains.registry import TOOLCHAINS

_FILE = re.compile(r"files/([0-9a-f]{64})")
_PACK = re.compile(rf"git/({OBJECT_ID})\.(pack|shallow)")


def write_bundle(
    context: BuildContext,
    lock_file: LockFile,
    allowed: AllowedAddresses,
    downloads: AllowedAddresses | None,
    output: BinaryIO,
    *,
    for_redistribution: bool,
) -> None:
    lock = lock_file.inputs
    gather_inputs(context.sources, lock, allowed)
    with tarfile.open(fileobj=output, mode="w") as archive:
        add_to_tar(archive, LOCK_NAME, lock_file.render())
        files = dict(each for part in lock.parts for each in _files(context, part, downloads, for_redistribution))
        for sha256, path in files.items():
            add_to_tar(archive, f"files/{sha256}", path)
        for repository in {each.commit: each for each in _repositories(lock)}.values():
            folder = context.folders.new("pack")
            context.sources.mirror(repository.url).pack([repository.commit, *repository.tags.values()], folder)
            for path in sorted([*folder.glob("*.pack"), *folder.glob("*.shallow")]):
                add_to_tar(archive, f"git/{repository.commit}{path.suffix}", path)
        replays = [replay_of(context, part, allowed) for part in lock.parts]
        for sha256, path in {each.record.sha256: each.path for replay in replays for each in replay.files}.items():
            add_to_tar(archive, f"files/{sha256}", path)
        for key, each in {each.record.key: each for replay in replays for each in replay.repositories}.items():
            add_to_tar(
                archive, f"git/{key}.pack", each.snapshot.write_pack(each.record.objects, context.folders.new("pack"))
            )


def lock_in(bundle: Path, limit: int) -> bytes | None:
    """Return the bytes of the bundle's lock, or None if the file is not a bundle."""
    first = None
    try:
        with damage_as_value_error(), open_tar(bundle, "r:") as archive:
            first = archive.next()
            content = archive.extractfile(first) if first and first.name == LOCK_NAME and first.isfile() else None
            return content.read(limit) if content else None
    except ValueError as error:
        if first and first.name == LOCK_NAME:
            raise _damaged(bundle, error) from error
        return None


def _damaged(bundle: Path, error: ValueError) -> InputError:
    return InputError("bad-bundle", f"{bundle} is damaged: {error}.", "Copy the bundle again, or make a new one.")


def supply_from(bundle: Path, context: BuildContext, lock: Lock) -> None:
    """Load a bundle's files by hash, never by their names. Its git history goes into mirrors private to this build."""
    context.sources.use_own_mirrors(context.folders.new("mirrors"))
    packs = context.folders.new("packs")
    try:
        with damage_as_value_error(), open_tar(bundle, "r:") as archive:
            for count, member in enumerate(archive, 1):
                context.progress.check()
                check_expansion(0, 0, count)
                if not member.isfile() or member.issparse() or (content := archive.extractfile(member)) is None:
                    continue
                if found := _PACK.fullmatch(member.name):
                    with (packs / f"{found[1]}.{found[2]}").open("wb") as file:
                        shutil.copyfileobj(content, file)
                elif found := _FILE.fullmatch(member.name):
                    if context.resources.downloader.store.add_stream(content).sha256 != found[1]:
                        raise ValueError(f"{member.name} does not have that hash")
                    context.sources.supplied.add(found[1])
    except ValueError as error:
        raise _damaged(bundle, error) from error
    context.sources.supplied_packs = {pack.stem: pack for pack in packs.glob("*.pack")}
    for repository in _repositories(lock):
        if (pack := packs / f"{repository.commit}.pack").exists():
            context.sources.mirror(repository.url).take_pack(pack)


def _not_redistributable(lock: Lock) -> set[str]:
    names = {package.name for layer in lock.toolchain for package in layer.packages} | {
        pin.name for pin in lock.all_pins
    }
    return {name for name in names if any(toolchain.forbids_redistribution(name) for toolchain in TOOLCHAINS)}


def _repositories(lock: Lock) -> list[GitSource | Submodule]:
    sources = (source for part in lock.parts for source in part.sources)
    return [each for source in sources if isinstance(source, GitSource) for each in source.repositories]


def _files(
    context: BuildContext, lock: Lock, allowed: AllowedAddresses | None, for_redistribution: bool
) -> Iterator[tuple[str, Path]]:
    left_out = _not_redistributable(lock) if for_redistribution else set()
    if left_out:
        context.progress.say(
            f"These packages may not be redistributed, so a rebuild downloads them: {', '.join(sorted(left_out))}"
        )
    for whole in (*lock.toolchain, locked_layer(LayerRole.BUBBLEWRAP)):
        layer = Layer.of(whole.name, whole.role, (each for each in whole.packages if each.name not in left_out))
        yield from (
            (package.sha256, path)
            for package, path in context.resources.layers.download(layer, context.progress).items()
        )
    for download in lock.recipe.downloads:
        yield download.sha256, fetch_download(context, download, allowed)
    yield from ((crate.sha256, path) for crate, path in context.crates.download(lock.crates).items())
    hashes = [source.snapshot if isinstance(source, GitSource) else source.sha256 for source in lock.sources]
    hashes += [file.sha256 for repository in _repositories(lock) for file in repository.lfs.values()]
    yield from ((pin.sha256, context.sources.wheel_file(pin)) for pin in lock.wheel_pins if pin.name not in left_out)
    yield from ((sha256, context.sources.stored_file(sha256)) for sha256 in filter(None, hashes))
