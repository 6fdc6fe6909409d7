from typing import Literal

import numpy as np

from dntest.core.arrays import Labels, Mask, Outputs, Scores, softmax
from dntest.tasks.base import Task


class Classification(Task):
    """Each input belongs to one class. A case is an error if any other class has the highest output."""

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
        return -_class_weights(labels, outputs)

    def focus(self, outputs: Outputs) -> Outputs:
        return _class_weights(self.predictions(outputs), outputs)

    def confidence(self, outputs: Outputs) -> Scores:
        return np.asarray(softmax(outputs).max(axis=1))


def one_hot(classes: Labels, like: Outputs) -> Outputs:
    return np.asarray(np.arange(like.shape[1]) == classes[:, None], dtype=np.float32)


def _class_weights(classes: Labels, like: Outputs) -> Outputs:
    """Return output weights that select each class's logit, or with two classes its logit margin.

    The margin is needed because a single output z stands for the logits [0, z], and that 0 has no gradient.
    """
    own = one_hot(classes, like)
    return own - own[:, ::-1] if like.shape[1] == 2 else own
