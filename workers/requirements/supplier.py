"""Supplies a build with its Python requirements: resolves them, and downloads or builds their wheels."""

import shutil
import time
import zipfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import parse_qs, unquote, urldefrag, urlsplit

from packaging.tags import parse_tag
from pydantic import TypeAdapter, ValidationError

from wheelyard.core.addresses import AllowedAddresses, IndexRelease, hide_credentials, parse_ref
from wheelyard.core.errors import BuildFailedError
from wheelyard.core.files import digest_of
from wheelyard.core.kept_folders import has_intact_folder, kept_folder
from wheelyard.core.platforms import NATIVE, spec_of_wheel
from wheelyard.core.records import Diagnosis
from wheelyard.core.seals import read_sealed, write_sealed
from wheelyard.core.usage import use
from wheelyard.images.layers import FILE_TIME, LayerRole
from wheelyard.recipes.changes import render_change
from wheelyard.recipes.pip_lines import named_requirement
from wheelyard.recipes.plans import Plan
from wheelyard.recipes.requirements import Requirements, Search, Wanted
from wheelyard.wheels.artifacts import WheelMetadata, read_wheel
from wheelyard.workers.builder.building import Builder
from wheelyard.workers.builder.environment import Environment
from wheelyard.workers.builder.preparing import PlannedSource, prepared_tree
from wheelyard.workers.lock.model import (
    Dependencies,
    Pin,
    Source,
    SourcePin,
    WheelPin,
    pin_identity,
    plan_identity,
    source_identity,
)
from wheelyard.workers.requirements import environments
from wheelyard.workers.requirements.guessing import Guess
from wheelyard.workers.requirements.resolver import Resolver, parse_requirement
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.runtime.paths import ENVIRONMENT
from wheelyard.workers.sandbox.interface import Mount
from wheelyard.workers.sources.index import IndexFile
from wheelyard.workers.sources.indexes import Indexes
from wheelyard.workers.sources.project_files import BuildSystem, read_build_system
from wheelyard.workers.toolchains.interface import SourceToPin
from wheelyard.workers.toolchains.registry import TOOLCHAINS

_NAME = TypeAdapter(str)
_REQUIREMENTS = TypeAdapter(list[str])
_PINS = TypeAdapter(tuple[Pin, ...])


class _WouldBuildError(Exception):
    pass


