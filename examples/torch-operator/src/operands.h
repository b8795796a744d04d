#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_like.h>

struct Operands {
  at::Tensor x, y, result;
};

inline Operands operands_of(const at::Tensor& x, const at::Tensor& y) {
  TORCH_CHECK(x.sizes() == y.sizes() && x.device() == y.device(), "x and y must have one shape and one device");
  TORCH_CHECK(x.scalar_type() == at::kFloat && y.scalar_type() == at::kFloat, "x and y must be float32");
  at::Tensor dense_x = x.contiguous();
  return {dense_x, y.contiguous(), at::empty_like(dense_x)};
}
