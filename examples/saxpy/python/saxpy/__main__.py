import sys

from saxpy import devices, nccl_version, saxpy

if (result := saxpy(2, [1, 2, 3], [10, 20, 30])) != [12, 24, 36]:
    sys.exit(f"saxpy gave {result}")
print(f"saxpy works on the {'GPU' if devices() else 'CPU'}; NCCL: {nccl_version() or 'none'}")
