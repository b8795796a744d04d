"""Pins a requirement's file or URL to hashes, and gets its wheel: by a download, or by building its source."""

import shutil
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from pydantic import TypeAdapter

from wheelyard.core.addresses import AllowedAddresses, IndexRelease, hide_credentials
from wheelyard.core.errors import BuildFailedError
from wheelyard.core.files import digest_of
from wheelyard.core.kept_folders import kept_folder
from wheelyard.core.records import Diagnosis
from wheelyard.core.seals import read_sealed, write_sealed
from wheelyard.images.layers import FILE_TIME
from wheelyard.recipes.changes import render_change
from wheelyard.recipes.requirements import Requirements, Search
from wheelyard.wheels.artifacts import WheelMetadata, read_wheel
from wheelyard.workers.builder.building import Builder
from wheelyard.workers.builder.environment import Environment
from wheelyard.workers.builder.preparing import PlannedSource
from wheelyard.workers.lock.model import (
    Pin,
    Source,
    SourcePin,
    WheelPin,
    pin_identity,
    source_identity,
)
from wheelyard.workers.requirements.guessing import Guess
from wheelyard.workers.requirements.urls import RequirementUrl, plan_for, require_name
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.sources.index import IndexFile
from wheelyard.workers.sources.project_files import BuildSystem, read_build_system
from wheelyard.workers.toolchains.registry import TOOLCHAINS

_NAME = TypeAdapter(str)


class _WouldBuildError(Exception):
    pass


class Supplier(Protocol):
    """A requirement that is built from source has requirements of its own."""

    def with_dependencies(self, planned: PlannedSource) -> PlannedSource: ...
    def for_building(self, planned: PlannedSource, system: BuildSystem) -> tuple[tuple[Pin, ...], Guess | None]: ...
    def environment(self, pins: Sequence[Pin]) -> Environment: ...


