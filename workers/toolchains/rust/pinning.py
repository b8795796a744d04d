"""Pins a source's crates to hashes and commits."""

from collections.abc import Iterable
from pathlib import Path

from wheelyard.core.errors import BuildFailedError, InputError
from wheelyard.workers.lock.model import Crate, Dependencies, GitCrates
from wheelyard.workers.sources.project_files import read_text, value_at
from wheelyard.workers.toolchains.interface import SourceToPin
from wheelyard.workers.toolchains.rust.cargo_lock import CargoGitSource, CargoLock, parse_cargo_lock
from wheelyard.workers.toolchains.rust.manifests import (
    Workspace,
    find_workspaces,
    git_dependencies_under,
    manifest_folders,
    read_manifest,
)
from wheelyard.workers.toolchains.rust.project_config import has_vendored_crates
from wheelyard.workers.toolchains.rust.resolving import pin_repository, resolve_cargo_lock


def pin_crates(source: SourceToPin) -> Dependencies:
    plan = source.plan
    # With the network, cargo downloads by itself, and may install tools that no Cargo.lock of the source names.
    if plan.network or "replace-with" in (plan.before_build or ""):
        return Dependencies()
    workspaces = [
        workspace
        for workspace in find_workspaces(source.tree, plan.package_dir)
        if not any(has_vendored_crates(source.tree, str(folder)) for folder in (plan.package_dir, *workspace.members))
    ]
    crates: set[Crate] = set()
    git_crates: dict[str, GitCrates] = {}
    resolved_files = {}
    for workspace in workspaces:
        try:
            if (lock := _usable_lock(source, workspace)) is None:
                resolved_files[workspace.lock_path] = text = resolve_cargo_lock(source, workspace)
                lock = parse_cargo_lock(text, workspace.lock_path, cargo_downloads=plan.records_downloads)
            crates.update(lock.crates)
            for name, packages in lock.from_git.items():
                if pinned := _pin_git_crates(source, name, packages, git_crates.get(name)):
                    git_crates[name] = pinned
        except (InputError, BuildFailedError) as error:
            if len(workspaces) == 1 and not plan.records_downloads:
                raise
            why = "cargo may download" if plan.records_downloads else f"the build may not use {workspace.root}"
            source.context.progress.say(f"{error.message} Going on, as {why}")
    return Dependencies(
        crates=tuple(sorted(crates, key=lambda crate: (crate.name, crate.version, crate.sha256))),
        git_crates=tuple(git_crates[name] for name in sorted(git_crates)),
        resolved_files=resolved_files,
    )


def _usable_lock(source: SourceToPin, workspace: Workspace) -> CargoLock | None:
    say, path = source.context.progress.say, workspace.lock_path
    if (text := read_text(source.tree, path)) is None:
        say(f"The source has no {path}, so Wheelyard resolves one and records it in the lock")
        return None
    lock = parse_cargo_lock(text, path, cargo_downloads=source.plan.records_downloads)
    if lacking := sorted(" ".join(each) for each in workspace.requirements(lock.local_names) if not lock.has(*each)):
        say(f"{path} lacks {lacking[0].strip()[:100]}, so Wheelyard completes it and records it in the lock")
        return None
    return lock


def _pin_git_crates(
    source: SourceToPin, cargo_source: str, packages: Iterable[tuple[str, str]], earlier: GitCrates | None
) -> GitCrates | None:
    named = CargoGitSource.parse(cargo_source)
    try:
        # Tags can change, and cargo would not fetch them.
        repository = pin_repository(source, named.url, named.commit).model_copy(update={"tags": {}})
    except InputError as error:
        if source.plan.records_downloads:
            source.context.progress.say(f"A git crate is left for cargo to fetch. {error.message}")
            return None
        # An sdist may have the Cargo.lock of a larger workspace.
        if any(_same_repository(url, named.url) for url, _ in git_dependencies_under(source.tree)):
            raise
        source.context.progress.say(
            f"A git crate that no Cargo.toml here names is left out. {error.message} {error.hint}"
        )
        return None
    with source.context.tree_of(repository) as tree:
        folders = {_folder_of(tree, name, version, named) for name, version in packages}
    folders.update(earlier.folders if earlier else ())
    return GitCrates(cargo_source=cargo_source, source=repository, folders=tuple(sorted(folders)))


def _same_repository(one: str, other: str) -> bool:
    return len({url.lower().rstrip("/").removesuffix(".git") for url in (one, other)}) == 1


def _folder_of(tree: Path, name: str, version: str, named: CargoGitSource) -> str:
    for folder in manifest_folders(tree):
        package = read_manifest(tree, folder).get("package")
        stated = value_at(package, "version")  # a table, if it is the workspace's
        if value_at(package, "name") == name and (stated == version or not isinstance(stated, str)):
            return str(folder)
    raise InputError(
        "bad-cargo-lock",
        f"Cargo.lock takes {name[:100]} {version[:100]} from the commit {named.commit[:12]}, which has no such crate.",
        "Write Cargo.lock again with `cargo update --workspace`.",
    )
