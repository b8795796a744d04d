from saxpy._native import devices, nccl_version, saxpy

__all__ = ["devices", "nccl_version", "saxpy"]
