"""One version of a package, as a wheel to download or a source to build. Nothing is fetched until it is needed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from packaging.metadata import parse_email
from packaging.version import Version
from pydantic import TypeAdapter

from wheelyard.core.addresses import (
    AllowedAddresses,
    IndexRelease,
    LocalPath,
    hide_credentials,
    local_path_of,
)
from wheelyard.core.errors import InputError
from wheelyard.core.files import digest_of
from wheelyard.core.seals import read_sealed, write_sealed
from wheelyard.core.usage import use
from wheelyard.recipes.plans import Plan
from wheelyard.wheels.artifacts import read_wheel
from wheelyard.workers.lock.model import Source, WheelPin, source_identity
from wheelyard.workers.platforms.interpreter import Interpreter
from wheelyard.workers.requirements.urls import RequirementUrl, plan_for
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.sources.at_hand import file_of
from wheelyard.workers.sources.index import IndexFile
from wheelyard.workers.wheelhouses.history import EarlierBuild, earlier_builds
from wheelyard.workers.wheelhouses.named_files import LocalFile
from wheelyard.workers.wheelhouses.source_facts import SourceFacts, read_facts
from wheelyard.workers.wheelhouses.uv_resolver import Dependencies

_FACTS = TypeAdapter(SourceFacts)


@dataclass(eq=False)
class WheelRelease:
    context: BuildContext
    name: str
    file: IndexFile

    @property
    def address(self) -> str:
        pin = self.file.pin
        return (pin.url or pin.filename) if pin else hide_credentials(self.file.url)

    @property
    def key(self) -> str:
        return self.file.sha256 or self.pin.sha256

    @cached_property
    def pin(self) -> WheelPin:
        if (file := self.file).pin:
            return file.pin
        sources, url = self.context.sources, self.address if file.allowed else None
        is_local = isinstance(file, LocalFile)
        sha256 = sources.keep_file(file.url, file.allowed) if is_local else self.context.index.download(file)
        return WheelPin(name=self.name, version=str(file.version), filename=file.filename, sha256=sha256, url=url)

    @cached_property
    def dependencies(self) -> Dependencies:
        content = self.context.index.metadata(self.file)
        fields = parse_email(
            content or read_wheel(self.context.sources.wheel_file(self.pin), self.pin.filename).content
        )[0]
        return Dependencies(tuple(fields.get("requires_dist", ())), fields.get("requires_python"))


@dataclass(eq=False)
class SourceRelease:
    context: BuildContext
    interpreter: Interpreter
    name: str
    # With its credentials.
    url: str
    pin_source: Callable[[], Source]
    # Known for an sdist whose index gives it.
    sha256: str | None = None
    plan: Plan = field(default_factory=Plan)

    @property
    def address(self) -> str:
        return hide_credentials(self.url)

    @cached_property
    def source(self) -> Source:
        return self.pin_source()

    @cached_property
    def key(self) -> str:
        """Equal for the same files, wherever they come from."""
        content = self.sha256 or (identity := source_identity(self.source)).get("sha256") or identity
        return digest_of([self.name, content, self.plan.package_dir])

    @cached_property
    def earlier_builds(self) -> list[EarlierBuild]:
        return list(earlier_builds(self.context.resources.artifacts, self.key, self.interpreter))

    @cached_property
    def facts(self) -> SourceFacts:
        record = self.context.settings.cache / "resolutions" / f"source-{digest_of([self.key, self.address])[:32]}.json"
        if not use(record) or (facts := read_sealed(record, _FACTS)) is None:
            write_sealed(record, _FACTS, facts := read_facts(self.context, self.source, self.plan))
        return facts

    @property
    def version(self) -> Version | None:
        """None if only its build can tell."""
        text = self.earlier_builds[0].package.version if self.earlier_builds else self.facts.version
        return Version(text) if text else None

    @property
    def dependencies(self) -> Dependencies:
        try:
            known = self.earlier_builds[0] if self.earlier_builds else self.facts
        except InputError:
            return Dependencies()  # the package fails, and the others go on
        return Dependencies(known.requires, known.requires_python)

    def forget_builds(self) -> None:
        vars(self).pop("earlier_builds", None)


Release = WheelRelease | SourceRelease


def listed_release(context: BuildContext, interpreter: Interpreter, name: str, file: IndexFile) -> Release:
    if file.tags:
        return WheelRelease(context, name, file)

    def pin_source() -> Source:
        if isinstance(file, LocalFile):
            return context.sources.pin_sdist(file.url, file.allowed)
        return context.sources.pin_listed_sdist(IndexRelease(name, str(file.version)), file)

    return SourceRelease(context, interpreter, name, file.url, pin_source, file.sha256)


def release_at(
    context: BuildContext, interpreter: Interpreter, name: str, url: str, allowed: AllowedAddresses
) -> Release:
    """`url` is that of a requirement: a wheel, an sdist, a git repository or a folder."""
    sources, named = context.sources, RequirementUrl(url)
    if named.is_wheel:
        return WheelRelease(context, name, file_of(named.pin_wheel(name, sources, allowed, interpreter)))

    def pin_source() -> Source:
        if allowed.local_paths and (folder := local_path_of(named.plain)) and folder.is_dir():
            return sources.pin(LocalPath(folder), None, as_it_stands=True).source
        return named.pin_source(sources, allowed)

    return SourceRelease(context, interpreter, name, url, pin_source, plan=plan_for(named.package_dir))
