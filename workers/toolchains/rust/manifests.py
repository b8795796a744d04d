"""Reads a source's Cargo.toml files: which ones the build uses, their workspaces, and what they ask for."""

import os
import posixpath
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from wheelyard.core.errors import InputError
from wheelyard.core.files import walk_folders
from wheelyard.workers.sources.project_files import read_text, read_toml, value_at

MANIFEST = "Cargo.toml"

_MOST_WORKSPACES = 20
_NOT_BUILT = re.compile(r"\..*|tests?|test[ _-]?(cases|data|suite)|examples?|bench(es|marks?)?|fuzz|docs?|target")
_QUOTED_MANIFEST = re.compile(r"""["']([\w./-]{0,200}Cargo\.toml)["']""")
_DEPENDENCY_TABLES = ("dependencies", "build-dependencies", "dev-dependencies")


@dataclass(frozen=True)
class Workspace:
    """One Cargo.lock, and the manifests under it that the build starts from. Folders are relative to `tree`."""

    tree: Path
    root: PurePosixPath
    members: tuple[PurePosixPath, ...]

    @property
    def lock_path(self) -> str:
        return str(self.root / "Cargo.lock")

    @property
    def rust_versions(self) -> list[str]:
        """The `rust-version` of each member that states one."""
        shared = value_at(read_manifest(self.tree, self.root), "workspace", "package", "rust-version")
        stated = (value_at(read_manifest(self.tree, member), "package", "rust-version") for member in self.members)
        return [version for each in stated if isinstance(version := shared if isinstance(each, dict) else each, str)]

    def requirements(self, package_names: Collection[str]) -> Iterator[tuple[str, str]]:
        """Yield the name and the version requirement of each dependency of `members`, and of these other members."""
        shared = value_at(read_manifest(self.tree, self.root), "workspace", "dependencies")
        for folder in {*self.members, *self._members_called(package_names)}:
            for name, own in dependencies_in(read_manifest(self.tree, folder)):
                spec = value_at(shared, name) if value_at(own, "workspace") else own
                version = spec if isinstance(spec, str) else value_at(spec, "version")
                yield str(value_at(spec, "package") or name), str(version or "")

    def _members_called(self, names: Collection[str]) -> Iterator[PurePosixPath]:
        for folder in (self.root / inner for inner in manifest_folders(self.tree / self.root)):
            name = value_at(read_manifest(self.tree, folder), "package", "name")
            if str(name) in names and workspace_root(self.tree, folder) == self.root:
                yield folder


def find_workspaces(tree: Path, package_dir: str) -> list[Workspace]:
    """Use the manifests that the build's own files name, or else the outermost ones."""
    folders = _named_by_the_build(tree, package_dir) or _outermost(tree, package_dir) or _outermost(tree, ".")
    members: dict[PurePosixPath, list[PurePosixPath]] = {}
    for folder in dict.fromkeys(folders):
        members.setdefault(workspace_root(tree, folder), []).append(folder)
    return [Workspace(tree, root, tuple(found)) for root, found in members.items()][:_MOST_WORKSPACES]


def read_manifest(tree: Path, folder: PurePosixPath) -> dict[str, Any]:
    """Return an empty table for a file that cannot be read: cargo will say what is wrong with it."""
    with suppress(InputError):
        return read_toml(tree, str(folder / MANIFEST))
    return {}


def workspace_root(tree: Path, folder: PurePosixPath) -> PurePosixPath:
    if isinstance(stated := value_at(read_manifest(tree, folder), "package", "workspace"), str):
        return _inside(folder, stated) or folder
    for candidate in (folder, *folder.parents):
        if "workspace" in (manifest := read_manifest(tree, candidate)):
            excluded, listed = (_lists(manifest, key, folder.relative_to(candidate)) for key in ("exclude", "members"))
            if listed or not excluded:
                return candidate
    return folder


def manifest_folders(tree: Path) -> list[PurePosixPath]:
    """List every folder of `tree` that has a Cargo.toml, the outermost first."""
    found = (
        PurePosixPath(os.path.relpath(folder, tree)) for folder, _, files in walk_folders(tree) if MANIFEST in files
    )
    return sorted(found, key=lambda folder: (len(folder.parts), folder))


def dependencies_in(manifest: dict[str, Any]) -> Iterator[tuple[str, object]]:
    for owner in (manifest, *_table(manifest.get("target")).values()):
        for kind in _DEPENDENCY_TABLES:
            yield from _table(value_at(owner, kind)).items()


def git_dependencies_under(tree: Path) -> Iterator[tuple[str, str | None]]:
    """Yield the URL of each git dependency of any manifest, and its branch, tag or revision if it names one."""
    for folder in manifest_folders(tree):
        yield from _git_dependencies_in(read_manifest(tree, folder))


def _git_dependencies_in(manifest: dict[str, Any]) -> Iterator[tuple[str, str | None]]:
    others = [value_at(manifest, "workspace", "dependencies"), *_table(manifest.get("patch")).values()]
    specs = [spec for _, spec in dependencies_in(manifest)]
    specs += [spec for each in others for spec in _table(each).values()]
    for spec in specs:
        if isinstance(url := value_at(spec, "git"), str):
            refs = (value_at(spec, key) for key in ("rev", "tag", "branch"))
            yield url, next((ref for ref in refs if isinstance(ref, str)), None)


def _named_by_the_build(tree: Path, package_dir: str) -> list[PurePosixPath]:
    tools = read_toml(tree, f"{package_dir}/pyproject.toml").get("tool")
    paths = [str(value_at(tools, "maturin", "manifest-path") or "")]
    for kind in ("ext-modules", "bins"):
        if isinstance(extensions := value_at(tools, "setuptools-rust", kind), list):
            paths += [str(value_at(each, "path") or MANIFEST) for each in extensions]
    with suppress(InputError):
        paths += _QUOTED_MANIFEST.findall(read_text(tree, f"{package_dir}/setup.py") or "")
    inside = (_inside(PurePosixPath(package_dir), path) for path in paths if path.endswith(MANIFEST))
    return [path.parent for path in inside if path and os.path.isfile(tree / path)]  # noqa: PTH113


def _outermost(tree: Path, top: str) -> list[PurePosixPath]:
    found = []
    for folder, subfolders, files in walk_folders(tree / top):
        subfolders[:] = sorted(name for name in subfolders if MANIFEST not in files and not _NOT_BUILT.fullmatch(name))
        # A checksum file marks a crate that the project has vendored.
        if MANIFEST in files and ".cargo-checksum.json" not in files:
            found.append(PurePosixPath(os.path.relpath(folder, tree)))
    return found


def _lists(manifest: dict[str, Any], key: str, folder: PurePosixPath) -> bool:
    paths = value_at(manifest, "workspace", key)
    return isinstance(paths, list) and any(folder.is_relative_to(str(path)) for path in paths)


def _inside(folder: PurePosixPath, path: str) -> PurePosixPath | None:
    joined = PurePosixPath(posixpath.normpath(folder / path))
    return None if joined.is_absolute() or ".." in joined.parts or "\0" in path else joined


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
