"""Outlier Exposure (Hendrycks et al. 2019): a copy of the model learns to predict uniformly on outliers.

Berend names neither his outliers nor his score. Ours is the copy's log-odds against its predicted class, which ranks
as the top probability does, and never rounds to a tie.
"""

from dataclasses import replace
from typing import Literal

import numpy as np

from dntest.core.arrays import Fitted, Inputs, Labels, Outputs, Rows, Scores, softmax
from dntest.core.config import BatchSize, Count, Positive, Repeats
from dntest.core.errors import DntestError
from dntest.data.suite import Suite, concat_suites
from dntest.methods.context import Context
from dntest.methods.filters.base import Filter
from dntest.models.config import Training
from dntest.models.model import Model
from dntest.models.training import pack_weights, train, unpack_weights
from dntest.tasks.classification import one_hot

OUTLIER = -1


class OutlierExposure(Filter, Training):
    """Drops cases on which a copy of the model, fine-tuned against outliers, has low confidence."""

    method: Literal["outlier_exposure"] = "outlier_exposure"
    needs = ("training", "training data", "classes")
    learns_outliers = True

    weight: Positive = 0.5
    """Weight of the loss on outliers, relative to the loss on training data."""
    examples: Count = 20_000
    """Maximum number of training inputs per epoch. Each epoch has as many outliers again."""
    epochs: Repeats = 2
    """Number of fine-tuning epochs."""
    batch_size: BatchSize = 128
    """Number of inputs per training batch."""

    def fit(self, context: Context) -> Fitted:
        random, labelled = context.random("training"), context.train.labelled()
        if not len(labelled):
            raise DntestError("it trains on `data.train`, which has no labels. Give it labels.")
        clean = labelled.take(random.permutation(len(labelled))[: self.examples])
        given = context.outliers
        outliers = (
            given.take(np.resize(random.permutation(len(given)), len(clean)))
            if given
            else _synthetic_outliers(clean, context)
        )
        outliers = replace(outliers, table=outliers.table.assign(label=OUTLIER))
        copy = context.model.copy(context.seed)
        train(copy, concat_suites([clean, outliers]), self.loss_gradient, self, random, "Exposing to outliers")
        return pack_weights(copy.network.get_weights())

    def loss_gradient(self, outputs: Outputs, labels: Labels) -> Outputs:
        """Return the cross-entropy's gradient. The target is the label, or for an outlier the uniform distribution."""
        probabilities, outlier = softmax(outputs), labels[:, None] == OUTLIER
        return np.where(
            outlier, self.weight * (probabilities - 1 / outputs.shape[1]), probabilities - one_hot(labels, outputs)
        )

    def restore(self, fitted: Fitted, context: Context) -> Model:
        copy = context.model.copy()
        copy.network.set_weights(unpack_weights(fitted))
        return copy

    def score(self, inputs: Inputs, context: Context) -> Scores:
        logits = context.fitted.predict(inputs).astype(np.float64)
        predicted = one_hot(context.task.predictions(logits), logits).astype(bool)
        return np.asarray(np.logaddexp.reduce(np.where(predicted, -np.inf, logits), axis=1) - logits[predicted])

    def gradient(self, inputs: Inputs, context: Context) -> Inputs:
        copy: Model = context.fitted
        task = context.task
        return copy.gradient(inputs, lambda logits: task.gradients.worsening(logits, task.predictions(logits))).gradient


def _synthetic_outliers(clean: Suite, context: Context) -> Suite:
    """Return a suite of corrupted training inputs. Each read draws new corruptions."""
    random = context.random("outliers")

    def read(rows: Rows) -> Inputs:
        return context.form.settle(np.array([_corrupt(image, random) for image in clean.read_rows(rows)]))

    return replace(clean, read_rows=read)


def _corrupt(image: Inputs, random: np.random.Generator) -> Inputs:
    kind = random.integers(4)
    if kind == 0:  # Noise.
        return random.normal(image.mean(), random.uniform(0.05, 0.5), image.shape)
    if kind == 1:  # The same pixels in another order.
        return random.permutation(image.reshape(-1, image.shape[2])).reshape(image.shape)
    for axis in (0, 1):  # A jigsaw of 16 pieces.
        strips = np.array_split(image, 4, axis)
        image = np.concatenate([strips[i] for i in random.permutation(4)], axis)
    return image if kind == 2 else 1 - image
