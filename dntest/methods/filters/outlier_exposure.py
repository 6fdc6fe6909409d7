"""Outlier Exposure (Hendrycks et al. 2019): a copy of the model learns to be undecided about outliers.

Berend names neither his outliers nor his score. Ours is the copy's log-odds against its top class, which ranks
as the top probability does, and never rounds to a tie.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from dntest.core.arrays import Fitted, Inputs, Labels, Outputs, Rows, Scores, softmax
from dntest.core.config import BatchSize, Count, Positive, Repeats
from dntest.core.errors import DntestError
from dntest.methods.context import Context
from dntest.methods.filters.base import Filter
from dntest.models.config import Training
from dntest.tasks.classification import one_hot

if TYPE_CHECKING:
    from dntest.data.suites import Suite
    from dntest.models.model import Model

OUTLIER = -1


class OutlierExposure(Filter, Training):
    """Drops what a copy of the model, fine-tuned against outliers, is undecided about."""

    method: Literal["outlier_exposure"] = "outlier_exposure"
    needs = ("layers", "training data", "classes")
    learns_outliers = True

    weight: Positive = 0.5
    """Of the outliers' loss, beside that of the training data."""
    examples: Count = 20_000
    """The most training inputs in an epoch. It has as many outliers."""
    epochs: Repeats = 2
    batch_size: BatchSize = 128

    def check(self, model: Model) -> None:
        from dntest.models.tensorflow import training

        training.require_copies(model)

    def fit(self, context: Context) -> Fitted:
        from dntest.data.suites import concat_suites
        from dntest.methods.nets import training as nets
        from dntest.models.tensorflow import training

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
        training.seed_layers(context.seed)
        copy = context.model.copy()
        training.train(copy, concat_suites([clean, outliers]), self.loss_gradient, self, random, "Exposing to outliers")
        return nets.stored_weights(training.keras_network(copy).model)

    def loss_gradient(self, outputs: Outputs, labels: Labels) -> Outputs:
        """Of the cross-entropy: to the label, or for an outlier to the uniform distribution."""
        shares, outlier = softmax(outputs), labels[:, None] == OUTLIER
        return np.where(outlier, self.weight * (shares - 1 / outputs.shape[1]), shares - one_hot(labels, outputs))

    def restore(self, fitted: Fitted, context: Context) -> Model:
        from dntest.methods.nets import training as nets
        from dntest.models.tensorflow import training

        copy = context.model.copy()
        nets.restore_weights(training.keras_network(copy).model, fitted)
        return copy

    def score(self, inputs: Inputs, context: Context) -> Scores:
        ordered = np.sort(context.fitted.predict(inputs).astype(np.float64), axis=1)
        return np.asarray(np.logaddexp.reduce(ordered[:, :-1], axis=1) - ordered[:, -1])

    def gradient(self, inputs: Inputs, context: Context) -> Inputs:
        copy: Model = context.fitted
        return copy.gradient(inputs, lambda logits: context.task.worsening(logits, logits.argmax(axis=1))).gradient


def _synthetic_outliers(clean: Suite, context: Context) -> Suite:
    """Outliers made of the training data, anew at each reading."""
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
        image = np.concatenate([strips[at] for at in random.permutation(4)], axis)
    return image if kind == 2 else 1 - image
