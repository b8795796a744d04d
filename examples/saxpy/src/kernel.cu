#include <algorithm>

#include "gpu.h"

static __global__ void saxpy(float a, const float *x, float *y, size_t size) {
    size_t index = size_t{blockIdx.x} * blockDim.x + threadIdx.x;
    if (index < size) y[index] += a * x[index];
}

const char *saxpy_on_gpu(float a, const std::vector<float> &x, std::vector<float> &y) {
    const size_t size = x.size(), threads = 256;
    float *both = nullptr;
    cudaError_t status = cudaMallocManaged(&both, 2 * size * sizeof(float));
    if (status != cudaSuccess) return cudaGetErrorString(status);
    std::copy(x.begin(), x.end(), both);
    std::copy(y.begin(), y.end(), both + size);
    saxpy<<<(size + threads - 1) / threads, threads>>>(a, both, both + size, size);
    status = cudaGetLastError();
    if (status == cudaSuccess) status = cudaDeviceSynchronize();
    if (status == cudaSuccess) std::copy(both + size, both + 2 * size, y.begin());
    cudaFree(both);
    return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}
