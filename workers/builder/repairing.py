"""The job that bundles a wheel's libraries, surveys its files and writes its zip in a fixed form."""

import json
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from wheelyard.core.errors import BuildFailedError
from wheelyard.core.files import digest_of
from wheelyard.core.frameworks import Framework
from wheelyard.images.layers import LayerRole
from wheelyard.workers.builder.instructions import READ_THE_LOG, helper_command
from wheelyard.workers.builder.outputs import read_json, valid_wheels
from wheelyard.workers.builder.preparing import PlannedSource
from wheelyard.workers.builder.setup import BuilderSetup
from wheelyard.workers.builder.standby import Standby
from wheelyard.workers.inspection.survey import BuildReport, Survey, WheelSurvey
from wheelyard.workers.platforms.interface import RepairRefusal
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.runtime.folders import link_files
from wheelyard.workers.runtime.paths import OUTPUT, WHEELS
from wheelyard.workers.sandbox.interface import Mount
from wheelyard.workers.sidecars.compiler_cache import CompilerCache

_DEFLATED = "/deflated"


class RepairJob:
    """It has the build's mounts and /tmp, since the wheel's libraries may still be there."""

    def __init__(
        self,
        context: BuildContext,
        setup: BuilderSetup,
        mounts: Sequence[Mount],
        temporary: Path,
        requirement_wheels: Iterable[str],
        cache: CompilerCache | None = None,
    ) -> None:
        image = setup.image
        self._setup = setup
        self._budget = context.budget
        self._cache = cache
        self._repair = setup.platform.repair_setup(image, requirement_wheels)
        self._wheels, self._output = context.folders.new("wheels"), context.folders.new("out")
        mounts = [*mounts, Mount(self._wheels, WHEELS), Mount(self._output, OUTPUT, writable=True)]
        mounts += [Mount(cache.deflated_folder, _DEFLATED, writable=True)] if cache else []
        # Use our patchelf, even if the recipe or its image has another.
        env = {"PATH": f"{image.layer(LayerRole.TOOLS).prefix}/bin:{image.path}", **self._repair.env}
        command = helper_command(image, self._repair.script)
        self._new_job = partial(Standby, context, image, command, mounts, env=env, temporary=temporary)
        self._job: Standby | None = None
        self._refusal: RepairRefusal | None = None

    def start(self, *, early: bool = False) -> Standby:
        """Start the sandbox, unless it is already waiting. That may be done while the build still runs."""
        if self._job is None or not self._job.is_waiting:
            if self._cache:
                self._cache.deflated_folder.mkdir(parents=True, exist_ok=True)
            self._job = self._new_job(early)
        return self._job

    def discard(self) -> None:
        if self._job:
            self._job.discard()

    def run(
        self, wheels: Sequence[Path], planned: PlannedSource, report: BuildReport, build_tag: str | None
    ) -> tuple[list[Path], Survey]:
        setup, newer_runtime = self._setup, self._setup.image.own(LayerRole.NEWER_RUNTIME)
        link_files(self._wheels, {wheel.name: wheel for wheel in wheels})
        arguments = {
            "wheels": WHEELS,
            "output": OUTPUT,
            "epoch": planned.source.epoch,
            "build_tag": build_tag,
            "python_tag": setup.target.python_tag,
            "abi": setup.target.abi,
            # We do not know the glibc of a user's image, so auditwheel chooses the tag.
            "policy": "auto" if setup.image.base else setup.platform.wheel_platforms(setup.glibc)[0],
            "library_path": ":".join(filter(None, [report.library_path, *self._repair.library_folders])),
            "excluded": setup.platform.excluded_libraries(planned.plan, setup.toolchains),
            "ignored": planned.plan.repair.ignore,
            "strip": bool(planned.plan.repair.strip),
            "frameworks": {each.name: each.requirement for each in map(Framework.parse, planned.plan.against)},
            "label": planned.plan.variant,
            "prefixes": [str(layer.prefix) for layer in self._repair.layers],
            "newer_runtime": str(newer_runtime.prefix) if newer_runtime else None,
            "jobs": self._budget.jobs,
            "kept_streams": self._kept_streams(),
        }
        self.start().go({"arguments": json.dumps(arguments)}, self._failure, self._watch)
        repaired = valid_wheels(self._output)
        surveys = read_json(self._output, "survey.json", tuple[WheelSurvey, ...]) or ()
        if not repaired or sorted(survey.filename for survey in surveys) != [wheel.name for wheel in repaired]:
            raise BuildFailedError(
                "repair-failed",
                f"{', '.join(wheel.name for wheel in wheels)} did not each give one repaired wheel.",
                "If the build leaves several copies of a wheel, name one with `wheels` in the recipe.",
            )
        return repaired, Survey(report=report, wheels=surveys)

    def _kept_streams(self) -> dict[str, object] | None:
        image = self._setup.image
        # An image of the user's own can set variables that make Python load another zlib.
        compressor = digest_of([image.layer(LayerRole.HELPERS).digest, image.base.id if image.base else None])
        return (
            {"folder": _DEFLATED, "size": self._cache.deflated_size, "compressor": compressor} if self._cache else None
        )

    def _watch(self, output: str) -> None:
        self._refusal = self._setup.platform.repair_refusal(output) or self._refusal

    def _failure(self, _status: int) -> BuildFailedError:
        message = f"The wheel could not be made into a {self._setup.platform.wheel_kind} wheel"
        if self._refusal:
            return BuildFailedError("repair-failed", f"{message}: {self._refusal.reason}.", self._refusal.hint)
        return BuildFailedError("repair-failed", f"{message}.", READ_THE_LOG)
