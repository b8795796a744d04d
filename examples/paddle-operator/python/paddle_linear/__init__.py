from pathlib import Path

# This loads Paddle's libraries, which ours needs and does not carry.
from paddle import _C_ops
from paddle.utils.cpp_extension import load_op_meta_info_and_register_op

load_op_meta_info_and_register_op(str(Path(__file__).with_name("liblinear.so")))


def linear(x, weights, bias):
    """x @ weights + bias, for float32 tensors on the CPU."""
    return _C_ops._run_custom_op("wheelyard_linear", x, weights, bias)[0]
