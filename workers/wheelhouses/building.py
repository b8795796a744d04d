"""Builds one package of a wheelhouse, with the usual pipeline and the wheels that were planned for it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from packaging.utils import canonicalize_name, parse_wheel_filename
from pydantic import BaseModel

from wheelyard.core.addresses import Address, IndexRelease
from wheelyard.core.channels import Ref, RefKind
from wheelyard.core.errors import list_choices
from wheelyard.core.records import Problem
from wheelyard.core.targets import Target
from wheelyard.core.wheelhouses import Origin, Package, PackageState, PackageWheel, PlannedPackage
from wheelyard.recipes.model import Recipe
from wheelyard.storage.store import ArtifactStore
from wheelyard.wheels.artifacts import Delivery, read_wheel
from wheelyard.workers.lock.model import ArchiveSource, GitSource, Source, WheelPin
from wheelyard.workers.lock.reading import read_lock
from wheelyard.workers.requirements.urls import RequirementUrl, require_name
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.sources.at_hand import NONE_AT_HAND, WheelsAtHand
from wheelyard.workers.sources.choice import SourceChoice
from wheelyard.workers.sources.fetching import Fetched, Sources
from wheelyard.workers.steps.request import Request
from wheelyard.workers.wheelhouses.history import EarlierBuild, remember
from wheelyard.workers.wheelhouses.releases import SourceRelease


class Job(BaseModel, frozen=True):
    source: Source
    source_key: str
    # The source's address with its credentials, which `source` lacks.
    url: str
    package_dir: str
    is_all: bool
    # What its backend asked for in an earlier build, which its environment includes.
    also_given: tuple[str, ...]

    @classmethod
    def of(cls, context: BuildContext, release: SourceRelease, *, is_all: bool, also_given: Sequence[str]) -> Self:
        # One from the worker's index need not be downloaded again here.
        source = release.facts.source if release.facts.source.url.startswith("pypi:") else release.source
        if isinstance(source, ArchiveSource) and not source.url.startswith("pypi:"):
            # Another worker may lack the credentials to fetch it, or the right to follow its redirects.
            context.resources.artifacts.add(context.sources.stored_file(source.sha256))
        shared = {"is_all": is_all, "also_given": also_given, "package_dir": release.plan.package_dir}
        url = release.url if isinstance(source, GitSource) else source.url
        return cls.model_validate({"source": source, "source_key": release.key, "url": url, **shared})


class _PlannedSource(SourceChoice):
    def __init__(self, job: Job) -> None:
        self._job = job

    def pin(self, sources: Sources, address: Address, ref: str | None, *, as_it_stands: bool) -> Fetched:
        source = self._job.source
        allowed = sources.allowed_for(source)
        if isinstance(source, GitSource) and self._job.url.startswith("git+") and not sources.still_has(source):
            RequirementUrl(self._job.url).pin_source(sources, allowed, source.commit)
        if not sources.still_has(source):
            sources.require(source, allowed)
        # As a release, so that its file name has no build tag.
        return Fetched(source, Ref(RefKind.SDIST), allowed)


class PackageBuild:
    """`tools` are as `build_order.tools_of` gives them, once the package can start."""

    def __init__(self, package: PlannedPackage, tools: Sequence[PlannedPackage], python: str) -> None:
        self._package, self._tools, self._job = package, tools, Job.model_validate(package.job)
        self.target = Target(python, platform=package.platform)

    def request(self, owner: str, at_hand: WheelsAtHand = NONE_AT_HAND) -> Request:
        package, job = self._package, self._job
        folder = {"package-dir": job.package_dir} if job.package_dir != "." else {}
        return Request(
            address=IndexRelease(package.name, package.version),
            ref=None,
            target=self.target,
            owner=owner,
            recipe=Recipe.model_validate({"inherit": True, **folder}),
            # Packages are strangers to each other, and so are two sources of one name.
            project=f"wheelhouse {package.name} {job.source.url.partition('==')[0]}",
            source_choice=_PlannedSource(job),
            at_hand=replace(at_hand, preferred=tuple(map(_pin_of, self._environment))),
            is_tested_later=True,
        )

    @property
    def _environment(self) -> list[PlannedPackage]:
        return [tool for tool in self._tools if tool.id in self._package.built_with]

    def check_name(self, distribution: str) -> None:
        require_name(self._package.name, canonicalize_name(distribution), self._package.source)

    def record(self, store: ArtifactStore, delivery: Delivery, build: int | None = None) -> PlannedPackage:
        """Remember a successful build for later requests, and return the package: ready, or held for the next plan."""
        made, lock = delivery.wheels[0], read_lock(delivery.lock_file, "The lock").inputs
        metadata, lock_sha256 = read_wheel(store.path(made.sha256), made.filename), store.add(delivery.lock_file).sha256
        planned = {(tool.name, tool.version) for tool in self._environment}
        extra = [
            pin for pin in lock.requirements if isinstance(pin, WheelPin) and (pin.name, pin.version) not in planned
        ]
        asked = [_asked_tool(pin) for pin in extra if not pin.built_here]
        wheel = PackageWheel(**made.model_dump())
        outcome = {"state": PackageState.READY, "wheel": wheel, "build": build, "lock_sha256": lock_sha256}
        outcome |= {"version": str(parse_wheel_filename(made.filename)[1])}
        package = self._package.model_copy(update=outcome)
        earlier = EarlierBuild(
            job_key=package.job_key or "",
            package=_public(
                package.model_copy(update={"built_with": [*package.built_with, *(tool.id for tool in asked)]})
            ),
            wheel=wheel,
            tools=(*map(_public, self._tools), *asked),
            requires=metadata.requires,
            requires_python=metadata.requires_python,
            is_from_source_throughout=self._job.is_all,
            asked=() if self._job.also_given else tuple(f"{tool.name}=={tool.version}" for tool in asked),
            also_given=self._job.also_given,
            inputs=(lock_sha256, *delivery.inputs),
        )
        remember(store, self._job.source_key, self.target, earlier)
        if self._job.is_all and earlier.asked:
            message = f"Its build asked for {list_choices(earlier.asked)} once it ran, and got published wheels."
            error = Problem(code="built-again", message=message, hint="Those are built next, and then it is again.")
            return package.model_copy(update={"state": PackageState.HELD, "error": error})
        return package


def _pin_of(tool: PlannedPackage) -> WheelPin:
    if tool.pin:
        return WheelPin.model_validate(tool.pin)
    assert tool.wheel
    file = {"filename": tool.wheel.filename, "sha256": tool.wheel.sha256}
    return WheelPin(name=tool.name, version=tool.version, built_here=True, url=None, **file)


def _asked_tool(pin: WheelPin) -> Package:
    return Package(
        id=f"{pin.name}:{pin.version}:asked",
        name=pin.name,
        version=pin.version,
        origin=Origin.PUBLISHED,
        why="A build asked for it only once it ran.",
        source=pin.url or f"pypi:{pin.name}=={pin.version}",
        state=PackageState.READY,
    )


def _public(package: PlannedPackage) -> Package:
    return Package.model_validate(package.model_dump(include=set(Package.model_fields)))
