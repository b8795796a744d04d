"""Chooses the builder image that a plan calls for."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from pydantic import TypeAdapter, ValidationError

from wheelyard.core.files import digest_of, write_atomically
from wheelyard.core.targets import Target
from wheelyard.images.layers import Image, Layer, builder_image, locked_layer, own_builder_image
from wheelyard.service.recipes.plans import Plan
from wheelyard.workers.requirements.interpreter import Interpreter
from wheelyard.workers.workspace import Workspace

_LAYERS = TypeAdapter(tuple[Layer, ...])


@dataclass(frozen=True)
class Toolchain:
    target: Target
    image: Image
    glibc: str

    @cached_property
    def interpreter(self) -> Interpreter:
        return Interpreter.of(self.target, self.image, self.glibc)


def choose_toolchain(space: Workspace, target: Target, plan: Plan, *, refresh: bool) -> Toolchain:
    if plan.image:
        base = space.sandbox.own_image(plan.image, space.progress)
        image = own_builder_image(target, base, added_layers(space, plan, plan.packages, None, refresh))
    else:
        image = builder_image(
            target, plan.gcc, plan.glibc, added_layers(space, plan, plan.packages, plan.cuda, refresh)
        )
    return Toolchain(target, image, plan.glibc)


def added_layers(
    space: Workspace, plan: Plan, packages: Sequence[str], cuda: str | None, refresh: bool
) -> tuple[Layer, ...]:
    """A solution is kept as long as one for Python requirements is."""
    toolkit = (locked_layer(f"cuda-{cuda}"),) if cuda else ()
    if not packages:
        return toolkit
    settings, specs = space.settings, sorted(packages)
    key = digest_of([specs, plan.gcc, plan.glibc, [layer.digest for layer in toolkit], settings.conda_channel])
    path = settings.cache / "resolutions" / f"packages-{key}.json"
    try:
        if not refresh and time.time() - path.stat().st_mtime < settings.resolution_hours * 3600:
            return _LAYERS.validate_json(path.read_bytes())
    except (FileNotFoundError, ValidationError):
        pass
    from wheelyard.images.additions import solve_additions  # rattler is slow to load
    from wheelyard.images.conda import Solver

    space.progress.say(f"Solving for {', '.join(specs)}")
    solver = Solver(settings.conda_channel, settings.cache / "repodata")
    layers = solve_additions(solver, specs, gcc=plan.gcc, glibc=plan.glibc, cuda=cuda)
    write_atomically(path, _LAYERS.dump_json(layers).decode())
    return layers
