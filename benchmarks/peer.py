"""Runs cibuildwheel in one of our builder images, with the requirements that our lock has and no network."""

import os
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks.measuring import say
from benchmarks.ours import ROOT
from wheelyard.core.blobs import BlobStore
from wheelyard.core.progress import Progress
from wheelyard.core.settings import load_settings
from wheelyard.core.tags import manylinux_platforms
from wheelyard.core.targets import Target
from wheelyard.images.layers import Image, LayerRole
from wheelyard.workers.builder.setup import default_builder_image
from wheelyard.workers.lock.model import ArchiveSource, LockFile, WheelPin
from wheelyard.workers.runtime.resources import WorkerResources

PROGRAMS = ROOT / ".venv/peers/bin"


def unpack(sdist: Path, target: Path) -> Path:
    shutil.rmtree(target, ignore_errors=True)
    with tarfile.open(sdist) as archive:
        archive.extractall(target, filter="data")
    return next(target.iterdir())


def load_whole(*images: Image) -> None:
    """Let `docker run` find them: a build may have loaded only their hollow forms."""
    sandbox = WorkerResources(load_settings(sandbox="docker")).sandbox
    for image in images:
        sandbox.prepare(image, Progress(say), whole=True)


class Peer:
    def __init__(self, folder: Path, lock_file: LockFile) -> None:
        self._folder = folder
        self.log = folder / "cibuildwheel.log"
        self._lock = lock_file.inputs
        self._image = Image("builder", self._lock.toolchain)
        self._downloads = BlobStore(load_settings().cache / "downloads")
        self._wheels = folder / "requirements"
        self._wheels.mkdir(parents=True, exist_ok=True)
        for pin in (*self._lock.requirements, *(lock_file.tested.requirements if lock_file.tested else ())):
            if isinstance(pin, WheelPin):
                shutil.copyfile(self._downloads.path(pin.sha256), self._wheels / pin.filename)
        self._tested_with = [pin.name for pin in lock_file.tested.requirements] if lock_file.tested else []
        self._download(self._lock.python, "build", "virtualenv")
        (folder / "empty.toml").write_text("[tool.cibuildwheel]\n")
        self.tag = self._image.tag.replace("wheelyard/builder", "wheelyard-benchmark/peer")
        self._add_what_it_expects()

    def unpack_source(self, target: Path) -> Path:
        assert isinstance(self._lock.source, ArchiveSource)
        return unpack(self._downloads.path(self._lock.source.sha256), target)

    def add_pythons(self, pythons: Sequence[str]) -> str:
        """From our images. Returns their identifiers."""
        images = [default_builder_image(Target(python)) for python in pythons]
        for python in pythons:
            self._download(python, "virtualenv", *self._tested_with, *(pin.name for pin in self._lock.requirements))
        self.remove_image()
        self._add_what_it_expects(images)
        return " ".join(f"{Target(python).python_tag}-manylinux_x86_64" for python in pythons)

    def _download(self, python: str, *names: str) -> None:
        options = ["--quiet", "--only-binary=:all:", f"--python-version={python}", f"--dest={self._wheels}"]
        options += [f"--platform={platform}" for platform in manylinux_platforms(28)]
        subprocess.run([sys.executable, "-m", "pip", "download", *options, *names], check=True)

    def build(self, source: Path, options: Mapping[str, str]) -> Path:
        """`options` are variables for cibuildwheel. Returns the wheel."""
        output, target = self._folder / "wheelhouse", self._lock.target
        shutil.rmtree(output, ignore_errors=True)
        variables = {
            "CIBW_BUILD": f"{target.python_tag}-manylinux_x86_64",
            "CIBW_BUILD_FRONTEND": "build",
            "CIBW_DEPENDENCY_VERSIONS": "latest",
            "CIBW_AUDIT_COMMAND": "",
            "CIBW_MANYLINUX_X86_64_IMAGE": self.tag,
            "CIBW_CONTAINER_ENGINE": "docker; create_args: --network none",
            "CIBW_ENVIRONMENT": self.environment(),
        }
        if self._lock.recipe.requires:  # the project does not declare them
            variables["CIBW_BEFORE_BUILD"] = "pip install " + " ".join(pin.name for pin in self._lock.requirements)
            variables["CIBW_BUILD_FRONTEND"] = "build; args: --no-isolation"
        command = [PROGRAMS / "cibuildwheel", "--platform=linux", f"--config-file={self._folder / 'empty.toml'}"]
        with self.log.open("w") as log:
            result = subprocess.run(
                [*command, f"--output-dir={output}"],
                cwd=source,
                env={**os.environ, **variables, **options},
                stdout=log,
                stderr=subprocess.STDOUT,
            )
        if result.returncode != 0:
            raise RuntimeError(f"cibuildwheel failed; see {log.name}")
        return next(output.glob("*.whl"))

    @property
    def requirements(self) -> list[str]:
        return [pin.name for pin in self._lock.requirements]

    def tool_folders(self) -> dict[str, Path]:
        """Return our cache's folder for each of the image's layers that the peer's image has unchanged."""
        layers = [layer for layer in self._image.layers if layer.role not in (LayerRole.SYSTEM, LayerRole.PYTHON)]
        stored = WorkerResources(load_settings()).layers.layers(layers, Progress(say))
        return {str(layer.prefix): layer.folder for layer in stored}

    def environment(self, **more: str) -> str:
        return " ".join(f'{name}="{value}"' for name, value in self.variables(**more).items())

    def variables(self, **more: str) -> dict[str, str]:
        env = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": f"/host{self._wheels}", **self._lock.recipe.env}
        if added := self._image.find(LayerRole.PACKAGES):
            env |= dict.fromkeys(("LIBRARY_PATH", "LD_LIBRARY_PATH"), f"{added.prefix}/lib")
            env |= {"CPATH": f"{added.prefix}/include", "PKG_CONFIG_PATH": f"{added.prefix}/lib/pkgconfig"}
        return env | more

    def remove_image(self) -> None:
        subprocess.run(["docker", "rmi", self.tag], check=True, capture_output=True)

    def _add_what_it_expects(self, others: Sequence[Image] = ()) -> None:
        load_whole(self._image, *others)
        homes = {image.tag: image.python.parents[1] for image in others if image.tag != self._image.tag}
        copies = "\n".join(f"COPY --from={tag} {home} {home}" for tag, home in homes.items())
        pythons = " ".join(f"{home}/bin/python" for home in (self._image.python.parents[1], *homes.values()))
        dockerfile = f"""
FROM {self._image.tag}
USER 0
ENV AUDITWHEEL_PLAT=manylinux_2_28_x86_64
{copies}
COPY . /tmp/wheels
RUN ln -s {self._image.python.parents[1]} /opt/python/cp39-cp39 \
    && for each in {pythons}; do $each -m pip install --no-index --find-links /tmp/wheels build; done
"""
        command = ["docker", "build", "--quiet", "--network=none", f"--tag={self.tag}", "--file=-", str(self._wheels)]
        subprocess.run(command, input=dockerfile.encode(), check=True, capture_output=True)
