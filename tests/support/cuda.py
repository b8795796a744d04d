import re
import zipfile

from support.commands import run
from wheelyard.core.progress import Progress
from wheelyard.core.settings import Settings
from wheelyard.images.layers import locked_layer
from wheelyard.workers.runtime.resources import WorkerResources

KERNEL = """
__global__ void fill(int *values) { values[threadIdx.x] = 42; }
extern "C" void launch(int *values) { fill<<<1, 32>>>(values); }
"""


def toolkit_folder(version, data):
    [layer] = WorkerResources(Settings(data=data)).layers.layers([locked_layer(f"cuda-{version}")], Progress(print))
    return layer.folder


def device_code_in(wheel, folder):
    """What NVIDIA's own tool lists, run here and not by the product."""
    cuobjdump = toolkit_folder("12.9", folder) / "bin/cuobjdump"
    with zipfile.ZipFile(wheel) as archive:
        libraries = [archive.extract(name, folder) for name in archive.namelist() if name.endswith(".so")]
    listing = "".join(run(cuobjdump, "-lelf", "-lptx", library) + "\n" for library in libraries)
    return set(re.findall(r"\.(sm_\w+\.(?:cubin|ptx))$", listing, re.MULTILINE))
