// y = x · weights + bias, for x of [rows, columns], weights of [columns] and bias of [1].
#include <vector>

#include "paddle/extension.h"

using paddle::DataType;
using paddle::Tensor;
using Shape = std::vector<int64_t>;

static std::vector<Tensor> forward(const Tensor &x, const Tensor &weights, const Tensor &bias) {
    for (const Tensor *input : {&x, &weights, &bias})
        PD_CHECK(input->is_cpu() && input->dtype() == DataType::FLOAT32, "linear takes float32 tensors on the CPU");
    PD_CHECK(x.shape().size() == 2 && weights.shape() == Shape{x.shape()[1]} && bias.shape() == Shape{1},
             "linear takes one weight for each column of x, and one bias");

    const int64_t rows = x.shape()[0], columns = x.shape()[1];
    Tensor y = paddle::empty({rows}, x.dtype(), x.place());
    const float *xs = x.data<float>(), *ws = weights.data<float>();
    for (int64_t row = 0; row < rows; row++) {
        float sum = *bias.data<float>();
        for (int64_t column = 0; column < columns; column++) sum += xs[row * columns + column] * ws[column];
        y.data<float>()[row] = sum;
    }
    return {y};
}

static std::vector<Tensor> backward(const Tensor &x, const Tensor &weights, const Tensor &y_grad) {
    const int64_t rows = x.shape()[0], columns = x.shape()[1];
    Tensor x_grad = paddle::empty_like(x);
    Tensor weights_grad = paddle::full({columns}, 0, x.dtype(), x.place());
    Tensor bias_grad = paddle::full({1}, 0, x.dtype(), x.place());
    const float *xs = x.data<float>(), *ws = weights.data<float>(), *slopes = y_grad.data<float>();
    float *dx = x_grad.data<float>(), *dw = weights_grad.data<float>(), *db = bias_grad.data<float>();
    for (int64_t row = 0; row < rows; row++) {
        *db += slopes[row];
        for (int64_t column = 0; column < columns; column++) {
            dx[row * columns + column] = slopes[row] * ws[column];
            dw[column] += slopes[row] * xs[row * columns + column];
        }
    }
    return {x_grad, weights_grad, bias_grad};
}

// A saved model is a static graph, which must know these without running the operator.
static std::vector<Shape> shape_of(const Shape &x, const Shape &, const Shape &) { return {Shape{x.at(0)}}; }
static std::vector<DataType> type_of(DataType x, DataType, DataType) { return {x}; }

PD_BUILD_OP(wheelyard_linear)
    .Inputs({"X", "Weights", "Bias"})
    .Outputs({"Y"})
    .SetKernelFn(PD_KERNEL(forward))
    .SetInferShapeFn(PD_INFER_SHAPE(shape_of))
    .SetInferDtypeFn(PD_INFER_DTYPE(type_of));

PD_BUILD_GRAD_OP(wheelyard_linear)
    .Inputs({"X", "Weights", paddle::Grad("Y")})
    .Outputs({paddle::Grad("X"), paddle::Grad("Weights"), paddle::Grad("Bias")})
    .SetKernelFn(PD_KERNEL(backward));
