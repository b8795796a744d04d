"""The side of the pipeline that `wheelyard build` supplies: there is no queue, and wheels go into a folder."""

from contextlib import suppress
from pathlib import Path

from pydantic import NonNegativeInt, TypeAdapter

from wheelyard.cli.output import target_name
from wheelyard.cli.terminal import TerminalRecorder
from wheelyard.core.channels import install_command
from wheelyard.core.errors import InputError
from wheelyard.core.files import atomic_file, digest_of
from wheelyard.core.grids import GridRequest, UsualGrid
from wheelyard.core.records import Verdict, Wheel
from wheelyard.core.seals import read_sealed, write_sealed
from wheelyard.core.targets import Target
from wheelyard.core.usage import use
from wheelyard.recipes.plans import Plan
from wheelyard.wheels.artifacts import Artifact, Delivery
from wheelyard.wheels.sdists import other_sdist
from wheelyard.wheels.written_wheelhouses import LOCK_SUFFIX
from wheelyard.workers.lock.reading import read_lock
from wheelyard.workers.runtime.resources import WorkerResources

_BYTES = TypeAdapter(NonNegativeInt)


class OutputFolder:
    """The folder of `--out`, which the builds of one command share."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self._written: dict[Path, str] = {}
        self._sdist: Artifact | None = None

    def place_for_sdist(self, sdist: Artifact) -> Path:
        """Raise if another build of the command has written another sdist."""
        self._sdist = self._sdist or sdist
        if sdist != self._sdist:
            raise other_sdist("An earlier build")
        return self.path / sdist.filename

    def place_for(self, wheel: Artifact, variant: str, target: Target) -> Path:
        """Use a subfolder if the name is taken: by a wheel of another variant, Python or platform."""
        folder = self.path
        with suppress(OSError, InputError):
            earlier = read_lock((folder / (wheel.filename + LOCK_SUFFIX)).read_bytes(), wheel.filename)
            if earlier.inputs.variant != variant:
                folder /= variant
        paths = [folder / inner / wheel.filename for inner in ("", target.abi, f"{target.abi}-{target.platform}")]
        return next((path for path in paths if self._written.setdefault(path, wheel.sha256) == wheel.sha256), paths[-1])


class CommandGrid:
    """The builds of one command. Until the first of them has read the source's [matrix], it is the only one."""

    def __init__(self, wanted: GridRequest, first_guess: Target) -> None:
        self.cells = [first_guess]
        self.position = 0
        self._wanted = wanted

    @property
    def target(self) -> Target:
        return self.cells[self.position]

    def settle(self, usual: UsualGrid) -> None:
        if self.position == 0:
            self.cells = self._wanted.targets(usual)


class FolderHost:
    def __init__(
        self, resources: WorkerResources, out: OutputFolder, recorder: TerminalRecorder, source: str, grid: CommandGrid
    ) -> None:
        self._resources = resources
        self._out = out
        self._recorder = recorder
        self._source = source
        self._grid = grid

    @property
    def _memory_file(self) -> Path:
        return self._resources.settings.data / "learned-memory" / digest_of([self._source, self._grid.target.gpu])[:32]

    @property
    def learned_memory(self) -> int:
        return (read_sealed(self._memory_file, _BYTES) or 0) if use(self._memory_file) else 0

    def remember_memory(self, per_job: int) -> None:
        write_sealed(self._memory_file, _BYTES, per_job)

    def choose_target(self, usual: UsualGrid) -> Target:
        grid = self._grid
        grid.settle(usual)
        self._recorder.note(variant=grid.target.variant)
        if len(grid.cells) > 1:
            self._recorder.say(f"Build {grid.position + 1} of {len(grid.cells)}: {target_name(grid.target)}")
        return grid.target

    def check_plan(self, plan: Plan) -> None:
        self._recorder.planned(plan)

    def check_name(self, distribution: str) -> None:
        pass

    def before_building(self, family: str, digest: str) -> None:
        """There is no other build to wait for."""

    def before_verifying(self) -> set[str]:
        return set()

    def check_verdict(self, verdict: Verdict, hashes: set[str]) -> None:
        """The wheel is written whatever the verdict."""

    def deliver(self, delivery: Delivery) -> None:
        sdist_path = self._out.place_for_sdist(delivery.sdist) if delivery.sdist and not delivery.rejection else None
        for wheel in delivery.files:
            if delivery.rejection:
                path = self._resources.settings.data / "rejected" / wheel.sha256[:16] / wheel.filename
            elif sdist_path and wheel is delivery.sdist:
                path = sdist_path
            else:
                path = self._out.place_for(wheel, delivery.variant, self._grid.target)
            lock_path = path.with_name(path.name + LOCK_SUFFIX)
            with atomic_file(path) as file, atomic_file(lock_path) as lock_file:
                file.writelines(self._resources.artifacts.read(wheel.sha256))
                lock_file.write(delivery.lock_file)
            self._recorder.say(f"Kept {path}, for you to look into" if delivery.rejection else f"Wrote {path}")
            self._recorder.wheels.append(
                Wheel(
                    **delivery.facts_of(wheel),
                    url=path.as_uri(),
                    lock_url=lock_path.as_uri(),
                    install_command=install_command(path.name, str(path)),
                )
            )
