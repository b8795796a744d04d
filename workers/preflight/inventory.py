"""Looks up what a build will find in its source, image and requirements. When unsure, it answers "present"."""

import os
import re
import sys
import zipfile
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from pathlib import Path, PurePosixPath

from wheelyard.core.archives import CheckedZip
from wheelyard.core.files import is_inside, walk_folders
from wheelyard.images.layers import LayerRole
from wheelyard.images.store import StoredLayer
from wheelyard.recipes.plans import Plan
from wheelyard.workers.builder.setup import BuilderSetup
from wheelyard.workers.tables.providers import Provider

_LARGEST_FILE = 1 << 20
# Modules that older Pythons had built in, so that no file shows them.
_ONCE_BUILT_IN = {"__builtin__", "exceptions", "imp", "thread", "signal", "zipimport"}


class Inventory:
    """`wheels` is None if the requirements are not known, and `layers` if the image's files are not."""

    def __init__(
        self,
        tree: Path,
        plan: Plan,
        setup: BuilderSetup,
        layers: Callable[[], list[StoredLayer]] | None,
        wheels: Callable[[], Mapping[str, Path]] | None,
    ) -> None:
        self.tree = tree
        self.plan = plan
        self.setup = setup
        self._read_layers = layers
        self._read_wheels = wheels

    def text(self, path: str | PurePosixPath) -> str:
        """Return a file of the source, or "" if it cannot be read: the build will then say why."""
        file = self.tree / path
        try:
            readable = is_inside(self.tree, file) and file.is_file() and file.stat().st_size < _LARGEST_FILE
            return file.read_text("utf-8-sig", errors="replace") if readable else ""
        except (OSError, ValueError):
            return ""

    def exists(self, path: str | PurePosixPath) -> bool:
        return os.path.lexists(self.tree / path)

    def is_empty(self, path: str | PurePosixPath) -> bool:
        folder = self.tree / path
        if not self.exists(path):
            return True
        return is_inside(self.tree, folder) and folder.is_dir() and not any(folder.iterdir())

    def brings(self, *names: str) -> bool:
        """Whether the source or a requirement has a file or a folder of such a name, anywhere."""
        return self._read_wheels is None or not self._brought.isdisjoint(name.lower() for name in names)

    def has_tool(self, name: str) -> bool:
        if self._read_layers is None:
            return True
        places = [self._layers[-1].folder / "usr/bin", self._python / "bin"]
        names = (name, f"{self.setup.target.spec.triplet}-{name}")
        return any(os.path.lexists(place / each) for place in places for each in names) or self._is_brought_tool(name)

    def has_header(self, header: str) -> bool:
        header = header if header.endswith(".h") or "." in header else header.rstrip("/") + "*"
        folders = self.setup.platform.header_folders
        name = PurePosixPath(header).name.rstrip("*")
        return self._in_image(f"{folder}/{header}" for folder in folders) or self.brings(name, f"{name}.in")

    def has_library(self, name: str) -> bool:
        files, folders = self.setup.platform.library_files(name), self.setup.platform.library_folders
        return self._in_image(f"{folder}/{file}" for folder in folders for file in files) or self.brings(*files)

    def has_package(self, name: str, provider: Provider) -> bool:
        if self.brings(name, f"Find{name}.cmake", f"{name}Config.cmake", f"{name}-config.cmake", f"{name}.pc"):
            return True
        if provider.package == "openblas":
            return self._in_image(f"lib/lib*{kind}*" for kind in ("blas", "lapack", "mkl", "blis"))
        found = (*map(self.has_header, provider.headers), *map(self.has_tool, provider.tools))
        return any(found) or (not provider.headers and any(map(self.has_library, provider.libraries)))

    def has_module(self, name: str) -> bool:
        if self._read_wheels is None or name.lower() in self._modules or self._in_source(name):
            return True
        if name == "__main__" or (name == "distutils" and "setuptools" in self._modules):
            return True
        if self._read_layers is None:
            return name in sys.stdlib_module_names or name in _ONCE_BUILT_IN
        places = (name, f"{name}.py", f"lib-dynload/{name}.*", f"lib-dynload/{name}module.*", f"plat-*/{name}.py")
        if any(any(self._python.glob(f"lib/python*/{place}")) for place in places):
            return True
        was_built_in = name in _ONCE_BUILT_IN and self.setup.target.python_version < (3, 12)
        return name in sys.builtin_module_names or was_built_in

    def _in_image(self, globs: Iterable[str]) -> bool:
        if self._read_layers is None:
            return True
        return any(any(layer.folder.glob(glob)) for glob in globs for layer in self._layers[:-1])

    def _in_source(self, module: str) -> bool:
        return not self._source_names.isdisjoint((module.lower(), f"{module.lower()}.py"))

    def _is_brought_tool(self, name: str) -> bool:
        return self._read_wheels is None or name in self._scripts or name.lower() in self._source_files

    @cached_property
    def _layers(self) -> list[StoredLayer]:
        return self._read_layers() if self._read_layers else []

    @property
    def _python(self) -> Path:
        return self._layers[[layer.role for layer in self.setup.image.layers].index(LayerRole.PYTHON)].folder

    @cached_property
    def _source_entries(self) -> list[tuple[str, list[str], list[str]]]:
        return list(walk_folders(self.tree))

    @cached_property
    def _source_files(self) -> set[str]:
        return {name.lower() for _, _, files in self._source_entries for name in files}

    @cached_property
    def _source_names(self) -> set[str]:
        return self._source_files | {name.lower() for _, folders, _ in self._source_entries for name in folders}

    @cached_property
    def _members(self) -> dict[Path, list[str]]:
        members = {}
        for path in self._read_wheels().values() if self._read_wheels else ():
            with zipfile.ZipFile(path) as archive:
                members[path] = archive.namelist()
        return members

    @cached_property
    def _brought(self) -> set[str]:
        paths = [name.lower().split("/") for names in self._members.values() for name in names]
        parts = {part for path in paths for part in (path if "include" in path else (path[0], path[-1]))}
        return parts | self._source_names

    @cached_property
    def _modules(self) -> set[str]:
        """The requirements' top-level modules, and those that setuptools vendors, since it puts them on the path."""
        top = re.compile(r"(?:[^/]+\.data/(?:pure|plat)lib/|setuptools/_vendor/)?(\w+)")
        names = [name for members in self._members.values() for name in members]
        if any(name.endswith(".pth") and name != "distutils-precedence.pth" for name in names):
            return {part.lower().partition(".")[0] for name in names for part in name.split("/")}
        found = {match[1].lower() for name in names if (match := top.match(name))}
        return found | {name.partition("/")[0].lower() for name in names}

    @cached_property
    def _scripts(self) -> set[str]:
        scripts = set()
        for path, names in self._members.items():
            scripts |= {name.rpartition("/")[2] for name in names if re.search(r"/(?:scripts|bin)/[^/]+$", name)}
            for name in (name for name in names if name.endswith(".dist-info/entry_points.txt")):
                with CheckedZip(path) as archive, archive.open(name) as file:
                    text = file.read(_LARGEST_FILE).decode(errors="replace")
                scripts |= set(re.findall(r"(?m)^([\w.+-]+) *=", text))
        return scripts
