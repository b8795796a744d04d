#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/library.h>

#include "operands.h"

namespace {

constexpr int kThreads = 256;

__global__ void axpy(int64_t count, float a, const float* x, const float* y, float* result) {
  int64_t i = static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < count) result[i] = a * x[i] + y[i];
}

at::Tensor axpy_on_gpu(double a, const at::Tensor& x, const at::Tensor& y) {
  c10::cuda::CUDAGuard on_device(x.device());
  Operands each = operands_of(x, y);
  if (int64_t count = each.result.numel()) {
    axpy<<<(count + kThreads - 1) / kThreads, kThreads, 0, at::cuda::getCurrentCUDAStream()>>>(
        count, a, each.x.data_ptr<float>(), each.y.data_ptr<float>(), each.result.data_ptr<float>());
    C10_CUDA_KERNEL_LAUNCH_CHECK();
  }
  return each.result;
}

}  // namespace

TORCH_LIBRARY_IMPL(wheelyard, CUDA, library) { library.impl("axpy", axpy_on_gpu); }
