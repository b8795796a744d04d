#include <Python.h>

#include <torch/library.h>

#include "operands.h"

static at::Tensor axpy_on_cpu(double a, const at::Tensor& given_x, const at::Tensor& given_y) {
  auto [x, y, result] = operands_of(given_x, given_y);
  const float *xs = x.data_ptr<float>(), *ys = y.data_ptr<float>();
  float* out = result.data_ptr<float>();
  for (int64_t i = 0, count = result.numel(); i < count; ++i) out[i] = static_cast<float>(a) * xs[i] + ys[i];
  return result;
}

TORCH_LIBRARY(wheelyard, library) { library.def("axpy(float a, Tensor x, Tensor y) -> Tensor"); }
TORCH_LIBRARY_IMPL(wheelyard, CPU, library) { library.impl("axpy", axpy_on_cpu); }

// The module is empty. Importing it loads this library, which registers the operator.
PyMODINIT_FUNC PyInit__native() {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_native"};
  return PyModule_Create(&definition);
}
