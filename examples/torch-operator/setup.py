from setuptools import setup
from torch.utils.cpp_extension import CUDA_HOME, BuildExtension, CppExtension, CUDAExtension

if CUDA_HOME:
    extension = CUDAExtension("torch_axpy._native", ["src/axpy.cpp", "src/axpy_cuda.cu"])
else:
    extension = CppExtension("torch_axpy._native", ["src/axpy.cpp"])

setup(ext_modules=[extension], cmdclass={"build_ext": BuildExtension})
