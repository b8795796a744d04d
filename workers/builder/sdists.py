"""Makes a source's sdist: the backend's job, and then one that runs no project code and writes it in a fixed form."""

import json
from dataclasses import dataclass
from pathlib import Path

from wheelyard.core.errors import BuildFailedError
from wheelyard.wheels.sdists import SdistMetadata, read_sdist
from wheelyard.workers.builder.building import Builder
from wheelyard.workers.builder.environment import Environment
from wheelyard.workers.builder.instructions import READ_THE_LOG, helper_command
from wheelyard.workers.builder.preparing import PlannedSource, prepared_tree
from wheelyard.workers.lock.model import Recorded
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.runtime.folders import output_files
from wheelyard.workers.runtime.paths import OUTPUT
from wheelyard.workers.sandbox.interface import Mount
from wheelyard.workers.sources.project_files import read_build_system

_RAW_FOLDER, _RAW_NAME = "/sdist", "raw.tar.gz"


@dataclass(frozen=True)
class MadeSdist:
    path: Path
    downloads: tuple[Recorded, ...]


def make_sdist(
    context: BuildContext, builder: Builder, planned: PlannedSource, environment: Environment, *, is_release: bool
) -> MadeSdist:
    image = builder.setup.image
    with prepared_tree(context, image, planned) as tree:
        system = read_build_system(tree, planned.plan)
        left, downloads = builder.build_sdist(tree, planned, system, environment)
    raw, metadata = _only_sdist(left, system.backend)
    output = context.folders.new("out")
    arguments = {"raw": f"{_RAW_FOLDER}/{_RAW_NAME}", "output": OUTPUT, "epoch": planned.source.epoch}
    arguments |= {"name": metadata.name, "version": metadata.version, "backend": system.backend}
    context.runner.run(
        image,
        [*helper_command(image, "sdist_tar"), json.dumps(arguments | {"label": not is_release})],
        mounts=[Mount(context.folders.with_files({_RAW_NAME: raw}), _RAW_FOLDER), Mount(output, OUTPUT, writable=True)],
        failure=lambda _: BuildFailedError("invalid-sdist", f"{raw.name[:200]!r} cannot be read.", READ_THE_LOG),
    )
    return MadeSdist(_only_sdist(output, system.backend)[0], downloads)


def _only_sdist(folder: Path, backend: str) -> tuple[Path, SdistMetadata]:
    found = output_files(folder, "*.tar.gz")
    if len(found) != 1:
        message = f"{backend} left {len(found)} .tar.gz files when asked for an sdist, and must leave one."
        raise BuildFailedError("no-sdist", message, "Check that `python -m build --sdist` works for this project.")
    return found[0], read_sdist(found[0], found[0].name)
