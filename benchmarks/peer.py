"""Runs cibuildwheel in one of our builder images, with the requirements that our lock has and no network."""

import os
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Mapping
from pathlib import Path

from benchmarks.ours import ROOT
from wheelyard.core.blobs import BlobStore
from wheelyard.images.layers import Image, Role
from wheelyard.service.settings import load_settings
from wheelyard.workers.lock import ArchiveSource, LockFile, WheelPin

PROGRAMS = ROOT / ".venv/peers/bin"


class Peer:
    def __init__(self, folder: Path, lock_file: LockFile) -> None:
        self._folder = folder
        self._lock = lock_file.inputs
        self._image = Image("builder", self._lock.toolchain)
        self._downloads = BlobStore(load_settings().cache / "downloads")
        self._wheels = folder / "requirements"
        self._wheels.mkdir(parents=True, exist_ok=True)
        for pin in (*self._lock.requirements, *(lock_file.tested.requirements if lock_file.tested else ())):
            if isinstance(pin, WheelPin):
                shutil.copyfile(self._downloads.path(pin.sha256), self._wheels / pin.filename)
        options = ["--quiet", "--only-binary=:all:", f"--python-version={self._lock.python}", f"--dest={self._wheels}"]
        subprocess.run([sys.executable, "-m", "pip", "download", *options, "build", "virtualenv"], check=True)
        (folder / "empty.toml").write_text("[tool.cibuildwheel]\n")
        self.tag = self._image.tag.replace("wheelyard/builder", "wheelyard-benchmark/peer")
        self._add_what_it_expects()

    def unpack_source(self, target: Path) -> Path:
        assert isinstance(self._lock.source, ArchiveSource)
        shutil.rmtree(target, ignore_errors=True)
        with tarfile.open(self._downloads.path(self._lock.source.sha256)) as archive:
            archive.extractall(target, filter="data")
        return next(target.iterdir())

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
            "CIBW_ENVIRONMENT": " ".join(f'{name}="{value}"' for name, value in self.environment().items()),
        }
        if self._lock.recipe.requires:  # the project does not declare them
            variables["CIBW_BEFORE_BUILD"] = "pip install " + " ".join(pin.name for pin in self._lock.requirements)
            variables["CIBW_BUILD_FRONTEND"] = "build; args: --no-isolation"
        command = [PROGRAMS / "cibuildwheel", "--platform=linux", f"--config-file={self._folder / 'empty.toml'}"]
        with (self._folder / "cibuildwheel.log").open("w") as log:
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

    def environment(self) -> dict[str, str]:
        env = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": f"/host{self._wheels}", **self._lock.recipe.env}
        if added := self._image.find(Role.PACKAGES):
            env |= dict.fromkeys(("LIBRARY_PATH", "LD_LIBRARY_PATH"), f"{added.prefix}/lib")
            env |= {"CPATH": f"{added.prefix}/include", "PKG_CONFIG_PATH": f"{added.prefix}/lib/pkgconfig"}
        return env

    def remove_image(self) -> None:
        subprocess.run(["docker", "rmi", self.tag], check=True, capture_output=True)

    def _add_what_it_expects(self) -> None:
        dockerfile = f"""
FROM {self._image.tag}
USER 0
ENV AUDITWHEEL_PLAT=manylinux_2_28_x86_64
COPY . /tmp/wheels
RUN ln -s {self._image.python.parents[1]} /opt/python/cp39-cp39 \
    && python -m pip install --no-index --find-links /tmp/wheels build && rm -r /tmp/wheels
"""
        command = ["docker", "build", "--quiet", "--network=none", f"--tag={self.tag}", "--file=-", str(self._wheels)]
        subprocess.run(command, input=dockerfile.encode(), check=True, stdout=subprocess.DEVNULL)
