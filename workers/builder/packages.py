"""Solves the conda-forge packages that a recipe names, and sorts them into layers."""

import time
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import TYPE_CHECKING

from pydantic import TypeAdapter

from wheelyard.core.errors import InputError
from wheelyard.core.files import digest_of
from wheelyard.core.platforms import PlatformSpec
from wheelyard.core.progress import Progress
from wheelyard.core.seals import read_sealed, write_sealed
from wheelyard.core.settings import Settings
from wheelyard.images.layers import CURRENT_ASSEMBLY, Layer, LayerRole
from wheelyard.recipes.plans import Plan, subject_of
from wheelyard.workers.platforms.interface import Platform
from wheelyard.workers.toolchains.interface import Toolchain
from wheelyard.workers.toolchains.registry import TOOLCHAINS

if TYPE_CHECKING:
    from wheelyard.images.conda import Solver

_LAYERS = TypeAdapter(list[Layer])


def toolchain_layers(plan: Plan) -> dict[Toolchain, Layer]:
    return {toolchain: layer for toolchain in TOOLCHAINS if (layer := toolchain.layer(plan))}


class PackageSolver:
    """Reuses a solution for WHEELYARD_RESOLUTION_HOURS, so a repeated request gets the same lock."""

    def __init__(self, settings: Settings, progress: Progress, *, refresh: bool = False) -> None:
        self._settings = settings
        self._progress = progress
        self._oldest = time.time() - (0 if refresh else settings.resolution_hours * 3600)

    def builder_layers(self, plan: Plan, platform: Platform) -> list[Layer]:
        sides = platform.sides(plan, partial(self._is_available, plan.glibc, platform.spec))
        libraries = self._cross_libraries(sides.libraries, plan.glibc, platform.spec)
        return [*self._native_layers(sides.native), *libraries, *sides.layers]

    def test_layers(self, plan: Plan, platform: Platform, specs: Sequence[str]) -> list[Layer]:
        """Return the layers with a test's `packages`."""
        of_test = Plan(packages=tuple(specs), platform=plan.platform, gcc=plan.gcc, glibc=plan.glibc)
        sides = platform.sides(of_test, partial(self._is_available, plan.glibc, platform.spec))
        native = [self.standalone_layer(sides.native, sides.native.packages)] if sides.native.packages else []
        return [*native, *self._cross_libraries(sides.libraries, plan.glibc, platform.spec)]

    def _native_layers(self, plan: Plan) -> list[Layer]:
        """Return the toolchains' layers, and a layer for those of the recipe's `packages` that they do not claim."""
        layers, specs = list[Layer](), sorted(plan.packages)
        for toolchain in (toolchain for toolchain in TOOLCHAINS if toolchain.detect(plan)):
            if owned := [spec for spec in specs if toolchain.owns(subject_of("packages", spec) or "")]:
                layers += self._owned_layer(toolchain, plan, owned)
                specs = [spec for spec in specs if spec not in owned]
        return [*layers, *self._shared_layers(plan, specs)]

    def can_solve(self, plan: Plan, platform: Platform) -> bool:
        return _is_solvable(lambda: self.builder_layers(plan, platform))

    def _is_available(self, glibc: str, platform: PlatformSpec, spec: str) -> bool:
        def solve(solver: "Solver") -> list[Layer]:
            role = LayerRole(platform.libraries_layer)
            return [Layer.of(role, role, ())] * _is_solvable(lambda: solver.solve([spec], glibc, platform=platform))

        return bool(self._cached([spec], ["available", platform.name, glibc], solve))

    def _owned_layer(self, toolchain: Toolchain, plan: Plan, specs: Sequence[str]) -> list[Layer]:
        def solve(solver: "Solver") -> list[Layer]:
            layer = toolchain.own_layer(specs, plan, lambda chosen: solver.solve(chosen, plan.glibc))
            return [layer] if layer else []

        return self._cached(specs, [toolchain.name, plan.glibc, plan.platform], solve)

    def _shared_layers(self, plan: Plan, specs: Sequence[str]) -> list[Layer]:
        own = toolchain_layers(plan)
        if not specs:
            return list(own.values())
        limits = [limit for toolchain in TOOLCHAINS for limit in toolchain.solver_limits(plan)]
        assumed = {name: version for each in TOOLCHAINS for name, version in each.virtual_packages(plan).items()}

        def solve(solver: "Solver") -> list[Layer]:
            from wheelyard.images.conda import name_in

            solution = solver.solve(specs, plan.glibc, limits, assumed)
            layers, unclaimed = [], set(map(name_in, specs))
            for toolchain, layer in own.items():
                claimed = {name for name in unclaimed if toolchain.claims(plan, name, solution)}
                merged = {package.name: package for package in (*solution.needed_by(claimed), *layer.packages)}
                layers.append(Layer.of(layer.name, layer.role, merged.values()))
                unclaimed -= claimed
            if unclaimed:
                layers.append(Layer.of(LayerRole.PACKAGES, LayerRole.PACKAGES, solution.needed_by(unclaimed)))
            return layers

        return self._cached(specs, [plan.glibc, limits, assumed, [layer.digest for layer in own.values()]], solve)

    def _cross_libraries(self, libraries: Sequence[str], glibc: str, platform: PlatformSpec) -> list[Layer]:
        specs, role = sorted(libraries), LayerRole(platform.libraries_layer)

        def solve(solver: "Solver") -> list[Layer]:
            return [Layer.of(role, role, solver.solve(specs, glibc, platform=platform).packages.values())]

        return self._cached(specs, [platform.name, glibc], solve) if specs else []

    def standalone_layer(self, plan: Plan, specs: Sequence[str]) -> Layer:
        """Return one layer with these packages, for a job that has none of the optional toolchains."""
        plain = reduce(lambda plan, toolchain: toolchain.turned_off(plan), TOOLCHAINS, plan)
        return self._shared_layers(plain, sorted(specs))[-1]

    def _cached(
        self, specs: Sequence[str], conditions: object, solve: Callable[["Solver"], list[Layer]]
    ) -> list[Layer]:
        settings = self._settings
        key = digest_of([specs, conditions, settings.conda_channel, CURRENT_ASSEMBLY])
        path = settings.cache / "resolutions" / f"packages-{key}.json"
        if (layers := read_sealed(path, _LAYERS, since=self._oldest)) is not None:
            return layers
        from wheelyard.images.conda import Solver  # rattler is slow to load

        self._progress.say(f"Solving for {', '.join(specs)}")
        layers = solve(Solver(settings.conda_channel, settings.cache / "repodata"))
        write_sealed(path, _LAYERS, layers)
        return layers


def _is_solvable(solve: Callable[[], object]) -> bool:
    try:
        solve()
    except InputError as error:
        if error.code != "unsolvable-packages":
            raise
        return False
    return True
