"""The jobs that run in the builder image: environments, backend hooks and the repair."""

import json
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelyard.core.errors import BuildFailedError
from wheelyard.core.targets import Target
from wheelyard.images.layers import FILE_TIME, Image, Role
from wheelyard.service.artifacts import read_wheel
from wheelyard.service.recipes import Recipe
from wheelyard.workers.inside.elf import is_native
from wheelyard.workers.requirements.interpreter import Interpreter
from wheelyard.workers.sandbox.interface import Mount
from wheelyard.workers.sources.project_files import BuildSystem
from wheelyard.workers.workspace import SCRIPT_PACKAGE, Workspace, output_files

PROJECT = "/project"
ENVIRONMENT = "/env"

_JOB_VARIABLES = ("CMAKE_BUILD_PARALLEL_LEVEL", "MAX_JOBS", "NPY_NUM_BUILD_JOBS", "CARGO_BUILD_JOBS")
_LARGEST_ANSWER = 1 << 20
_READ_THE_LOG = "The first error in the log above usually names the cause."


@dataclass(frozen=True)
class Built:
    """Wheels as a backend left them, with the folders that their libraries may still point into."""

    wheels: Sequence[Path]
    native: bool
    epoch: int
    recipe: Recipe
    mounts: Sequence[Mount]
    temporary: Path


class Builder:
    def __init__(self, space: Workspace, target: Target, image: Image) -> None:
        self.target = target
        self.image = image
        self._space = space

    def make_environment(self, wheels: Mapping[str, Path], folder: Path) -> None:
        folder.mkdir()
        self._script(
            "environment",
            {"python": str(self.image.python), "folder": ENVIRONMENT, "wheels": "/wheels", "time": FILE_TIME},
            [Mount(folder, ENVIRONMENT, writable=True), Mount(self._space.folder_of(wheels), "/wheels")],
            ("requirements-not-installed", "The build requirements could not be installed"),
        )

    def ask_backend(self, tree: Path, epoch: int, recipe: Recipe, system: BuildSystem, environment: Path) -> list[str]:
        output = self._space.new_folder("out")
        self._script(
            "backend",
            self._hook_call("requires", epoch, recipe, system),
            [*_project_mounts(tree, environment), Mount(output, "/out", writable=True)],
            ("backend-failed", f"{system.backend} failed when asked for its requirements"),
        )
        answers = [path for path in output_files(output, "requires.json") if path.stat().st_size < _LARGEST_ANSWER]
        try:
            asked = json.loads(answers[0].read_bytes())
        except (IndexError, ValueError):
            asked = None
        if not isinstance(asked, list) or not all(isinstance(text, str) for text in asked):
            raise BuildFailedError(
                "backend-failed",
                f"{system.backend} did not answer with a list of requirements.",
                "get_requires_for_build_wheel must return a list of strings.",
            )
        return asked

    def build(self, tree: Path, epoch: int, recipe: Recipe, system: BuildSystem, environment: Path) -> Built:
        output, temporary = self._space.new_folder("out"), self._space.new_folder("tmp")
        mounts = _project_mounts(tree, environment)
        self._script(
            "backend",
            self._hook_call("wheel", epoch, recipe, system),
            [*mounts, Mount(output, "/out", writable=True)],
            ("build-failed", f"{system.backend} did not build a wheel"),
            temporary,
        )
        wheels = self._wheels_in(output)
        return Built(wheels, any(map(_has_native_code, wheels)), epoch, recipe, mounts, temporary)

    def finish(self, built: Built, build_tag: str | None) -> list[Path]:
        """Repair what is native, then write every wheel in its one normal form."""
        output = self._space.new_folder("out")
        wheels = self._space.folder_of({wheel.name: wheel for wheel in built.wheels})
        glibc = Interpreter.of(self.target, self.image).glibc_minor
        arguments = {
            "wheels": "/wheels",
            "output": "/out",
            "epoch": built.epoch,
            "build_tag": build_tag,
            "policy": f"manylinux_2_{glibc}_x86_64",
            "library_path": built.recipe.env.get("LD_LIBRARY_PATH", ""),
            "prefixes": [str(layer.prefix) for layer in self.image.layers],
        }
        self._script(
            "repair",
            arguments,
            [*built.mounts, Mount(wheels, "/wheels"), Mount(output, "/out", writable=True)],
            ("repair-failed", "The wheel could not be made into a manylinux wheel"),
            built.temporary,
        )
        return self._wheels_in(output)

    def _hook_call(self, hook: str, epoch: int, recipe: Recipe, system: BuildSystem) -> dict[str, object]:
        jobs = str(self._space.jobs)
        env = {
            "PATH": f"{ENVIRONMENT}/bin:{self.image.path}",
            "VIRTUAL_ENV": ENVIRONMENT,
            "SOURCE_DATE_EPOCH": str(epoch),
            "PYTHONDONTWRITEBYTECODE": "1",
            "MAKEFLAGS": f"-j{jobs}",
            **dict.fromkeys(_JOB_VARIABLES, jobs),
            **recipe.env,
        }
        return {
            "hook": hook,
            "python": f"{ENVIRONMENT}/bin/python",
            "folder": str(Path(PROJECT, recipe.package_dir)),
            "backend": system.backend,
            "backend_path": system.backend_path,
            "config_settings": recipe.config_settings,
            "env": env,
            "output": "/out",
        }

    def _script(
        self,
        name: str,
        arguments: Mapping[str, object],
        mounts: Sequence[Mount],
        failure: tuple[str, str],
        temporary: Path | None = None,
    ) -> None:
        code, message = failure
        helper = self.image.layer(Role.HELPERS).prefix / "bin/python"
        self._space.run(
            self.image,
            [str(helper), "-s", "-m", f"{SCRIPT_PACKAGE}.{name}", json.dumps(arguments)],
            mounts=mounts,
            temporary=temporary,
            failure=lambda status: BuildFailedError(code, f"{message} (exit code {status}).", _READ_THE_LOG),
        )

    def _wheels_in(self, output: Path) -> list[Path]:
        wheels = output_files(output, "*.whl")
        if not wheels:
            raise BuildFailedError(
                "no-wheel", "The build ended well but left no wheel.", "Check the project's backend."
            )
        for wheel in wheels:
            read_wheel(wheel, wheel.name)
        return wheels


def _project_mounts(tree: Path, environment: Path) -> list[Mount]:
    return [Mount(tree, PROJECT, writable=True), Mount(environment, ENVIRONMENT)]


def _has_native_code(wheel: Path) -> bool:
    try:
        with zipfile.ZipFile(wheel) as archive:
            return any(is_native(archive.open(member), member.file_size) for member in archive.infolist())
    except Exception as error:  # zipfile passes on whatever a decompressor raises
        raise BuildFailedError(
            "invalid-wheel", f"{wheel.name} cannot be read: {error}.", "Check how the project makes its wheel."
        ) from error
