"""A project that is built against torch, and a report as `torch.utils.collect_env` prints it."""

from support.projects import make_wheel
from wheelyard.core.errors import BuildFailedError, ServiceError, SkippedError
from wheelyard.core.targets import variant_of

USUAL_GRID = """
[matrix]
python = ["3.11", "3.12"]
cuda = ["12.9", "13.0"]
against = ["torch==2.9", "torch==2.10"]
exclude = [{ python = "3.11", cuda = "13.0", against = "torch==2.10" }]
"""
SKIPPED = SkippedError("no-framework-wheel", "torch 2.9 has no wheel for CUDA 13.0.", "Choose another version.")
FAILED = BuildFailedError("build-failed", "nvcc ran out of memory.", "Lower `jobs` in the recipe.")
ERRORED = ServiceError("worker-lost", "The worker stopped answering.", "Retry the build.")


def report(torch="2.10.0+cu129", cuda="12.9", python="3.12.7", glibc="2.35", driver="575.57.08", numpy="2.3.1"):
    return f"""\
Collecting environment information...
PyTorch version: {torch}
Is debug build: False
CUDA used to build PyTorch: {cuda}
ROCM used to build PyTorch: N/A

OS: Ubuntu 22.04.5 LTS (x86_64)
GCC version: (Ubuntu 11.4.0-1ubuntu1~22.04) 11.4.0
Libc version: glibc-{glibc}

Python version: {python} | packaged by conda-forge | (main, Oct  4 2024, 16:05:46) [GCC 13.3.0] (64-bit runtime)
Python platform: Linux-6.8.0-52-generic-x86_64-with-glibc{glibc}
Is CUDA available: True
CUDA runtime version: 11.5.119
GPU models and configuration:
GPU 0: NVIDIA L4
Nvidia driver version: {driver}
cuDNN version: Could not collect

CPU:
Architecture:                         x86_64
CPU op-mode(s):                       32-bit, 64-bit

Versions of relevant libraries:
[pip3] numpy=={numpy}
[pip3] torch=={torch}
[conda] numpy                     1.26.4          py312hc5e2394_0
[conda] pytorch                   2.2.2           py3.12_cuda11.8_cudnn8.7.0_0    pytorch
"""


def publish_cell(site, cuda, torch, python="3.12", version="1.0", project="demo", requires_python=None):
    variant = variant_of(cuda, [f"torch=={torch}"])
    tag = "cp{0}-cp{0}-manylinux_2_28_x86_64".format(python.replace(".", ""))
    local = ("." if "+" in version else "+") + variant.replace("-", ".")
    wheel = make_wheel(site.folder, project, version + local, tag=tag, requires_python=requires_python)
    axes = {"python": python, "gpu": bool(cuda), "cuda": cuda, "against": f"torch=={torch}"}
    return site.publish(wheel, variant=variant, project=project, ref=f"v{version.partition('+')[0]}", **axes)


def end_cells(site, outcomes):
    """End a queued build with each outcome, of which None is success. Return their ids."""
    ids = []
    for outcome in outcomes:
        claim = site.claim()
        claim.finish(outcome)
        ids.append(claim.build.id)
    return ids
