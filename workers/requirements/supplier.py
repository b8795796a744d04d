"""Supplies a build with its Python requirements: decides which it needs, and makes their environment."""

import time
import zipfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter

from wheelyard.core.addresses import AllowedAddresses
from wheelyard.core.errors import BuildFailedError
from wheelyard.core.files import digest_of, sha256_of
from wheelyard.core.kept_folders import has_intact_folder
from wheelyard.core.platforms import NATIVE, spec_of_wheel
from wheelyard.core.seals import read_sealed, write_sealed
from wheelyard.core.usage import use
from wheelyard.images.layers import FILE_TIME, LayerRole
from wheelyard.recipes.pip_lines import named_requirement
from wheelyard.recipes.requirements import Requirements, Wanted
from wheelyard.wheels.artifacts import WheelMetadata
from wheelyard.workers.builder.building import Builder
from wheelyard.workers.builder.environment import Environment
from wheelyard.workers.builder.preparing import PlannedSource, prepared_tree
from wheelyard.workers.lock.model import (
    Dependencies,
    Pin,
    WheelPin,
    plan_identity,
    source_identity,
)
from wheelyard.workers.requirements import environments
from wheelyard.workers.requirements.answer_inputs import AnswerInputs, ReadWatch
from wheelyard.workers.requirements.guessing import Guess
from wheelyard.workers.requirements.pinning import Pinner
from wheelyard.workers.requirements.resolver import Resolver, parse_requirement
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.runtime.paths import ENVIRONMENT
from wheelyard.workers.sandbox.interface import Mount
from wheelyard.workers.sources.at_hand import NONE_AT_HAND
from wheelyard.workers.sources.indexes import Indexes
from wheelyard.workers.sources.project_files import BuildSystem
from wheelyard.workers.toolchains.interface import SourceToPin

_NAME = TypeAdapter(str)
_REQUIREMENTS = TypeAdapter(list[str])
_INPUTS = TypeAdapter(AnswerInputs)
_PINS = TypeAdapter(tuple[Pin, ...])