class Pinner:
    def __init__(
        self, context: BuildContext, builder: Builder, allowed: AllowedAddresses, supplier: Supplier, oldest: float
    ) -> None:
        """What was learned from an index before the time `oldest` is asked for again."""
        self._context = context
        self._builder = builder
        self._allowed = allowed
        self._supplier = supplier
        self._cache = context.settings.cache
        self._interpreter = builder.setup.interpreter
        self._started, self._oldest = time.time(), oldest
        # The sources that this build has fetched. Their locked URLs lack the credentials to fetch them again.
        self._fetched: list[Source] = []
        # The wheels that a requirement's URL names. An index's package of the same name may be a stranger's.
        self.named_by_url: list[WheelPin] = []
        self._from_framework_indexes: list[WheelPin] = []
        self._being_built: list[str] = []
        self._may_build = True

    def unless_it_builds(self, resolve: Callable[[], tuple[Pin, ...]]) -> tuple[Pin, ...] | None:
        """Return None as soon as a requirement would have to be built."""
        self._may_build = False
        try:
            return resolve()
        except _WouldBuildError:
            return None
        finally:
            self._may_build = True

    def may_change(self, pin: Pin) -> bool:
        """Whether it comes from a URL of the project's choice."""
        return pin not in self._from_framework_indexes and _comes_from_url(pin)

    def pin_file(self, name: str, file: IndexFile, search: Search) -> Pin:
        if file.pin:
            return file.pin
        sources = self._context.sources
        # A file of another index than the worker's is locked by its URL, since no mirror has it.
        if file.tags:
            url = hide_credentials(file.url) if file.allowed or file.is_on_framework_index else None
            pin = WheelPin(
                name=name, version=str(file.version), filename=file.filename, sha256=self._download(file), url=url
            )
            self._from_framework_indexes += [pin] * file.is_on_framework_index
            return pin
        if file.allowed:
            url = f"{file.url}#sha256={file.sha256}" if file.sha256 else file.url
            return self._pin_source(name, sources.pin_sdist(url, self._allowed), ".", search)
        return self._pin_source(name, sources.pin_release(IndexRelease(name, str(file.version))), ".", search)

    def _download(self, file: IndexFile) -> str:
        """If the index gives no hash, the last download's counts for as long as a resolution from that index would."""
        index = self._context.index
        if file.sha256:
            return index.download(file)
        record = self._cache / "resolutions" / f"hash-{digest_of([file.url])[:32]}.json"
        known = read_sealed(record, _NAME, since=self._started if file.allowed else self._oldest)
        if known and known in self._context.resources.downloader.store:
            return index.download(replace(file, sha256=known))
        write_sealed(record, _NAME, sha256 := index.download(file))
        return sha256

    def pin_url(self, name: str, url: str, search: Search) -> Pin:
        sources, named = self._context.sources, RequirementUrl(url)
        if not named.is_wheel:
            return self._pin_source(name, named.pin_source(sources, self._allowed), named.package_dir, search)
        self.named_by_url.append(pin := named.pin_wheel(name, sources, self._allowed, self._interpreter))
        return pin

    def metadata(self, pin: Pin) -> WheelMetadata:
        filename, path = self.wheel_of(pin)
        return read_wheel(path, filename)

    def _pin_source(self, name: str, source: Source, package_dir: str, search: Search) -> SourcePin:
        if not self._may_build:
            raise _WouldBuildError
        if name in self._being_built:
            raise BuildFailedError(
                "unsatisfiable-requirements",
                f"{name} has no wheel, and needs itself to be built: {' needs '.join([*self._being_built, name])}.",
                "Pin it to a version that has a wheel, with `requires` in a recipe.",
            )
        self._being_built.append(name)
        self._fetched.append(source)
        try:
            plan = plan_for(package_dir)
            with self._context.tree_of(source) as tree:
                system = read_build_system(tree, plan)
            self._require_toolchains(name, system)
            # Its own build requirements come from the same indexes, and are not built if they have wheels.
            listed = Requirements(search=replace(search, dependencies=True, formats=()))
            planned = self._supplier.with_dependencies(PlannedSource(source, plan, requirements=listed))
            built_with, _ = self._supplier.for_building(planned, system)
        finally:
            self._being_built.pop()
        pin = SourcePin(
            name=name,
            version="",
            source=source,
            package_dir=plan.package_dir,
            built_with=built_with,
            dependencies=planned.dependencies,
        )
        require_name(name, (wheel := self.metadata(pin)).name, source.url)
        return pin.model_copy(update={"version": wheel.version})

    def _require_toolchains(self, name: str, system: BuildSystem) -> None:
        """A requirement is built in the project's image, so that image must have its compiler."""
        setup = self._builder.setup
        absent = () if setup.image.base else (each for each in TOOLCHAINS if each not in setup.toolchains)
        for needed in (needed for toolchain in absent for needed in toolchain.needed_by(system)):
            message = f"The requirement {name} has no wheel for this Python, and building it needs {needed.name}."
            error = BuildFailedError("missing-tool", message, f"Add {needed.name} to `packages` in a recipe.")
            change = render_change({"packages": [needed.name]})
            error.diagnosis = Diagnosis(
                cause=error.code, subject=needed.name, line=None, fix=error.hint, error=message, recipe=change
            )
            raise error

    def wheel_of(self, pin: Pin) -> tuple[str, Path]:
        if isinstance(pin, SourcePin):
            wheel = self._built_wheel(pin)
            return wheel.name, wheel
        return pin.filename, self._context.sources.wheel_file(pin)

    def _built_wheel(self, pin: SourcePin) -> Path:
        key = self.key([source_identity(pin.source), pin.package_dir, pin.dependencies.model_dump()], pin.built_with)
        folder = self._cache / "built-requirements" / key[:32]

        def make(staged: Path) -> None:
            self._context.progress.say(f"{pin.name} has no wheel for Python {self._interpreter.version}; building it")
            for source in (pin.source, *(crates.source for crates in pin.dependencies.git_crates)):
                if source not in self._fetched:
                    self._context.sources.require(source, self._allowed)
            planned = PlannedSource(pin.source, plan_for(pin.package_dir), dependencies=pin.dependencies)
            environment = self._supplier.environment(pin.built_with)
            with self._context.tree_of(pin.source) as tree:
                built = self._builder.build(tree, planned, read_build_system(tree, planned.plan), environment)
                [wheel], _ = built.repair(build_tag=None)
                staged.mkdir()
                shutil.copyfile(wheel, staged / wheel.name)

        kept_folder(folder, f"the wheel of {pin.name}", make, FILE_TIME, self._context.progress)
        return next(folder.iterdir())

    def key(self, what: object, pins: Iterable[Pin]) -> str:
        setup = self._builder.setup
        builder = [self._context.runner.revision, setup.image.digest, setup.target.platform, setup.added_toolchains]
        return digest_of([builder, what, [pin_identity(pin) for pin in pins]])


def _comes_from_url(pin: Pin) -> bool:
    if isinstance(pin, WheelPin):
        return pin.url is not None
    return not pin.source.url.startswith("pypi:") or any(map(_comes_from_url, pin.built_with))