class RequirementSupplier:
    def __init__(self, context: BuildContext, builder: Builder, allowed: AllowedAddresses, *, refresh: bool) -> None:
        self._context = context
        self._builder = builder
        self._allowed = allowed
        self._indexes = Indexes(context.index, allowed)
        # The sources that this build has fetched. Their locked URLs lack the credentials to fetch them again.
        self._fetched: list[Source] = []
        # The wheels that a requirement's URL names. An index's package of the same name may be a stranger's.
        self._named_by_url: list[WheelPin] = []
        self._from_framework_indexes: list[WheelPin] = []
        self._cache = context.settings.cache
        self._started = time.time()
        self._oldest = self._started - (0 if refresh else context.settings.resolution_hours * 3600)
        self.interpreter = builder.setup.interpreter
        self._python = builder.setup.image.layer(LayerRole.PYTHON).digest
        self._being_built: list[str] = []
        self._may_build = True
        self._platform = builder.setup.platform
        # Build requirements run in the builder image, whatever platform the wheel is for.
        self._native: RequirementSupplier = self
        if self._platform.spec.is_cross_compiled:
            self._native = RequirementSupplier(
                context, Builder(context, builder.setup.native), allowed, refresh=refresh
            )

    def resolve(self, requirements: Requirements, given: Sequence[WheelMetadata] = ()) -> tuple[Pin, ...]:
        """Results are cached for WHEELYARD_RESOLUTION_HOURS, so a repeated request gets the same lock, offline."""
        requirements = replace(requirements, wanted=tuple(sorted(set(requirements.wanted), key=repr)))
        key = digest_of(
            [
                repr(requirements),
                [(wheel.name, wheel.requires) for wheel in given],
                self._python,
                self.interpreter.glibc,
                self._context.index.configured_url,
                self._platform.spec.name,
                self.interpreter.version,
                self._builder.setup.added_toolchains,
            ]
        )
        path = self._cache / "resolutions" / f"{key}.json"
        if (pins := read_sealed(path, _PINS, since=self._oldest)) is not None:
            return pins
        pins = Resolver(self._indexes, self.interpreter, self, self._context.progress, requirements, given).resolve()
        # What a URL gives can change at any time, and whether it may be followed depends on who asks.
        if not any(_comes_from_url(pin) for pin in pins if pin not in self._from_framework_indexes):
            write_sealed(path, _PINS, pins)
        return pins

    def resolve_for_builder(self, requirements: Requirements) -> tuple[Pin, ...]:
        """Resolve for the builder image, whatever platform the wheel is for."""
        return self._native.resolve(requirements)

    def declared_wheels(self, planned: PlannedSource, system: BuildSystem) -> tuple[Pin, ...] | None:
        """Resolve the declared build requirements. Return None if one of them would have to be built first."""
        return self._native._resolve_without_building(self._declared(planned, system))

    def _resolve_without_building(self, requirements: Requirements) -> tuple[Pin, ...] | None:
        self._may_build = False
        try:
            return self.resolve(requirements)
        except _WouldBuildError:
            return None
        finally:
            self._may_build = True

    def _declared(self, planned: PlannedSource, system: BuildSystem, asked: Iterable[str] = ()) -> Requirements:
        """`asked` is the backend's answer."""
        plan, listed = planned.plan, planned.requirements
        own = [Wanted(_named(text), listed.search) for text in (*system.requires, *asked)]
        if listed.replaces_declared:
            replaced = {each.name for each in listed.wanted if self.interpreter.needs(parse_requirement(each.text))}
            own = [each for each in own if each.name not in replaced]
        # Build scripts assume that these are installed, and often use them only after hours of compiling.
        usual = ("pip", "setuptools", "wheel") if not plan.uses_backend else ("pip",) if plan.before_build else ()
        ours = map(Wanted, (*usual, *self._platform.repair_requirements))
        return replace(listed, wanted=(*own, *listed.wanted, *ours))

    def with_dependencies(self, planned: PlannedSource) -> PlannedSource:
        """Pin what the source's other package managers, such as cargo, would download."""
        context, setup = self._context, self._builder.setup
        if not setup.added_toolchains:
            return planned
        with prepared_tree(context, setup.image, planned) as tree:
            source = SourceToPin(context, setup.image, tree, planned.plan, self._allowed, self._oldest)
            found = (toolchain.pin_dependencies(source) for toolchain in setup.toolchains)
            return replace(planned, dependencies=next(filter(None, found), Dependencies()))

    def for_building(
        self, planned: PlannedSource, system: BuildSystem, guess_scope: object = None, *, may_guess: bool = False
    ) -> tuple[tuple[Pin, ...], Guess | None]:
        """Resolve what the project declares, and what its backend asks for once it runs.

        With `may_guess`, reuse the backend's answer from the last build that had the same `guess_scope`. The
        returned guess must then be confirmed.
        """
        pins, guess = self._declared_and_asked(planned, system, guess_scope, may_guess)
        twins = (self._wheel_with_target_headers(pin, planned.requirements) for pin in pins)
        return (*pins, *(filter(None, twins) if self._native is not self else ())), guess

    def _wheel_with_target_headers(self, pin: Pin, listed: Requirements) -> Pin | None:
        """A cross build needs the target's copy of headers that describe a platform, such as NumPy's size of `long`."""
        if not isinstance(pin, WheelPin) or pin.filename.endswith("-any.whl") or pin in self._native._named_by_url:
            return None
        with zipfile.ZipFile(self._wheel_of(pin)[1]) as archive:
            if not any("/include/" in name and name.endswith(".h") for name in archive.namelist()):
                return None
        spec = self._platform.spec
        search = next((each.search for each in listed.wanted if each.name == pin.name), listed.search)
        with suppress(BuildFailedError):
            for twin in (
                self._resolve_without_building(Requirements((Wanted(f"{pin.name}=={pin.version}", search),))) or ()
            ):
                if twin.name == pin.name and isinstance(twin, WheelPin) and spec_of_wheel(twin.filename) is spec:
                    return twin
        raise BuildFailedError(
            "unsatisfiable-requirements",
            f"{pin.name} {pin.version} has C headers for {NATIVE.title}, and no wheel with those for {spec.title}.",
            f"Pin it to a version that has a {spec.name} wheel, with `requires` in a recipe.",
        )

    def _declared_and_asked(
        self, planned: PlannedSource, system: BuildSystem, guess_scope: object, may_guess: bool
    ) -> tuple[tuple[Pin, ...], Guess | None]:
        plan, resolve, setup = planned.plan, self._native.resolve, self._builder.setup
        pins = resolve(self._declared(planned, system))
        if not plan.uses_backend:
            return pins, None
        key = self._key([source_identity(planned.source), plan_identity(plan)], pins)
        # The answer comes from project code, so it goes in the data folder: others may share the cache folder.
        answer = self._context.settings.data / "backend-answers" / f"{key}.json"
        last = answer.with_stem(self._key([_name_of(planned), guess_scope, plan_identity(plan), system.backend], pins))

        def ask(context: BuildContext, environment: Environment) -> list[str]:
            # Use a separate tree: the files that the hook leaves behind must not reach the wheel.
            with prepared_tree(context, setup.image, planned) as tree:
                asked = Builder(context, setup).ask_backend(tree, planned, system, environment)
            for path in (answer, last):
                write_sealed(path, _REQUIREMENTS, asked)
            return asked

        def with_answer(asked: list[str]) -> tuple[Pin, ...]:
            return resolve(self._declared(planned, system, asked)) if asked else pins

        if use(answer) and (asked := read_sealed(answer, _REQUIREMENTS)) is not None:
            return with_answer(asked), None
        if may_guess and use(last) and (guessed := read_sealed(last, _REQUIREMENTS)) is not None:
            environment = self.environment(pins)
            self._context.progress.say(f"Assuming that {system.backend} needs what it did last time, and checking")
            with suppress(BuildFailedError):
                return with_answer(guessed), Guess(self._context, lambda context: ask(context, environment) == guessed)
        self._context.progress.say(f"Asking {system.backend} what else it needs")
        return with_answer(ask(self._context, self.environment(pins))), None

    def test_environment(self, planned: PlannedSource, pins: Sequence[Pin]) -> list[Mount]:
        environment = self.environment(pins) if pins else None
        if not planned.plan.against:  # a name would not say which shared packages to mount
            write_sealed(self._last_test(planned), _NAME, environment.folder.name if environment else "")
        return environment.mounts() if environment else []

    def last_test_environment(self, planned: PlannedSource) -> list[Mount] | None:
        record = self._last_test(planned)
        if planned.plan.against or not use(record) or (name := read_sealed(record, _NAME)) is None:
            return None
        folder = self._cache / environments.FOLDER / name
        return [] if not name else [Mount(folder, ENVIRONMENT)] if has_intact_folder(folder, FILE_TIME) else None

    def _last_test(self, planned: PlannedSource) -> Path:
        return self._context.settings.data / "backend-answers" / f"test-{self._key(_name_of(planned), ())}.json"

    def environment(self, pins: Sequence[Pin]) -> Environment:
        """Return a cached, read-only virtual environment with exactly these requirements."""
        if self._native is not self:
            return self._native.environment(pins)
        wheels, hashes = {}, {}
        for pin in pins:
            filename, path = self._wheel_of(pin)
            wheels[filename], hashes[filename] = path, pin.sha256 if isinstance(pin, WheelPin) else path.parent.name
        return environments.Environments(self._context, self._builder).of(wheels, hashes)

    def wheel_files(self, pins: Iterable[Pin]) -> dict[str, Path]:
        return dict(map(self._wheel_of, pins))

    def pin_file(self, name: str, file: IndexFile, search: Search) -> Pin:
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
        sources = self._context.sources
        plain, fragment = urldefrag(url)
        package_dir = parse_qs(fragment).get("subdirectory", ["."])[0]
        path = urlsplit(plain).path
        if plain.startswith("git+"):
            ref = path.rpartition("@")[2] if "@" in path else None
            repository = plain.removeprefix("git+").removesuffix(f"@{ref}")
            fetched = sources.pin_git(repository, parse_ref(ref) if ref else None, self._allowed, trusted=False)
            return self._pin_source(name, fetched.source, package_dir, search)
        if not path.endswith(".whl"):
            return self._pin_source(name, sources.pin_sdist(url, self._allowed), package_dir, search)
        sha256, filename = sources.keep_file(url, self._allowed), unquote(path).rpartition("/")[2]
        wheel = read_wheel(sources.stored_file(sha256), filename)
        _require_name(name, wheel, plain)
        if self.interpreter.rank(tag for text in wheel.tags for tag in parse_tag(text)) is None:
            raise BuildFailedError(
                "unsatisfiable-requirements",
                f"{filename} cannot be installed on Python {self.interpreter.target.python}, on "
                f"{self._platform.spec.title} with glibc {self.interpreter.glibc}.",
                "Give the URL of a wheel that can. A marker, as in `; python_version == '3.12'`, chooses among URLs.",
            )
        pin = WheelPin(name=name, version=wheel.version, filename=filename, sha256=sha256, url=hide_credentials(plain))
        self._named_by_url.append(pin)
        return pin

    def metadata(self, pin: Pin) -> WheelMetadata:
        filename, path = self._wheel_of(pin)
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
            plan = _plan_for(package_dir)
            with self._context.tree_of(source) as tree:
                system = read_build_system(tree, plan)
            self._require_toolchains(name, system)
            # Its own build requirements come from the same indexes, and are not built if they have wheels.
            listed = Requirements(search=replace(search, dependencies=True, formats=()))
            planned = self.with_dependencies(PlannedSource(source, plan, requirements=listed))
            built_with, _ = self.for_building(planned, system)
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
        _require_name(name, wheel := self.metadata(pin), source.url)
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

    def _wheel_of(self, pin: Pin) -> tuple[str, Path]:
        if isinstance(pin, SourcePin):
            wheel = self._built_wheel(pin)
            return wheel.name, wheel
        if pin.url:
            self._context.sources.download_from_framework_index(pin)
        elif pin.sha256 not in self._context.resources.downloader.store:
            self._context.index.download_pinned(pin.name, pin.filename, pin.sha256)
        return pin.filename, self._context.sources.stored_file(pin.sha256)

    def _built_wheel(self, pin: SourcePin) -> Path:
        key = self._key([source_identity(pin.source), pin.package_dir, pin.dependencies.model_dump()], pin.built_with)
        folder = self._cache / "built-requirements" / key[:32]

        def make(staged: Path) -> None:
            self._context.progress.say(f"{pin.name} has no wheel for Python {self.interpreter.version}; building it")
            for source in (pin.source, *(crates.source for crates in pin.dependencies.git_crates)):
                if source not in self._fetched:
                    self._context.sources.require(source, self._allowed)
            planned = PlannedSource(pin.source, _plan_for(pin.package_dir), dependencies=pin.dependencies)
            environment = self.environment(pin.built_with)
            with self._context.tree_of(pin.source) as tree:
                built = self._builder.build(tree, planned, read_build_system(tree, planned.plan), environment)
                [wheel], _ = built.repair(build_tag=None)
                staged.mkdir()
                shutil.copyfile(wheel, staged / wheel.name)

        kept_folder(folder, f"the wheel of {pin.name}", make, FILE_TIME, self._context.progress)
        return next(folder.iterdir())

    def _key(self, what: object, pins: Iterable[Pin]) -> str:
        setup = self._builder.setup
        builder = [self._context.runner.revision, setup.image.digest, setup.target.platform, setup.added_toolchains]
        return digest_of([builder, what, [pin_identity(pin) for pin in pins]])


def _named(text: str) -> str:
    try:
        return named_requirement(text)
    except ValueError as error:
        raise BuildFailedError("bad-requirement", f"{error}.", "Write it in PEP 508 form, such as numpy>=2.") from None


def _require_name(name: str, wheel: WheelMetadata, url: str) -> None:
    if wheel.name != name:
        message = f"{hide_credentials(url)} is required as {name}, but it is the package {wheel.name}."
        raise BuildFailedError("bad-requirement", message, "Correct the name or the URL.")


def _name_of(planned: PlannedSource) -> str:
    """Name the source in a way that is the same for all its commits and releases."""
    return planned.source.url.partition("==")[0]


def _plan_for(package_dir: str) -> Plan:
    try:
        return Plan.model_validate({"package-dir": package_dir})
    except ValidationError:
        raise BuildFailedError(
            "bad-requirement",
            f"The subdirectory {package_dir[:80]!r} in a requirement's URL is not inside its source.",
            "Give a relative path with no `..`.",
        ) from None


def _comes_from_url(pin: Pin) -> bool:
    if isinstance(pin, WheelPin):
        return pin.url is not None
    return not pin.source.url.startswith("pypi:") or any(map(_comes_from_url, pin.built_with))
