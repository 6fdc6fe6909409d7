"""A filter on the embedding of a pretrained encoder, which has seen neither the tested model nor the baseline.

It asks two things: whether a case lies near the training data, as in Sun et al. (2022), and whether a linear classifier
on the embedding still finds the case's class in it. The design was chosen on distorted MNIST and CIFAR-100 images.
"""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from dntest.core.arrays import Array, Fitted, Inputs, Labels, Scores
from dntest.core.config import Count
from dntest.core.console import track
from dntest.core.errors import DntestError
from dntest.core.seeding import hash_uniform
from dntest.methods.context import Context
from dntest.methods.filters.base import Filter
from dntest.methods.neighbors import NeighborIndex, parallel_map
from dntest.methods.slicers.embedding import unit_length
from dntest.models.config import EncoderSetting, EncoderSettings
from dntest.models.torch import open_encoder

RANK = 5
SCALED_ON = 0.2
"""The fraction of the references on which the two parts of the score are put on one scale."""
INVERSE_PENALTY = 0.1


class Encoder(Filter):
    """Scores by how unlike the training data, or how unlike its own class, a case is to a pretrained encoder."""

    method: Literal["encoder"] = "encoder"

    encoder: EncoderSetting = EncoderSettings(name="facebook/dinov2-small", size=112)
    """The encoder. By default the small DINOv2, at 112 x 112 pixels. It needs dntest's extra `torch`."""
    references: Count = 5000
    """Maximum number of training inputs to embed."""

    def own_files(self) -> Mapping[str, list[Path]]:
        return {"encoder": self.encoder.files}

    def fit(self, context: Context) -> Fitted:
        order = np.argsort(hash_uniform(context.train.ids, context.seed, "references"), kind="stable")
        sample = context.train.take(order[: self.references])
        if len(sample) < 2:
            raise DntestError("needs at least 2 `references`.")
        batches = track(sample.batches(), "Embedding the training data", len(sample.batch_rows()))
        points = np.concatenate([*map(self._embed, batches)])
        labels = sample.labels if context.task.has_classes else np.full(len(sample), -1)
        held = max(1, int(SCALED_ON * len(points)))
        fitted = {"points": points[held:], **_linear_probe(points[held:], labels[held:])}
        parts = _parts(points[:held], labels[:held], fitted, NeighborIndex(fitted["points"]))
        middle, high = np.quantile(np.nan_to_num(parts), [0.5, 0.99], axis=1, keepdims=True)
        return fitted | {"middle": middle, "spread": np.maximum(high - middle, 1e-6)}

    def restore(self, fitted: Fitted, context: Context) -> tuple[Fitted, NeighborIndex]:
        return fitted, NeighborIndex(fitted["points"])

    def score(self, inputs: Inputs, context: Context) -> Scores:
        return self.score_labelled(inputs, np.full(len(inputs), -1), context)

    def score_labelled(self, inputs: Inputs, labels: Labels, context: Context) -> Scores:
        """Return the worse of the two parts. On clean inputs, each has a median of 0 and a 99th percentile of 1."""
        if not len(inputs):
            return np.empty(0)
        fitted, index = context.fitted
        return np.asarray(
            np.nanmax(
                (_parts(self._embed(inputs), labels, fitted, index) - fitted["middle"]) / fitted["spread"], axis=0
            )
        )

    def _embed(self, inputs: Inputs) -> Array:
        return unit_length(open_encoder(self.encoder).embed(inputs))


def _linear_probe(points: Array, labels: Labels) -> Fitted:
    """Return a logistic regression's classes, weights and biases. With fewer than two classes, there are none."""
    from sklearn.linear_model import LogisticRegression

    points, labels = points[labels >= 0], labels[labels >= 0]
    if len(np.unique(labels)) < 2:
        return {}
    centre, scale = points.mean(axis=0), max(float((points - points.mean(axis=0)).std()), 1e-12)
    probe = LogisticRegression(C=INVERSE_PENALTY, max_iter=300).fit((points - centre) / scale, labels)
    weights = probe.coef_ / scale
    table = np.column_stack([weights, probe.intercept_ - weights @ centre])
    return {"classes": probe.classes_, "probe": table if len(table) > 1 else np.vstack([0 * table, table])}


def _parts(points: Array, labels: Labels, fitted: Fitted, index: NeighborIndex) -> Array:
    """Return (2, n): the distance to the training data, and the log-odds against the class, or NaN if it is unknown.

    For a case without a label, the likeliest class stands in.
    """
    (neighbours,) = parallel_map([(partial(index.nearest, rank=RANK), points)])
    distances, odds = np.linalg.norm(points - neighbours, axis=1), np.full(len(points), np.nan)
    if "probe" in fitted:
        logits = points @ fitted["probe"][:, :-1].T + fitted["probe"][:, -1]
        is_own = np.where(labels < 0, fitted["classes"][logits.argmax(axis=1)], labels)[:, None] == fitted["classes"]
        others = np.logaddexp.reduce(np.where(is_own, -np.inf, logits), axis=1)
        odds = np.where(is_own.any(axis=1), others - (logits * is_own).sum(axis=1), np.nan)
    return np.array([distances, odds], dtype=np.float64)
