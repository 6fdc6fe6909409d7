from typing import Literal

import numpy as np

from dntest.core.arrays import Labels, Mask, Outputs, Scores, softmax
from dntest.tasks.base import Task


class Classification(Task):
    """Each input belongs to one class. An error is any other class on top."""

    method: Literal["classification"] = "classification"
    has_classes = True

    def predictions(self, outputs: Outputs) -> Labels:
        return np.asarray(outputs.argmax(axis=1))

    def errors(self, outputs: Outputs, labels: Labels) -> Mask:
        wrong: Mask = (self.predictions(outputs) != labels) | ~np.isfinite(outputs.max(axis=1))
        return wrong

    def loss_gradient(self, outputs: Outputs, labels: Labels) -> Outputs:
        return softmax(outputs) - one_hot(labels, outputs)

    def worsening(self, outputs: Outputs, labels: Labels) -> Outputs:
        # Cross-entropy's gradient divided by 1 - p(label): the same direction, but it never rounds to zero.
        own = one_hot(labels, outputs)
        return softmax(np.where(own, -np.inf, outputs)) - own

    def undermining(self, outputs: Outputs, labels: Labels) -> Outputs:
        return -_support(labels, outputs)

    def focus(self, outputs: Outputs) -> Outputs:
        return _support(self.predictions(outputs), outputs)

    def confidence(self, outputs: Outputs) -> Scores:
        return np.asarray(softmax(outputs).max(axis=1))


def one_hot(classes: Labels, like: Outputs) -> Outputs:
    return np.asarray(np.arange(like.shape[1]) == classes[:, None], dtype=np.float32)


def _support(classes: Labels, like: Outputs) -> Outputs:
    """Picks each class's logit; of two, its lead. A single output z stands for [0, z], and that 0 has no gradient."""
    own = one_hot(classes, like)
    return own - own[:, ::-1] if like.shape[1] == 2 else own
