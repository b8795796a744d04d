"""Installs the wheels in the bare image with pip, and runs their test."""

import filecmp
import re
import shlex
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.tags import Tag, parse_tag

from wheelyard.core.errors import BuildFailedError
from wheelyard.images.layers import Image, bare_image
from wheelyard.recipes.model import WheelTest
from wheelyard.recipes.requirements import Wanted
from wheelyard.wheels.artifacts import WheelMetadata, read_wheel
from wheelyard.workers.builder.packages import PackageSolver
from wheelyard.workers.builder.preparing import PlannedSource, prepared_tree
from wheelyard.workers.builder.standby import Standby
from wheelyard.workers.inside.any_python.import_check import NOT_FOR_IMPORT
from wheelyard.workers.inspection.imports import OutputOfTest
from wheelyard.workers.lock.model import Lock, PassedTest, Pin
from wheelyard.workers.preflight.checking import PreflightResult
from wheelyard.workers.requirements.resolver import parse_requirement
from wheelyard.workers.requirements.supplier import RequirementSupplier
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.runtime.folders import link_files
from wheelyard.workers.runtime.paths import PROJECT, WHEELS
from wheelyard.workers.sandbox.interface import Mount
from wheelyard.workers.toolchains.interface import RuntimeLayer
from wheelyard.workers.toolchains.registry import TOOLCHAINS


@dataclass(frozen=True)
class _Requirements:
    supplier: RequirementSupplier
    planned: PlannedSource
    pins: Sequence[Pin]

    def installed(self) -> list[Mount]:
        return self.supplier.test_environment(self.planned, self.pins)

    def wheel_files(self) -> Mapping[str, Path]:
        return self.supplier.wheel_files(self.pins)


