"""Small models for the tests of APGD, Square and their cascade."""

import numpy as np

from dntest.methods.generators.base import Sources
from dntest.plugin import Backend
from tests.support import as_model, context_of


class Linear(Backend):
    """Its gradient is that of `claimed` weights, which need not be its own. It counts the inputs that it sees."""

    def __init__(self, weights, bias=0, claimed=None):
        self.weights, self.bias, self.seen = np.float32(weights), np.float32(bias), 0
        self.claimed = self.weights if claimed is None else np.float32(claimed)

    def forward(self, x):
        self.seen += len(x)
        return x.reshape(len(x), -1) @ self.weights + self.bias

    __call__ = forward

    def vjp(self, x, cotangent, layers=(), wrt=None):
        outputs = self.forward(x)
        return outputs, [], (cotangent(outputs)[0] @ self.claimed.T).reshape(x.shape)


def attack(method, network, inputs, labels, eight_bit=True):
    """Returns the method's `Cases`, and which of them are errors."""
    model = as_model(network, inputs, eight_bit=eight_bit, outputs="logits")
    sources = Sources(inputs.copy(), np.asarray(labels), [np.random.default_rng(row) for row in range(len(inputs))])
    cases = method.generate(sources, context_of(model, inputs, eight_bit))
    return cases, model.predict(cases.inputs).argmax(axis=1) != labels


def linear_problem(classes, count=200, side=6):
    """A model, 8-bit inputs that stay clear of 0 and 1, and its predictions as their labels."""
    random = np.random.default_rng(classes)
    weights = random.normal(size=(side * side, classes))
    inputs = random.integers(64, 192, (count, side, side, 1)).astype(np.float32) / 255
    network = Linear(weights, -0.5 * weights.sum(axis=0))
    return network, inputs, network.forward(inputs).argmax(axis=1)


def can_fall(network, inputs, labels, epsilon, dual=1):
    """The exact answer: a margin can lose `epsilon` times the dual norm of the difference of two classes' weights."""
    logits = network.forward(inputs)
    reach = epsilon * np.linalg.norm(network.weights.T[labels][:, None] - network.weights.T, dual, axis=2)
    return (logits[np.arange(len(labels)), labels][:, None] - logits < reach).any(axis=1)
