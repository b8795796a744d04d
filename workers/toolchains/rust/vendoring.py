"""Gives a build its locked crates, as `cargo vendor` would: in folders, with a configuration that points at them."""

import json
import os
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import tomlkit

from wheelyard.core.errors import InputError
from wheelyard.core.files import digest_of, is_inside, normalise_tree, remove_tree
from wheelyard.core.kept_folders import kept_folder
from wheelyard.images.layers import FILE_TIME
from wheelyard.recipes.plans import Plan
from wheelyard.workers.lock.model import Crate, Dependencies, GitCrates
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.sandbox.interface import Mount
from wheelyard.workers.sources import archives
from wheelyard.workers.sources.project_files import read_text
from wheelyard.workers.toolchains.rust.cargo_lock import CargoGitSource
from wheelyard.workers.toolchains.rust.downloading import with_downloads
from wheelyard.workers.toolchains.rust.manifests import MANIFEST, read_manifest, workspace_root
from wheelyard.workers.toolchains.rust.project_config import PUBLIC_SOURCE, replacement_source

# These paths reach a wheel's bytes, in panic messages.
_REGISTRY_CRATES = "/crates"
_GIT_CRATES = "/git-crates"
# Cargo reads .cargo/config.toml in every folder above the one where it runs. The project's own takes precedence.
_CONFIGURATION = "/.cargo"
_OUR_SOURCE = "wheelyard"
_CHECKSUMS = ".cargo-checksum.json"


def supply_crates(context: BuildContext, tree: Path, plan: Plan, dependencies: Dependencies) -> list[Mount]:
    for path, text in dependencies.resolved_files.items():
        _replace_file(tree, PurePosixPath(path), text)
    sources: dict[str, dict[str, Any]] = {_OUR_SOURCE: {"directory": _REGISTRY_CRATES}}
    mirror = replacement_source(tree, plan.package_dir)
    sources[mirror[0] if mirror else PUBLIC_SOURCE] = {"replace-with": _OUR_SOURCE}
    checkouts = context.folders.new("git-crates")
    for number, crates in enumerate(dependencies.git_crates):
        named = CargoGitSource.parse(crates.cargo_source)
        sources[f"git-{number}"] = {"git": named.url, **named.reference, "replace-with": f"{_OUR_SOURCE}-{number}"}
        sources[f"{_OUR_SOURCE}-{number}"] = {"directory": _lay_out_git_crates(context, crates, checkouts, number)}
    folder = context.folders.new("cargo")
    if plan.records_downloads:
        # With nothing pinned, even the project's own workspace has to reach the registry.
        configuration = with_downloads(folder, {"source": sources} if dependencies else {}, _REGISTRY_CRATES)
    else:
        (folder / "config.toml").write_text(tomlkit.dumps({"net": {"offline": True}, "source": sources}), "utf-8")
        configuration = Mount(folder, _CONFIGURATION)
    for each in (checkouts, folder):
        normalise_tree(each, FILE_TIME)
    return [
        Mount(_unpacked(context, dependencies.crates), _REGISTRY_CRATES),
        Mount(checkouts, _GIT_CRATES),
        configuration,
    ]


def _unpacked(context: BuildContext, crates: Sequence[Crate]) -> Path:
    """Return a cached folder with exactly these crates."""

    def make(staged: Path) -> None:
        context.progress.say(f"Fetching {len(crates)} crate{'s' * (len(crates) != 1)}")
        staged.mkdir()
        for crate, archive in context.crates.download(crates).items():
            name = f"{crate.name}-{crate.version}"
            if (staged / name).exists():  # the first one's links would lead the second one's files astray
                hint = "Write Cargo.lock again with `cargo update --workspace`."
                raise InputError("bad-cargo-lock", f"Two different crates are called {name}.", hint)
            archives.unpack(archive, f"The crate {name}", staged / name, context.progress, strip_top=True)
            _replace_file(staged / name, PurePosixPath(_CHECKSUMS), _checksums(crate.sha256))

    return kept_folder(crates_folder(context.settings.cache, crates), "the crates", make, FILE_TIME, context.progress)


def crates_folder(cache: Path, crates: Sequence[Crate]) -> Path:
    return cache / "crates" / digest_of([crate.model_dump() for crate in crates])[:32]


def _lay_out_git_crates(context: BuildContext, crates: GitCrates, checkouts: Path, number: int) -> str:
    """Return the path of a folder of links to the crates. They stay in their checkout, whose files they may use."""
    checkout, links = checkouts / f"checkout-{number}", checkouts / f"source-{number}"
    context.sources.lay_out(crates.source, checkout)
    links.mkdir()
    for position, folder in enumerate(map(PurePosixPath, crates.folders)):
        _replace_file(checkout, folder / _CHECKSUMS, _checksums(None))
        is_package = isinstance(read_manifest(checkout, folder).get("package"), dict)
        if is_package and (root := workspace_root(checkout, folder)) != folder:
            # Through a link, cargo would not find the workspace that the crate inherits its keys from.
            manifest: Any = tomlkit.parse(read_text(checkout, str(folder / MANIFEST)) or "")
            manifest["package"]["workspace"] = str(_GIT_CRATES / (checkout.name / root))
            _replace_file(checkout, folder / MANIFEST, manifest.as_string())
        (links / f"{position}-{folder.name}").symlink_to(".." / (checkout.name / folder))
    return f"{_GIT_CRATES}/{links.name}"


def _checksums(sha256: str | None) -> str:
    return json.dumps({"files": {}, "package": sha256})


def _replace_file(tree: Path, path: PurePosixPath, text: str) -> None:
    """Write a file into a stranger's tree, never through a link, and leave the tree's times as they were."""
    file = tree / path
    if not (is_inside(tree, file.parent) and os.path.isdir(file.parent)):  # noqa: PTH112
        raise InputError("bad-lock", f"{path} cannot be written: its folder is not in the source.", "Build again.")
    time = tree.stat().st_mtime
    remove_tree(file)
    file.write_text(text, "utf-8")
    file.chmod(0o644)
    for changed in (file, file.parent):
        os.utime(changed, (time, time))