class Tester:
    def __init__(self, context: BuildContext, checked: PreflightResult, test: WheelTest | None = None) -> None:
        """`test` replaces the plan's."""
        self._context = context
        self._checked = checked
        self._supplier = checked.supplier
        self._planned = checked.planned
        self._plan = plan = checked.planned.plan
        self._instructions = checked.builder.instructions(plan)
        self._test = test or plan.test
        self._setup = checked.builder.setup
        self._builder = self._setup.image
        self._wants_gpu = any(toolchain.uses_gpu(plan) for toolchain in TOOLCHAINS)
        self.on_gpu = self._wants_gpu and context.resources.sandbox.has_gpu
        self._wheels = context.folders.new("wheels")
        self._standby: tuple[Image, list[Mount], Standby] | None = None
        self._installed_early: dict[str, Path] = {}

    def another(self, test: WheelTest) -> "Tester":
        """Return a tester for one more run."""
        return Tester(self._context, self._checked, test)

    def can_install(self, tags: Iterable[Tag]) -> bool:
        return self._supplier.interpreter.rank(tags) is not None

    def start_early(self) -> None:
        """Start the test's sandbox during the build, if the test is a plain one, with its last requirements."""
        needs_more_mounts = self._wants_gpu or self._plan.image or self._test.packages or self._needs_source
        if self._standby or needs_more_mounts or not self._setup.platform.spec.is_linux:
            return
        if (mounts := self._supplier.last_test_environment(self._planned)) is not None:
            image, mounts = self._bare_image(), [*self._checked.builder.platform_mounts(), *mounts]
            self._standby = (image, mounts, self._start(image, mounts, {}, early=True))

    def install_early(self, wheels: Sequence[Path]) -> None:
        """Let a waiting sandbox install the wheels while they are stored and inspected. None of their code runs."""
        if self._standby:
            self._installed_early = {wheel.name: wheel for wheel in wheels}
            link_files(self._wheels, self._installed_early)
            self._standby[2].prepare()

    def run(
        self, lock: Lock, wheels: Mapping[str, Path], left_out: Sequence[str], seconds: float | None = None
    ) -> PassedTest:
        """`left_out` are the libraries that the wheels leave to their user."""
        context, test = self._context, self._test
        metadata = [read_wheel(path, filename) for filename, path in wheels.items()]
        pins = self._requirements(lock, metadata)
        if pins:
            context.progress.say("Test requirements: " + ", ".join(f"{pin.name} {pin.version}" for pin in pins))
        image = self._image(metadata)
        context.runner.prepare(image)
        mounts, env = self._extra_layers(image, left_out)
        requirements = _Requirements(self._supplier, self._planned, pins)
        mounts += self._checked.builder.platform_mounts()
        mounts += self._setup.platform.test_mounts(context.runner, image, requirements)
        self._supply(wheels)
        output = OutputOfTest(test)
        with ExitStack() as stack:
            if self._needs_source:
                tree = stack.enter_context(prepared_tree(context, self._builder, self._planned))
                mounts.append(Mount(tree, PROJECT, writable=True))
            fits = self._standby and self._standby[:2] == (image, mounts) and self._standby[2].is_waiting
            job = self._standby[2] if self._standby and fits else self._start(image, mounts, env)
            job.go(
                {"settings": self._settings(wheels, metadata)},
                lambda status: BuildFailedError(
                    "test-failed",
                    f"The wheel was built, but failed its test in the {image.kind} image (exit code {status}).",
                    "See the log above. The usual cause is a library or a dependency that only the builder had; "
                    "test.requires and test.packages add what the test alone needs.",
                ),
                output.read,
                seconds,
            )
        if test.expect is not None and not output.has_expected_text:
            raise BuildFailedError(
                "test-failed",
                f"The test exited with code 0 but never printed {test.expect!r}.",
                "See its output above, or correct `expect` in the recipe.",
            )
        return PassedTest(test=test, requirements=pins, on_gpu=self.on_gpu, imports=output.imports)

    def _supply(self, wheels: Mapping[str, Path]) -> None:
        if self._standby and (early := self._installed_early):
            if early.keys() == wheels.keys() and all(filecmp.cmp(early[name], wheels[name], False) for name in early):
                return
            # Another build of the same lock was stored first, with other bytes.
            self._standby[2].discard()
            self._wheels = self._context.folders.new("wheels")
        link_files(self._wheels, wheels)

    def _start(self, image: Image, mounts: Sequence[Mount], env: Mapping[str, str], *, early: bool = False) -> Standby:
        command, mounts = self._setup.platform.test_command(image), [*mounts, Mount(self._wheels, WHEELS)]
        return Standby(self._context, image, command, mounts, early, env=env, gpu=self.on_gpu)

    def _settings(self, wheels: Mapping[str, Path], metadata: Sequence[WheelMetadata]) -> str:
        """Return the shell variables that tell the test's script what to run."""
        python = self._setup.platform.test_python
        more = {"wheel": " ".join(f"{WHEELS}/{name}" for name in wheels), "python_executable": python}
        packages = {name for path in wheels.values() for name in _top_level_names(path)}
        packages |= {wheel.name.replace("-", "_") for wheel in metadata}  # in case the wheel lacks its main package
        values = {"_packages": " ".join(sorted(packages)), "_command": self._instructions.fill(self._command(), **more)}
        values |= {f"export {name}": self._instructions.fill(value, **more) for name, value in self._test.env.items()}
        return "".join(f"{name}={shlex.quote(value)}\n" for name, value in values.items())

    @property
    def _needs_source(self) -> bool:
        """The source is mounted only for a test that refers to it."""
        return any(PROJECT in self._instructions.fill(text) for text in (self._command(), *self._test.env.values()))

    def _command(self) -> str:
        if not self._test.command:
            return ""
        sources = shlex.join(f"./{path}" for path in self._test.sources)
        copy = f"(cd {PROJECT} && cp --archive --parents {sources} /tmp/test)\n" if sources else ""
        return copy + self._test.command

    def _requirements(self, lock: Lock, wheels: Sequence[WheelMetadata]) -> tuple[Pin, ...]:
        interpreter, test = self._supplier.interpreter, self._test
        for wheel in wheels:
            if not interpreter.satisfies(wheel.requires_python):
                raise BuildFailedError(
                    "wrong-python",
                    f"{wheel.name} requires Python {wheel.requires_python}, and this is {interpreter.version}.",
                    "Ask for a Python that the project supports.",
                )
        listed = self._planned.test_requirements
        own = [each for each in listed.wanted if each.public_text in test.requires]
        wanted = [*(Wanted(f"{wheel.name}[{','.join(test.extras)}]", listed.search) for wheel in wheels), *own]
        wanted += [Wanted("pip")] if re.search(r"\bpip3?\b", test.command or "") else []
        listed = replace(listed, wanted=tuple(wanted))

        # Test with what the recipe's `requires` gave the build: a framework's extension needs that version.
        same = list(self._built_with(lock))
        try:
            return self._supplier.resolve(replace(listed, constraints=(*listed.constraints, *same)), given=wheels)
        except BuildFailedError as error:
            if error.code != "unsatisfiable-requirements" or not same:
                raise
        frameworks = {framework.name for framework in self._setup.target.frameworks}
        kept = (each for each in same if each.name in frameworks)
        pins = self._supplier.resolve(replace(listed, constraints=(*listed.constraints, *kept)), given=wheels)
        others = {pin.name for pin in pins if pin not in lock.requirements}
        names = ", ".join(each.public_text for each in same if each.name in others)
        self._context.progress.say(f"The wheel's dependencies rule out {names}, which it was built with")
        return pins

    def _built_with(self, lock: Lock) -> Iterator[Wanted]:
        versions = {pin.name: pin.version for pin in lock.requirements}
        for each in self._planned.requirements.wanted:
            if parse_requirement(each.text).url:
                yield each
            elif each.name in versions:
                yield Wanted(f"{each.name}=={versions[each.name]}", each.search)

    def _image(self, wheels: Sequence[WheelMetadata]) -> Image:
        """Use the bare image, unless the wheel needs the GPU libraries or the newer glibc of the user's own image."""
        fits = all(self.can_install(tag for text in wheel.tags for tag in parse_tag(text)) for wheel in wheels)
        if self._builder.base and (self._wants_gpu or not fits):
            self._context.progress.say(f"The test runs in {self._builder.base.name}, and not in the bare image")
            return self._builder
        return self._bare_image()

    def _bare_image(self) -> Image:
        return bare_image(self._builder, self._setup.platform.spec, self._setup.glibc)

    def _extra_layers(self, image: Image, left_out: Sequence[str]) -> tuple[list[Mount], dict[str, str]]:
        """Return the mounts and variables that add what a user's machine would have beyond the image."""
        context, env = self._context, {}
        wanted = (
            each.test_layer(self._plan, self._builder, image, left_out, on_gpu=self.on_gpu) for each in TOOLCHAINS
        )
        layers = [layer for layer in wanted if layer]
        if self._test.packages and image.base is None:
            solver = PackageSolver(context.settings, context.progress)
            added = solver.test_layers(self._plan, self._setup.platform, self._test.packages)
            layers += [RuntimeLayer(layer, [f"{layer.prefix}/lib"]) for layer in added]
            env["PATH"] = ":".join([image.path, *(f"{layer.prefix}/bin" for layer in added)])
        if folders := [folder for each in layers for folder in each.library_folders]:
            own = image.base.env.get("LD_LIBRARY_PATH") if image.base else None
            env["LD_LIBRARY_PATH"] = ":".join(filter(None, [own, *folders]))
        return [context.runner.mount_of(each.layer) for each in layers], env


def _top_level_names(wheel: Path) -> set[str]:
    with zipfile.ZipFile(wheel) as archive:
        found = (re.match(r"(\w+)(?:/|\.py$|(?:\.[\w-]+)?\.(?:so|pyd)$)", name) for name in archive.namelist())
        return {match[1] for match in found if match} - NOT_FOR_IMPORT
