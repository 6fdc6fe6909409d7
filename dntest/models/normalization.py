"""Inferring a model's input normalisation, by trying the usual ones on a sample of the test data."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dntest.core.arrays import Array, Labels, Mask, Outputs, softmax
from dntest.data.suite import Suite
from dntest.models.config import ModelSettings
from dntest.models.model import Model
from dntest.models.preprocessing import ImagePreprocessor

PLAIN: dict[str, Any] = {"0-1": "0-1", "0-255": "0-255", "-1 to 1": {"mean": 127.5, "std": 127.5}}
PUBLISHED: dict[int, dict[str, Any]] = {
    1: {"MNIST's mean and std": {"mean": 33.3285, "std": 78.5655}},
    3: {
        "ImageNet's mean and std": {"mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375]},
        "ImageNet's mean, BGR": {"mean": [103.939, 116.779, 123.68], "order": "bgr"},
        "CIFAR-10's mean and std": {"mean": [125.307, 122.95, 113.865], "std": [62.9932, 62.0887, 66.7048]},
    },
}
"""Well-known normalisation constants, by the number of channels."""
DATA_STATISTICS = "the data's mean and std"


class Trial(NamedTuple):
    name: str
    pixels: Any
    """The normalisation, as a spec's `pixels` would give it."""
    right: Mask
    losses: Array
    """The cross-entropy of each input."""

    @classmethod
    def of(cls, name: str, pixels: Any, logits: Outputs, labels: Labels) -> "Trial":
        label_probability = np.nan_to_num(softmax(logits))[np.arange(len(labels)), labels]
        return cls(name, pixels, logits.argmax(axis=1) == labels, -np.log(np.maximum(label_probability, 1e-30)))

    @property
    def loss(self) -> float:
        return float(self.losses.mean())

    def beats(self, other: "Trial") -> bool:
        """Return whether this trial's loss is significantly lower, by a paired test, and its accuracy no lower."""
        gains = other.losses - self.losses
        return bool(gains.sum() > 2 * np.sqrt(np.square(gains).sum()) and self.accuracy >= other.accuracy)

    @property
    def accuracy(self) -> float:
        return float(self.right.mean())


def candidate_normalizations(sample: Suite) -> dict[str, Any]:
    """Return the candidate normalisations by name, including the sample's own mean and standard deviation."""
    levels = (255 * batch.astype(np.float64) for batch in sample.batches())
    sums = np.sum([[(batch**power).mean(axis=(1, 2)).sum(axis=0) for power in (1, 2)] for batch in levels], axis=0)
    mean, square = sums / len(sample)
    std = np.sqrt(np.maximum(square - mean**2, 1))
    own = {"mean": mean.round(1).tolist(), "std": std.round(1).tolist()}
    return PLAIN | PUBLISHED.get(len(mean), {}) | {DATA_STATISTICS: own}


def set_normalization(model: Model, test: Suite, pixels: object) -> None:
    """Set a model's preprocessing to this value of a spec's `pixels`."""
    scaling = ModelSettings.model_validate({"pixels": pixels}).pixels
    assert scaling is not None
    model.feeder = ImagePreprocessor(scaling, test.one(0).shape, model.network.input_shape)


def plausible(trials: Sequence[Trial]) -> list[Trial]:
    """Return the trials that are statistically indistinguishable from the best one, likeliest first.

    The loss is compared too, since a ReLU network is about as accurate on 0-255 as on 0-1, but far overconfident.
    """
    best = max(trials, key=lambda trial: trial.accuracy)

    def within_noise(trial: Trial) -> bool:
        lost, won = (best.right & ~trial.right).sum(), (trial.right & ~best.right).sum()
        return bool(lost - won <= 2 * np.sqrt(lost + won))

    accurate = [trial for trial in trials if within_noise(trial)]
    best_loss = min(trial.loss for trial in accurate)
    plausible = [trial for trial in accurate if trial.loss <= 1.5 * best_loss + 0.05]
    # A plain scaling is the commonest, and published constants are likelier than our own estimate of them.
    return sorted(
        plausible,
        key=lambda trial: (trial.name.startswith(DATA_STATISTICS), 0 if trial.name in PLAIN else trial.loss + 1),
    )
