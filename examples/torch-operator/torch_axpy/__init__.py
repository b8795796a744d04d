import torch

from torch_axpy import _native  # noqa: F401 (it registers the operator)


def axpy(a, x, y):
    """a * x + y, for float32 tensors."""
    return torch.ops.wheelyard.axpy(a, x, y)
