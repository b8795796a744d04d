import torch

from torch_axpy import axpy

for device in ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]:
    x, y = torch.rand(2, 1000, 3, device=device)
    torch.testing.assert_close(axpy(2.5, x.t(), y.t()), 2.5 * x.t() + y.t())
    print(f"axpy is right on {device}, with torch {torch.__version__}")
