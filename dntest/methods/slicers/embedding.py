"""Slices of cases that lie close in an embedding, as in Domino (Eyuboglu et al. 2022) and in spatial scan statistics.

Domino fits its slices to the errors. Here they are fixed before any error is seen, so that they can be tested.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from dntest.core.arrays import Array, Inputs, batch_rows, batch_slices, flatten, read_rows
from dntest.core.config import invalid
from dntest.core.errors import DntestError
from dntest.methods.base import Need
from dntest.methods.context import Context
from dntest.methods.slicers.base import Slice, SliceData, Slicer
from dntest.models.config import EncoderSetting
from dntest.models.model import LayerOutput, Model
from dntest.models.torch import open_encoder

DIMENSIONS = 64
SAMPLE = 20_000
"""The number of cases on which the principal components and the clusters are fitted."""
MIN_NEIGHBOURS, MIN_FRACTION, MAX_FRACTION = 20, 0.0005, 0.25
"""A neighbourhood has at least 20 cases and 0.05% of the suite, and at most a quarter of the suite."""
MEMBERSHIPS, MIN_OVERLAP, MAX_OVERLAP = 1_000_000, 4, 10
"""Each case lies in about 10 neighbourhoods of each size. In a large suite it lies in 4, to save memory."""
CLUSTERS = (3, 5, 8, 16)


class Embedding(Slicer):
    """Cases that look alike: neighbourhoods and clusters in an embedding, within each class and across classes."""

    method: Literal["embedding"] = "embedding"

    encoder: EncoderSetting | None = None
    """A pretrained encoder, such as `facebook/dinov2-small`. By default, the tested model's own activations."""
    layer: str | None = None
    """The model's layer to read. By default the one that feeds its last weights; without layers, its outputs."""

    @property
    def all_needs(self) -> set[Need]:
        return set() if self.encoder else {"activations" if self.layer else "model"}

    def own_files(self) -> Mapping[str, list[Path]]:
        return {"encoder": self.encoder.files} if self.encoder else {}

    @model_validator(mode="after")
    def _one_embedding(self) -> Self:
        if self.encoder and self.layer:
            raise invalid("is a layer of the tested model, and has no effect beside `encoder`.", at=["layer"])
        return self

    def check(self, model: Model) -> None:
        self._layer(model)

    def layers_read(self, model: Model) -> Sequence[LayerOutput]:
        return [LayerOutput(layer)] if (layer := self._layer(model)) else []

    def _layer(self, model: Model) -> str | None:
        """Return the layer to read, or None for a model that shows no hidden layer."""
        try:
            return model.trace_layer(self.layer) if model.meets(["activations"]) else None
        except DntestError:
            if self.layer:
                raise
            return None

    def measure(self, inputs: Inputs, context: Context) -> Array:
        if self.encoder:
            return stored(open_encoder(self.encoder).embed(inputs))
        model = context.model
        if layer := self._layer(model):
            return stored(model.traces(inputs, layer).values)
        return np.nan_to_num(flatten(context.task.output_format.comparable(model.predict(inputs))), posinf=0, neginf=0)

    def slices(self, data: SliceData, context: Context) -> Iterator[Slice]:
        if len(data) < 2 * MIN_NEIGHBOURS:
            return
        random = context.random("embedding")
        points = _principal_components(data.features, random)
        everyone = np.arange(len(data), dtype=np.int32)
        classes = [everyone[data.classes == one] for one in np.unique(data.classes)]
        for rows in [everyone, *(classes if len(classes) > 1 else [])]:
            own = points[rows] if len(rows) < len(points) else points
            for found in chain(_neighbourhoods(own, rows, len(data), random), _clusters(own, rows, random)):
                yield Slice(found)


class GivenEmbedding(Embedding):
    """The same slices, in features that the caller of `dntest.compare` has computed."""

    @property
    def all_needs(self) -> set[Need]:
        return set()

    @property
    def reads_inputs(self) -> bool:
        return False


def stored(features: Array) -> Array:
    """Scale features to unit length, after which half precision is enough, and halves what DVC has to keep."""
    return unit_length(features).astype(np.float16)


def unit_length(features: Array) -> Array:
    features = np.nan_to_num(features, posinf=0, neginf=0)
    return np.asarray(features / np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-12), dtype=np.float32)


def _principal_components(features: Array, random: np.random.Generator) -> Array:
    """Project the features on their first principal components, a batch at a time, since they may not fit in memory."""
    sample = read_rows(features, np.sort(random.permutation(len(features))[:SAMPLE]))
    centre = sample.mean(axis=0)
    axes = np.linalg.eigh((sample - centre).T @ (sample - centre))[1][:, ::-1][:, :DIMENSIONS]
    points = np.empty((len(features), axes.shape[1]), dtype=np.float32)
    for rows in batch_rows(len(features), SAMPLE):
        points[rows] = (read_rows(features, rows) - centre) @ axes
    return points


def _neighbourhoods(points: Array, rows: Array, suite_size: int, random: np.random.Generator) -> Iterator[Array]:
    """Yield the rows of the nearest neighbours of random points, at sizes that grow by the square root of 2."""
    from sklearn.neighbors import NearestNeighbors

    index = NearestNeighbors(algorithm="brute").fit(points)
    size = max(MIN_NEIGHBOURS, math.ceil(MIN_FRACTION * suite_size))
    overlap = min(MAX_OVERLAP, max(MIN_OVERLAP, MEMBERSHIPS / suite_size))
    while size <= min(len(points) - 1, max(MIN_NEIGHBOURS, MAX_FRACTION * suite_size)):
        larger = min(len(points), round(size * math.sqrt(2)))
        centres = random.permutation(len(points))[: math.ceil(overlap * len(points) / larger)]
        for part in batch_slices(len(centres), max(32, MEMBERSHIPS // larger)):
            for nearest in rows[index.kneighbors(points[centres[part]], larger, return_distance=False)]:
                yield from (nearest[:size], nearest)
        size *= 2


def _clusters(points: Array, rows: Array, random: np.random.Generator) -> Iterator[Array]:
    """Yield the clusters of k-means for several k, which can follow shapes that a ball around one case cannot."""
    from sklearn.cluster import KMeans

    sample = np.unique(points[random.permutation(len(points))[:SAMPLE]], axis=0)
    for count in (count for count in CLUSTERS if count * MIN_NEIGHBOURS <= len(sample)):
        found = KMeans(count, n_init=1, max_iter=30, random_state=random.integers(2**31)).fit(sample).predict(points)
        yield from (rows[found == one] for one in range(count))
