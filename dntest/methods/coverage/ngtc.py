"""State coverage (Odena et al. 2019), which Chen et al. (2019) call the number of good test cases.

An input is new when its state lies far from those of all the new inputs before it. So the count depends on the
order, and it grows with a suite's size.
"""

from typing import Literal

import numpy as np
import scipy

from dntest.core.arrays import Array, Fitted, Inputs, Mask, flatten
from dntest.core.config import Positive
from dntest.core.errors import DntestError
from dntest.methods.context import Context
from dntest.methods.coverage.base import CoverageHits, Criterion
from dntest.methods.neighbors import NeighborIndex, parallel_map
from dntest.models.model import LayerOutput, Model

CALIBRATION_SIZE, CALIBRATION_QUANTILE = 500, 0.95


class StateCoverage:
    def __init__(self, distance: float) -> None:
        self._min_squared = distance**2
        self._stored: Array = np.empty(0)

    def add(self, hits: Array) -> Mask:
        states = hits.astype(np.float64)
        new: Mask = np.asarray(np.isfinite(hits).all(axis=1))
        if len(self._stored):
            index = NeighborIndex(self._stored)
            (nearest,) = parallel_map([(lambda block: index.squared_distances(block).min(axis=1), states)])
            new &= nearest >= self._min_squared
        for i in np.flatnonzero(new):
            if new[i]:
                new[i + 1 :] &= np.square(states[i + 1 :] - states[i]).sum(axis=1) >= self._min_squared
        self._stored = np.vstack([self._stored.reshape(-1, states.shape[1]), states[new]])
        return new

    @property
    def coverage(self) -> float:
        return len(self._stored)


class Ngtc(Criterion):
    """The number of inputs whose state is far from all earlier new states. Compare only suites of equal size."""

    method: Literal["ngtc"] = "ngtc"
    needs = ("model",)
    is_fraction = False

    distance: Positive | None = None
    """Minimum Euclidean distance from the stored states for a state to count as new.

    By default it follows the model's scale: of 500 test inputs, 95% have another one within this distance.
    """
    layer: str | None = None
    """The layer whose activations are an input's state. By default, the state is the model's logits."""

    def check(self, model: Model) -> None:
        if self.layer:
            model.trace_layer(self.layer)

    def layers_read(self, model: Model) -> list[LayerOutput]:
        return [LayerOutput(model.trace_layer(self.layer))] if self.layer else []

    @property
    def is_fitted(self) -> bool:
        return self.distance is None

    def fit(self, context: Context) -> Fitted:
        if self.distance is not None:
            return {}
        assert context.clean is not None
        sample = context.clean.take(context.clean.evenly_spaced_rows(CALIBRATION_SIZE))
        states = np.concatenate([self.observe(inputs, context).hits for inputs in sample.batches()])
        states = np.unique(states[np.isfinite(states).all(axis=1)], axis=0)
        if len(states) < 2:
            raise DntestError("the test inputs all have one state, so `distance` cannot be calibrated. State it.")
        nearest = np.sort(scipy.spatial.distance.cdist(states, states), axis=1)[:, 1]
        return {"distance": np.asarray(np.quantile(nearest, CALIBRATION_QUANTILE))}

    def observe(self, inputs: Inputs, context: Context) -> CoverageHits:
        if self.layer:
            return CoverageHits(*context.model.traces(inputs, *self.layer_names(context)))
        outputs = context.model.predict(inputs)
        return CoverageHits(outputs, flatten(context.task.output_format.summarise(outputs)))

    def new_map(self, context: Context) -> StateCoverage:
        return StateCoverage(self.distance or float(context.fitted["distance"]))

    def layer_names(self, context: Context) -> list[str]:
        return [context.model.trace_layer(self.layer) if self.layer else "(outputs)"]
