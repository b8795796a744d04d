"""Adds the recipe's downloads and patches to a fresh copy of the source."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from wheelyard.core.addresses import AllowedAddresses, hide_credentials, local_path_of
from wheelyard.core.downloads import hash_mismatch
from wheelyard.core.errors import BuildFailedError, CancelledError, InputError, WheelyardError
from wheelyard.core.files import is_inside, normalise_tree, remove_tree
from wheelyard.images.layers import BASH, Image, LayerRole
from wheelyard.recipes.model import Download
from wheelyard.recipes.plans import Plan
from wheelyard.recipes.requirements import Requirements
from wheelyard.workers.downloads.interface import Downloads
from wheelyard.workers.downloads.replay import Replay
from wheelyard.workers.lock.model import Dependencies, Source
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.runtime.paths import PROJECT
from wheelyard.workers.runtime.variation import create_backwards
from wheelyard.workers.sandbox.interface import Mount
from wheelyard.workers.sources import archives
from wheelyard.workers.sources.laying_out import file_time

_PATCH = """
for file in "${@:2}"; do
    echo "Applying $file"
    "$1" --strip=1 --force --no-backup-if-mismatch --input="$file" || exit
done
"""


@dataclass(frozen=True)
class PlannedSource:
    """A source, and how to build it. `allowed` limits the recipe's downloads; it is None for an admin's recipe."""

    source: Source
    plan: Plan
    allowed: AllowedAddresses | None = None
    # Empty until the lock step has pinned them.
    dependencies: Dependencies = field(default_factory=Dependencies)
    # The plan's `requires` and `test.requires` with their files and options. Empty until preflight has read them.
    requirements: Requirements = field(default_factory=Requirements)
    test_requirements: Requirements = field(default_factory=Requirements)
    # Answers what the build asks to download.
    downloads: Downloads = field(default_factory=Replay)
    # The sdist that was made of the source. If it is set, its files take the place of the source's.
    sdist: Path | None = None


@contextmanager
def prepared_tree(context: BuildContext, image: Image, planned: PlannedSource) -> Iterator[Path]:
    with context.tree_of(None if planned.sdist else planned.source) as tree:
        prepare_tree(context, image, planned, tree)
        if context.variation:
            create_backwards(tree)
        yield tree


def prepare_tree(context: BuildContext, image: Image, planned: PlannedSource, tree: Path) -> None:
    """With an sdist, `tree` is empty. The sdist was made after the downloads and patches, so it needs neither."""
    if planned.sdist:
        archives.unpack(planned.sdist, "The sdist", tree / planned.plan.package_dir, context.progress, strip_top=True)
        normalise_tree(tree, file_time(planned.source))
        return
    for download in planned.plan.downloads:
        target = tree / download.path
        blocked = any(parent.is_file() for parent in target.parents)
        if blocked or not is_inside(tree, target.parent):
            raise InputError(
                "bad-download-path",
                f"{download.path} cannot be written: a file, or a link that leaves the source, is in the way.",
                "Give the download another path.",
            )
        file = fetch_download(context, download, planned.allowed)
        remove_tree(target)
        target.parent.mkdir(parents=True, exist_ok=True)
        if download.unpack:
            archives.unpack(file, download.url[0], target, context.progress, strip_top=True)
        else:
            shutil.copyfile(file, target)
    if planned.plan.patches:
        _patch(context, image, planned.plan, tree)
    if planned.plan.downloads or planned.plan.patches:
        normalise_tree(tree, file_time(planned.source))


def fetch_download(context: BuildContext, download: Download, allowed: AllowedAddresses | None) -> Path:
    """Return the file, from the first of its URLs that has the right bytes."""
    if download.sha256 in context.sources.supplied:
        return context.sources.stored_file(download.sha256)
    errors: list[WheelyardError] = []
    for url in download.url:
        check = None if allowed and url in allowed.granted else allowed
        try:
            if local_path_of(url) is None:
                context.progress.say(f"{download.path}: {hide_credentials(url)}")
                context.resources.downloader.fetch(url, download.sha256, context.progress, allowed=check)
            elif (found := context.sources.keep_file(url, check)) != download.sha256:
                raise hash_mismatch(url, found, download.sha256)
            return context.sources.stored_file(download.sha256)
        except CancelledError:
            raise
        except WheelyardError as error:
            context.progress.check()
            errors.append(error)
            if url != download.url[-1]:
                context.progress.say(f"{error.message} Trying the next mirror")
    raise next((error for error in errors if error.code == "hash-mismatch"), errors[0])


def _patch(context: BuildContext, image: Image, plan: Plan, tree: Path) -> None:
    """Apply the patches in a sandbox, since a patch chooses the paths that it writes to."""
    folder, files = context.folders.new("patches"), []
    for number, patch in enumerate(plan.patches, start=1):
        if "\n" in patch:
            (folder / f"{number}.patch").write_text(patch.removesuffix("\n") + "\n", "utf-8")
            (folder / f"{number}.patch").chmod(0o644)
        files.append(f"/patches/{number}.patch" if "\n" in patch else f"{PROJECT}/{patch}")
    context.runner.run(
        image,
        [BASH, "-c", _PATCH, "patch", str(image.layer(LayerRole.TOOLS).prefix / "bin/patch"), *files],
        mounts=[Mount(tree, PROJECT, writable=True), Mount(folder, "/patches")],
        workdir=PROJECT,
        failure=lambda _: BuildFailedError(
            "patch-failed",
            "A patch of the recipe does not apply to this source; the log above names it.",
            "Make it again with `git diff`, or move it to an override for the branches that it fits.",
        ),
    )
