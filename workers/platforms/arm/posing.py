"""The mounts with which a sandbox poses as an Arm machine, so that a project needs no support for cross-compiling."""

import json
import shlex
from functools import partial
from pathlib import Path

from wheelyard.core.errors import BuildFailedError, InputError, ServiceError
from wheelyard.core.files import digest_of, is_inside, sha256_of
from wheelyard.core.kept_folders import kept_folder
from wheelyard.core.platforms import NATIVE, Emulation
from wheelyard.images.emulated import GUEST_FILES, PRELOADED
from wheelyard.images.layers import BASH, FILE_TIME, Image, LayerRole
from wheelyard.workers.inside.native import ELF_MACHINES
from wheelyard.workers.runtime.job_runner import JobRunner
from wheelyard.workers.runtime.paths import OUTPUT, SCRIPT_FOLDER
from wheelyard.workers.sandbox.interface import Mount

_SOURCE = Path(__file__).parents[2] / "inside/emulation.c"


def preloaded_libraries(runner: JobRunner, builder: Image, emulation: Emulation) -> Mount:
    """Mount `emulation.c`, compiled for both processors. Builds share it: no project's code has a part in it."""
    compilers = [layer.digest for layer in builder.layers if layer.kind is LayerRole.COMPILER]
    script = _compiling_script(builder, emulation)
    folder = runner.resources.settings.cache / "environments" / digest_of([compilers, script, sha256_of(_SOURCE)])[:32]
    made = kept_folder(folder, "qemu's starter", partial(_compile, runner, builder, script), FILE_TIME, runner.progress)
    return Mount(made, PRELOADED)


def _compiling_script(builder: Image, emulation: Emulation) -> str:
    macros = {
        "MACHINE": emulation.machine,
        "ELF_MACHINE": ELF_MACHINES[emulation.machine],
        "QEMU": f"{builder.layer(LayerRole.QEMU).prefix}/bin/qemu-execve-{emulation.machine}",
        "PROCESSOR": emulation.processor,
        "GUEST_FILES": f"/{GUEST_FILES}",
    }
    flags = [f"-D{name}={json.dumps(value)}" for name, value in macros.items()]
    flags += ["-O2", "-s", "-shared", "-fPIC", f"{SCRIPT_FOLDER}/{_SOURCE.name}", "-ldl"]
    return "\n".join(
        f"{triplet}-gcc -o {OUTPUT}/{side}.so {shlex.join(flags)}\necho {PRELOADED}/{side}.so >{OUTPUT}/{side}.list"
        for side, triplet in (("host", NATIVE.triplet), ("guest", builder.poses_as.triplet))
    )


def _compile(runner: JobRunner, builder: Image, script: str, folder: Path) -> None:
    def failure(status: int) -> BuildFailedError:
        message = f"The library that starts programs under qemu did not compile (exit code {status})."
        raise ServiceError("emulation-failed", message, "See the log above.")

    folder.mkdir()
    runner.prepare(builder)
    runner.run(builder, [BASH, "-ec", script], mounts=[Mount(folder, OUTPUT, writable=True)], failure=failure)


def python_disguise(runner: JobRunner, builder: Image) -> list[Mount]:
    """The native Python runs the build at full speed, but has the Arm one's headers and sysconfig values."""
    layers = [builder.layer(LayerRole.PYTHON), builder.layer(LayerRole(builder.poses_as.python_layer))]
    native, arm = map(runner.mount_of, layers)
    name, mounts = f"python{layers[0].name.rpartition('-')[2]}", []
    for pattern in (f"include/{name}", f"lib/{name}/_sysconfigdata_*_linux_*-linux-gnu.py"):
        hidden = _file_in(native.source, pattern).relative_to(native.source)
        mounts.append(Mount(_file_in(arm.source, pattern), f"{native.target}/{hidden}"))
    return mounts


def _file_in(layer: Path, pattern: str) -> Path:
    """An edited lock can name any package, and a mount would follow its link out of the layer."""
    if found := [path for path in layer.glob(pattern) if is_inside(layer, path)]:
        return min(found)
    message = f"The layer {layer.name} has no {pattern}."
    raise InputError("image-assembly-failed", message, "Use the unedited lock that came with the wheel.")
