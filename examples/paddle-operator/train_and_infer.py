"""Trains a linear model through the operator, saves it, and infers with what was saved."""

import numpy as np
import paddle
from paddle import inference
from paddle_linear import linear

WEIGHTS, BIAS = np.array([2, -3, 0.5], "float32"), 1.5


class Model(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.weights = self.create_parameter([3], default_initializer=paddle.nn.initializer.Constant(0))
        self.bias = self.create_parameter([1], is_bias=True)

    def forward(self, x):
        return linear(x, self.weights, self.bias)


def train(samples):
    model = Model()
    optimizer = paddle.optimizer.SGD(0.1, model.parameters())
    x, y = paddle.to_tensor(samples), paddle.to_tensor(samples @ WEIGHTS + BIAS)
    losses = []
    for _ in range(200):
        loss = paddle.nn.functional.mse_loss(model(x), y)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        losses.append(float(loss))
    print(f"The loss fell from {losses[0]:.3g} to {losses[-1]:.3g}")
    assert losses[-1] < losses[0] / 1000
    np.testing.assert_allclose([*model.weights.numpy(), *model.bias.numpy()], [*WEIGHTS, BIAS], atol=1e-3)
    return model


def check_input_gradient(model, samples):
    """Training never asks for this one, but a layer in front of the operator would."""
    x = paddle.to_tensor(samples, stop_gradient=False)
    model(x).sum().backward()
    np.testing.assert_allclose(x.grad.numpy(), np.broadcast_to(WEIGHTS, samples.shape), atol=1e-3)


def infer(prefix, samples):
    predictor = inference.create_predictor(inference.Config(f"{prefix}.json", f"{prefix}.pdiparams"))
    [y] = predictor.run([paddle.to_tensor(samples)])
    return y.numpy()


samples = np.random.default_rng(0).standard_normal((72, 3), dtype="float32")
seen, unseen = samples[:64], samples[64:]
model = train(seen)
check_input_gradient(model, seen)
paddle.jit.save(model, "saved/linear", input_spec=[paddle.static.InputSpec([None, 3], "float32")])
np.testing.assert_allclose(infer("saved/linear", unseen), unseen @ WEIGHTS + BIAS, atol=1e-2)
print("The saved model infers correctly")
