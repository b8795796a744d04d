"""Chooses the wheel of each framework that a build is against, or says why there can be none."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from wheelyard.core.errors import BuildFailedError, SkippedError
from wheelyard.core.frameworks import Framework
from wheelyard.recipes.requirements import Requirements, Search, Wanted
from wheelyard.workers.builder.preparing import PlannedSource
from wheelyard.workers.frameworks.cuda_builds import (
    INDEXES_SETTING,
    DeviceSupport,
    device_support,
    indexes_for,
    require_same_cuda,
)
from wheelyard.workers.frameworks.cxx_abi import CxxAbi, cxx_abi_of
from wheelyard.workers.lock.model import WheelPin
from wheelyard.workers.requirements.supplier import RequirementSupplier
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.sources.project_files import BuildSystem, read_toml, value_at


@dataclass(frozen=True)
class ChosenFramework:
    pin: WheelPin
    search: Search
    devices: DeviceSupport
    abi: CxxAbi

    @property
    def wanted(self) -> Wanted:
        return Wanted(f"{self.pin.name}=={self.pin.version}", self.search)

    def __str__(self) -> str:
        return f"{self.pin.name} {self.pin.version}"


@dataclass(frozen=True)
class FrameworkChooser:
    context: BuildContext
    supplier: RequirementSupplier
    planned: PlannedSource
    system: BuildSystem
    tree: Path

    def choose(self, framework: Framework) -> ChosenFramework:
        """Its dependencies are left for later: they can be gigabytes, which a skipped build should not download."""
        search = self._search_for(framework)
        pin = self._newest_wheel(framework, search)
        devices = device_support(self.supplier.metadata(pin), self.supplier.interpreter)
        require_same_cuda(f"{pin.name} {pin.version}", devices, self.planned.plan)
        record = self.context.settings.cache / "resolutions" / f"abi-{pin.sha256}.json"
        abi = cxx_abi_of(self.supplier.wheel_files([pin])[pin.filename], record, self.context.progress)
        return ChosenFramework(pin, search, devices, abi)

    def _search_for(self, framework: Framework) -> Search:
        """If the recipe's `requires` names an index for it, that is used where the admin has named none."""
        listed = self.planned.requirements
        search = next((each.search for each in listed.wanted if each.name == framework.name), listed.search)
        return replace(
            search.with_options([("--only-binary", framework.name)]),
            dependencies=True,
            framework=framework.name,
            framework_indexes=indexes_for(self.planned.plan, self.context.settings),
        )

    def _newest_wheel(self, framework: Framework, search: Search) -> WheelPin:
        alone = replace(search, dependencies=False)
        limits = tuple(each for each in self._asked_by_project() if each.name == framework.name)
        try:
            # A cross build needs that version for both platforms: it runs one, and its wheel is tested with the other.
            [for_target] = self.supplier.resolve(Requirements((Wanted(framework.requirement, alone),), limits))
            same = Wanted(f"{framework.name}=={for_target.version}", alone)
            [pin] = self.supplier.resolve_for_builder(Requirements((same,), limits))
        except BuildFailedError as error:
            if error.code != "unsatisfiable-requirements":
                raise
            hint = f"Choose another version or Python, or name an index that has it in {INDEXES_SETTING}."
            if own := [each.public_text for each in limits if each.text.strip() != each.name]:
                hint = f"The project itself requires {' and '.join(dict.fromkeys(own))}. {hint}"
            message = f"No wheel of {framework.name} {framework.series} fits this build. {error.message}"
            raise SkippedError("no-framework-wheel", message, hint) from None
        if not isinstance(pin, WheelPin):
            message = f"The project requires {framework.name} from a source archive or repository."
            raise SkippedError("no-framework-wheel", message, "Build it without `against`.")
        return pin

    def _asked_by_project(self) -> Iterator[Wanted]:
        """The request replaces what a recipe pins, but not what the project says that it needs."""
        if not self.planned.requirements.replaces_declared:
            yield from map(Wanted, self.system.requires)
        project = read_toml(self.tree, f"{self.planned.plan.package_dir}/pyproject.toml")
        if isinstance(dependencies := value_at(project, "project", "dependencies"), list):
            yield from (Wanted(text) for text in dependencies if isinstance(text, str))
