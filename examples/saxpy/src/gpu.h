#pragma once

#include <vector>

int device_count();
int nccl_version();
// Returns null, or what went wrong.
const char *saxpy_on_gpu(float a, const std::vector<float> &x, std::vector<float> &y);
