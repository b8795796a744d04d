"""Starts Wine for the test of a Windows wheel."""

from functools import partial
from pathlib import Path

from wheelyard.core.errors import BuildFailedError, ServiceError
from wheelyard.core.files import digest_of, sha256_of
from wheelyard.core.kept_folders import kept_folder
from wheelyard.images.layers import BASH, FILE_TIME, Image, LayerRole
from wheelyard.workers.runtime.job_runner import JobRunner
from wheelyard.workers.runtime.paths import SCRIPT_FOLDER
from wheelyard.workers.sandbox.interface import Mount

_PREFIX = "/wine"
_SCRIPT = Path(__file__).parents[2] / "inside/wine.sh"


def wine_command(image: Image, task: str) -> list[str]:
    return [BASH, f"{SCRIPT_FOLDER}/{_SCRIPT.name}", task, str(image.layer(LayerRole.WINDOWS_PYTHON).prefix)]


def wine_prefix(runner: JobRunner, image: Image) -> Mount:
    """Mount Wine's drive C and registry. All tests share them: they are slow to make, by no project's code."""
    folder = runner.resources.settings.cache / "environments" / digest_of([image.digest, sha256_of(_SCRIPT)])[:32]
    made = kept_folder(folder, "Wine's files", partial(_prepare, runner, image), FILE_TIME, runner.progress)
    return Mount(made, _PREFIX)


def _prepare(runner: JobRunner, image: Image, folder: Path) -> None:
    def failure(status: int) -> BuildFailedError:
        raise ServiceError("wine-failed", f"Wine does not run here (exit code {status}).", "See the log above.")

    runner.progress.say("Setting Wine up")
    folder.mkdir()
    runner.run(image, wine_command(image, "prepare"), mounts=[Mount(folder, _PREFIX, writable=True)], failure=failure)
