"""A trainable backend in plain NumPy, and tasks for it. Tests copy this into a project as user code."""

import numpy as np

from dntest.plugin import Backend, Metric
from dntest.tasks import Classification


class LinearBackend(Backend):
    def __init__(self, path):
        self.weights = np.load(path)

    def forward(self, x):
        return x.reshape(len(x), -1) @ self.weights

    def vjp(self, x, cotangent, layers=(), wrt=None):
        outputs = self.forward(x)
        return outputs, [], (cotangent(outputs)[0] @ self.weights.T).reshape(x.shape)

    def start_training(self, learning_rate):
        def step(x, loss_gradient):
            self.weights = self.weights - learning_rate * x.reshape(len(x), -1).T @ loss_gradient(self.forward(x))

        return step

    def reset(self, random):
        self.weights = random.normal(0, 0.01, self.weights.shape).astype(np.float32)

    def get_weights(self):
        return [self.weights]

    def set_weights(self, weights):
        (self.weights,) = weights

    def save(self, stem):
        np.save(stem, self.weights)


class Reluctant(Classification):
    """Predicts class 0 unless another class leads it by 3 logits."""

    method: str = ""

    def predictions(self, outputs):
        return (outputs + 3 * (np.arange(outputs.shape[1]) == 0)).argmax(axis=1)


class Shadowing(Reluctant):
    def define_metrics(self):
        return {"accuracy": Metric("Another accuracy.", np.mean, self.errors)}
