"""Training a copy of a user's model, on any backend that can."""

from collections.abc import Callable
from functools import partial

import numpy as np

from dntest.core.arrays import Array, Fitted, Labels, Outputs
from dntest.core.console import track
from dntest.data.suite import Suite
from dntest.models.backend import TrainStep
from dntest.models.config import Training
from dntest.models.model import Model


def train(
    model: Model,
    data: Suite,
    loss_gradient: Callable[[Outputs, Labels], Outputs],
    settings: Training,
    random: np.random.Generator,
    description: str,
    step: TrainStep | None = None,
) -> None:
    """Train the model in place. The default `step` updates its own weights with Adam."""
    step = step or model.network.start_training(settings.learning_rate)

    def mean_loss_gradient(outputs: Outputs, labels: Labels) -> Outputs:
        return loss_gradient(outputs, labels) / len(labels)

    for rows in track(data.shuffled_rows(settings.batch_size, settings.epochs, random), description):
        step(model.feeder.feed(data.read(rows)), model.weigh(partial(mean_loss_gradient, labels=data.labels[rows])))


def pack_weights(weights: list[Array]) -> Fitted:
    """Return a list of weights as named arrays, which can be stored without pickling."""
    return {f"weights_{index}": one for index, one in enumerate(weights)}


def unpack_weights(fitted: Fitted) -> list[Array]:
    return [fitted[f"weights_{index}"] for index in range(sum(name.startswith("weights_") for name in fitted))]
