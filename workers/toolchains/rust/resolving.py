"""Has cargo write a missing Cargo.lock, in a sandbox with no network. The worker looks up the crates for it."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pydantic import TypeAdapter

from wheelyard.core.addresses import parse_ref
from wheelyard.core.errors import BuildFailedError, InputError, as_wheelyard_error
from wheelyard.core.files import atomic_file, digest_of
from wheelyard.core.seals import read_sealed, write_sealed
from wheelyard.images.layers import LayerRole
from wheelyard.workers.inside.resolve_crates import LOOKING_UP
from wheelyard.workers.lock.model import GitSource
from wheelyard.workers.runtime.paths import PROJECT, SCRIPT_FOLDER
from wheelyard.workers.sandbox.interface import Mount
from wheelyard.workers.sources.project_files import read_text
from wheelyard.workers.toolchains.interface import SourceToPin
from wheelyard.workers.toolchains.rust.manifests import (
    MANIFEST,
    Workspace,
    git_dependencies_under,
    manifest_folders,
    read_manifest,
)

_PAGES = "/crate-index"
_REQUEST = re.compile(rf"(?m)^{LOOKING_UP} ([a-z0-9_][a-z0-9_-]{{0,99}})$")
_TEXT = TypeAdapter(str)
_PARALLEL_LOOKUPS = 8
_MOST_REPOSITORIES = 50


def pin_repository(source: SourceToPin, url: str, ref: str | None) -> GitSource:
    pinned = source.context.sources.pin_git(url, ref and parse_ref(ref), source.allowed, trusted=False).source
    assert isinstance(pinned, GitSource)
    return pinned


def resolve_cargo_lock(source: SourceToPin, workspace: Workspace) -> str:
    """The result is reused for WHEELYARD_RESOLUTION_HOURS, so a repeated request gets the same lock."""
    context, tree = source.context, source.tree
    checkouts = _check_out_git_dependencies(source, workspace)
    key = digest_of(
        [
            [(str(folder), repr(read_manifest(tree, folder))) for folder in manifest_folders(tree)],
            [workspace.lock_path, read_text(tree, workspace.lock_path)],
            [repository.commit for repository, _ in checkouts.values()],
            [source.image.layer(LayerRole.RUST).digest, context.crates.configured_url],
        ]
    )
    kept = context.settings.data / "backend-answers" / f"cargo-{key}.json"
    if (text := read_sealed(kept, _TEXT, since=source.resolved_since)) is None:
        _run_cargo(source, workspace, checkouts)
        if (text := read_text(tree, workspace.lock_path)) is None:
            message = f"cargo takes another folder than {workspace.root} for the root of its workspace."
            raise BuildFailedError("unsatisfiable-crates", message, "Commit the workspace's Cargo.lock.")
        write_sealed(kept, _TEXT, text)
    return text


def _check_out_git_dependencies(source: SourceToPin, workspace: Workspace) -> dict[str, tuple[GitSource, Path]]:
    """Return a checkout for each repository that the manifests name, and for those that its own manifests name."""
    checkouts: dict[str, tuple[GitSource, Path]] = {}
    pending = list(git_dependencies_under(source.tree / workspace.root))
    while pending and len(checkouts) < _MOST_REPOSITORIES:
        url, ref = pending.pop(0)
        if url not in checkouts:
            try:
                repository = pin_repository(source, url, ref)
            except InputError as error:
                # Only cargo knows whether the build needs it, or just an example does.
                source.context.progress.say(f"A git dependency is left out. {error.message} {error.hint}")
                continue
            source.context.sources.lay_out(repository, folder := source.context.folders.new("crates"))
            checkouts[url] = (repository, folder)
            pending += git_dependencies_under(folder)
    return checkouts


def _run_cargo(source: SourceToPin, workspace: Workspace, checkouts: dict[str, tuple[GitSource, Path]]) -> None:
    context, image, pages = source.context, source.image, source.context.folders.new("crate-index")
    mounts, repositories = [Mount(source.tree, PROJECT, writable=True), Mount(pages, _PAGES)], dict[str, str]()
    for number, (url, (repository, folder)) in enumerate(checkouts.items()):
        mounts.append(Mount(folder, place := f"/repository-{number}"))
        repositories |= {url: place} | {each.url: f"{place}/{each.path}" for each in repository.submodules}
    arguments = {"manifest": f"{PROJECT}/{workspace.root / MANIFEST}", "pages": _PAGES, "repositories": repositories}
    python = image.layer(LayerRole.HELPERS).prefix / "bin/python"

    def look_up(name: str) -> None:
        try:
            with atomic_file(pages / name) as file:
                file.write(context.crates.page(name))
        except Exception as error:
            context.runner.stop_job(as_wheelyard_error(error))

    with ThreadPoolExecutor(_PARALLEL_LOOKUPS) as pool:

        def watch(text: str) -> None:
            for name in _REQUEST.findall(text):
                pool.submit(look_up, name)

        context.runner.run(
            image,
            [str(python), "-I", f"{SCRIPT_FOLDER}/resolve_crates.py", json.dumps(arguments)],
            mounts=mounts,
            env={"PATH": f"{image.layer(LayerRole.RUST).prefix}/bin:{image.path}"},
            watch=watch,
            failure=lambda status: BuildFailedError(
                "unsatisfiable-crates",
                f"cargo could not resolve the dependencies of {workspace.root / MANIFEST} (exit code {status}).",
                "Its message is in the log above. Correct that file, or commit a Cargo.lock.",
            ),
        )