class RequirementSupplier:
    def __init__(self, context: BuildContext, builder: Builder, allowed: AllowedAddresses, *, refresh: bool) -> None:
        self._context = context
        self._builder = builder
        self._allowed = allowed
        self._refresh = refresh
        self._indexes = Indexes(context.index, allowed, context.at_hand)
        self._cache = context.settings.cache
        self._oldest = time.time() - (0 if refresh else context.settings.resolution_hours * 3600)
        self.interpreter = builder.setup.interpreter
        self._python = builder.setup.image.layer(LayerRole.PYTHON).digest
        self._pinner = Pinner(context, builder, allowed, self, self._oldest)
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
        resolver = Resolver(self._indexes, self.interpreter, self._pinner, self._context.progress, requirements, given)
        if self._context.at_hand != NONE_AT_HAND:  # those change with every build of theirs
            return resolver.resolve()
        key = digest_of(
            [
                repr(requirements),
                [(wheel.name, wheel.requires) for wheel in given],
                self._python,
                self.interpreter.glibc,
                self._context.index.identity,
                self._platform.spec.name,
                self.interpreter.version,
                self._builder.setup.added_toolchains,
            ]
        )
        path = self._cache / "resolutions" / f"{key}.json"
        if (pins := read_sealed(path, _PINS, since=self._oldest)) is not None:
            return pins
        pins = resolver.resolve()
        # What a URL gives can change at any time, and whether it may be followed depends on who asks.
        if not any(map(self._pinner.may_change, pins)):
            write_sealed(path, _PINS, pins)
        return pins

    def resolve_for_builder(self, requirements: Requirements) -> tuple[Pin, ...]:
        """Resolve for the builder image, whatever platform the wheel is for."""
        return self._native.resolve(requirements)

    def declared_wheels(self, planned: PlannedSource, system: BuildSystem) -> tuple[Pin, ...] | None:
        """Resolve the declared build requirements. Return None if one of them would have to be built first."""
        return self._native._resolve_without_building(self._declared(planned, system))

    def _resolve_without_building(self, requirements: Requirements) -> tuple[Pin, ...] | None:
        return self._pinner.unless_it_builds(lambda: self.resolve(requirements))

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
        wanted = [*own, *listed.wanted, *ours]
        return replace(listed, wanted=self._for_posing(wanted), constraints=self._for_posing(listed.constraints))

    def _for_posing(self, wanted: Iterable[Wanted]) -> tuple[Wanted, ...]:
        """The native Python installs them, but their markers are about the machine that the build believes it is on."""
        if not self._platform.spec.emulation:
            return tuple(wanted)
        settled = ((each, self.interpreter.settled(parse_requirement(each.text))) for each in wanted)
        return tuple(replace(each, text=text) for each, text in settled if text)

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
        self,
        planned: PlannedSource,
        system: BuildSystem,
        guess_scope: object = None,
        *,
        may_guess: bool = False,
        tree: Path | None = None,
    ) -> tuple[tuple[Pin, ...], Guess | None]:
        """Resolve what the project declares, and what its backend asks for once it runs.

        With `may_guess`, reuse the backend's answer from the last build that had the same `guess_scope`. The
        returned guess must then be confirmed. There is no guess if the backend read only files that are the same in
        `tree`, an untouched copy of the source.
        """
        pins, guess = self._declared_and_asked(planned, system, guess_scope, may_guess, tree)
        twins = (self._wheel_with_target_headers(pin, planned.requirements) for pin in pins)
        return (*pins, *(filter(None, twins) if self._native is not self else ())), guess

    def for_sdist(self, planned: PlannedSource, system: BuildSystem) -> tuple[Pin, ...]:
        """Resolve what the project declares, and what its backend asks for to make an sdist."""
        pins = self._native.resolve(self._declared(planned, system))
        self._context.progress.say(f"Asking {system.backend} what it needs for an sdist")
        with prepared_tree(self._context, self._builder.setup.image, planned) as tree:
            asked = self._builder.ask_backend(tree, planned, system, self.environment(pins), "sdist")
        return self._native.resolve(self._declared(planned, system, asked)) if asked else pins

    def _wheel_with_target_headers(self, pin: Pin, listed: Requirements) -> Pin | None:
        """A cross build needs the target's copy of headers that describe a platform, such as NumPy's size of `long`."""
        if (
            not isinstance(pin, WheelPin)
            or pin.filename.endswith("-any.whl")
            or pin in self._native._pinner.named_by_url
        ):
            return None
        with zipfile.ZipFile(self._pinner.wheel_of(pin)[1]) as archive:
            if not any("/include/" in name and name.endswith(".h") for name in archive.namelist()):
                return None
        spec = self._platform.spec
        search = next((each.search for each in listed.wanted if each.name == pin.name), listed.search)
        # The native wheel was chosen for the image's glibc, which may be newer than the build's.
        setup = replace(self._builder.setup, glibc=self._native.interpreter.glibc)
        of_twins = RequirementSupplier(
            self._context, Builder(self._context, setup), self._allowed, refresh=self._refresh
        )
        with suppress(BuildFailedError):
            for twin in (
                of_twins._resolve_without_building(Requirements((Wanted(f"{pin.name}=={pin.version}", search),))) or ()
            ):
                if twin.name == pin.name and isinstance(twin, WheelPin) and spec_of_wheel(twin.filename) is spec:
                    return twin
        raise BuildFailedError(
            "unsatisfiable-requirements",
            f"{pin.name} {pin.version} has C headers for {NATIVE.title}, and no wheel with those for {spec.title}.",
            f"Pin it to a version that has a {spec.name} wheel, with `requires` in a recipe.",
        )

    def _declared_and_asked(
        self, planned: PlannedSource, system: BuildSystem, guess_scope: object, may_guess: bool, pristine: Path | None
    ) -> tuple[tuple[Pin, ...], Guess | None]:
        plan, resolve, setup = planned.plan, self._native.resolve, self._builder.setup
        pins = resolve(self._declared(planned, system))
        if not plan.uses_backend:
            return pins, None
        from_sdist = [sha256_of(planned.sdist)] if planned.sdist else []
        key = self._pinner.key([source_identity(planned.source), plan_identity(plan), *from_sdist], pins)
        # The answer comes from project code, so it goes in the data folder: others may share the cache folder.
        answer = self._context.settings.data / "backend-answers" / f"{key}.json"
        backend = [system.backend, *system.backend_path]
        last = answer.with_stem(self._pinner.key([_name_of(planned), guess_scope, plan_identity(plan), backend], pins))
        last_inputs = last.with_stem(f"inputs-{last.stem}")

        def ask(context: BuildContext, environment: Environment) -> list[str]:
            # Use a separate tree: the files that the hook leaves behind must not reach the wheel.
            with prepared_tree(context, setup.image, planned) as tree:
                watch = ReadWatch(tree) if pristine else None
                asked = Builder(context, setup).ask_backend(tree, planned, system, environment)
                if watch and (inputs := watch.inputs_of(asked)):
                    write_sealed(last_inputs, _INPUTS, inputs)
            for path in (answer, last):
                write_sealed(path, _REQUIREMENTS, asked)
            return asked

        def with_answer(asked: list[str]) -> tuple[Pin, ...]:
            return resolve(self._declared(planned, system, asked)) if asked else pins

        if use(answer) and (asked := read_sealed(answer, _REQUIREMENTS)) is not None:
            return with_answer(asked), None
        known = read_sealed(last_inputs, _INPUTS) if may_guess and pristine and use(last_inputs) else None
        if pristine and known and known.holds_for(pristine):
            message = f"{system.backend} needs what it did last time: no file that it read has changed"
            self._context.progress.say(message)
            return with_answer(known.asked), None
        if may_guess and use(last) and (guessed := read_sealed(last, _REQUIREMENTS)) is not None:
            environment = self.environment(pins)
            self._context.progress.say(f"Assuming that {system.backend} needs what it did last time, and checking")
            with suppress(BuildFailedError):
                return with_answer(guessed), Guess(self._context, lambda context: ask(context, environment) == guessed)
        self._context.progress.say(f"Asking {system.backend} what else it needs")
        return with_answer(ask(self._context, self.environment(pins))), None

    def test_environment(self, planned: PlannedSource, pins: Sequence[Pin]) -> list[Mount]:
        environment = self._own_environment(pins) if pins else None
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
        return self._context.settings.data / "backend-answers" / f"test-{self._pinner.key(_name_of(planned), ())}.json"

    def environment(self, pins: Sequence[Pin]) -> Environment:
        """Return a cached, read-only virtual environment with exactly these requirements."""
        return self._native._own_environment(pins)

    def _own_environment(self, pins: Sequence[Pin]) -> Environment:
        wheels, hashes = {}, {}
        for pin in pins:
            filename, path = self._pinner.wheel_of(pin)
            wheels[filename], hashes[filename] = path, pin.sha256 if isinstance(pin, WheelPin) else path.parent.name
        return environments.Environments(self._context, self._builder).of(wheels, hashes)

    def wheel_files(self, pins: Iterable[Pin]) -> dict[str, Path]:
        return dict(map(self._pinner.wheel_of, pins))

    def metadata(self, pin: Pin) -> WheelMetadata:
        return self._pinner.metadata(pin)


def _named(text: str) -> str:
    try:
        return named_requirement(text)
    except ValueError as error:
        raise BuildFailedError("bad-requirement", f"{error}.", "Write it in PEP 508 form, such as numpy>=2.") from None


def _name_of(planned: PlannedSource) -> str:
    """Name the source in a way that is the same for all its commits and releases."""
    return planned.source.url.partition("==")[0]
