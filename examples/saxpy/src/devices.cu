#include <nccl.h>

#include "gpu.h"

int device_count() {
    int count = 0;
    return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

int nccl_version() {
    int version = 0;
    ncclGetVersion(&version);
    return version;
}
