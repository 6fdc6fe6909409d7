"""Neuron coverage (Pei et al. 2017), and DeepGauge's finer criteria (Ma et al. 2018).

A neuron is a dense unit, or a channel averaged over its positions. We follow the definitions, and not DeepHunter's
code, which grades the corners and ranks the top neurons.
"""

from abc import abstractmethod
from typing import Annotated, ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import Field

from dntest.core.arrays import Array, Fitted, Inputs
from dntest.core.config import Count, Fraction
from dntest.core.console import track
from dntest.methods.base import Need
from dntest.methods.context import Context
from dntest.methods.coverage.base import NO_CELL, BitmapCoverage, CoverageHits, Criterion
from dntest.models.model import LayerOutput, Model

ROUNDING = 1e-5
"""Relative tolerance at the ends of a neuron's range. Activations vary by about this much with the batch size."""


class Profile(NamedTuple):
    widths: dict[str, int]
    """Number of neurons in each layer."""
    low: Array
    high: Array
    """`low` and `high` are each neuron's minimum and maximum on the training data."""

    @property
    def neurons(self) -> Array:
        return np.arange(sum(self.widths.values()), dtype=np.int32)

    def out_of_range(self, activations: Array) -> tuple[Array, Array]:
        slack = ROUNDING * np.maximum(np.abs(self.low), np.abs(self.high))
        return activations < self.low - slack, activations > self.high + slack


class NeuronCriterion(Criterion):
    needs: ClassVar[tuple[Need, ...]] = ("activations",)
    scaled: ClassVar[bool] = False
    """Whether each layer's output is first min-max scaled to 0-1, per input."""

    layers: Annotated[list[str], Field(min_length=1)] | None = None
    """The layers to monitor. By default, every hidden layer that has weights, after its activation function."""

    @abstractmethod
    def cells(self, activations: Array, profile: Profile) -> Array:
        """Return the cells that each input hits, given activations of shape (n, neurons)."""

    @property
    def cells_per_neuron(self) -> int:
        return 1

    def check(self, model: Model) -> None:
        model.widths(self.layers)

    def layers_read(self, model: Model) -> list[LayerOutput]:
        return [LayerOutput(name, self.scaled) for name in model.widths(self.layers)]

    def restore(self, fitted: Fitted, context: Context) -> Profile:
        none = np.empty(0)
        return Profile(context.model.widths(self.layers), fitted.get("low", none), fitted.get("high", none))

    def observe(self, inputs: Inputs, context: Context) -> CoverageHits:
        outputs, activations = context.model.traces(inputs, *context.fitted.widths, scaled=self.scaled)
        return CoverageHits(outputs, self.cells(activations, context.fitted))

    def new_map(self, context: Context) -> BitmapCoverage:
        return BitmapCoverage(self.cells_per_neuron * len(context.fitted.neurons))

    def layer_names(self, context: Context) -> list[str]:
        return list(context.fitted.widths)


class Nc(NeuronCriterion):
    """Neuron coverage: the fraction of neurons that some input activates above a threshold."""

    method: Literal["nc"] = "nc"
    scaled = True

    threshold: Fraction = 0.5
    """Activation above which a neuron is covered, after each layer's output is min-max scaled to 0-1."""

    def cells(self, activations: Array, profile: Profile) -> Array:
        return np.where(activations > self.threshold, profile.neurons, NO_CELL)


class Tknc(NeuronCriterion):
    """Top-k neuron coverage: the fraction of neurons that were ever among the k most active of their layer."""

    method: Literal["tknc"] = "tknc"

    k: Count = 1
    """Number of most active neurons per layer that an input covers. Ties go to the lowest index."""

    def cells(self, activations: Array, profile: Profile) -> Array:
        layers = np.split(profile.neurons, np.cumsum(list(profile.widths.values()))[:-1])
        return np.hstack([own[np.argsort(-activations[:, own], axis=1, kind="stable")[:, : self.k]] for own in layers])


class RangeCriterion(NeuronCriterion):
    needs = ("activations", "training data")

    def fit(self, context: Context) -> Fitted:
        layers, train = context.model.widths(self.layers), context.train
        batches = (context.model.traces(train.read(rows), *layers) for rows in track(train.batch_rows(), "Profiling"))
        ranges = np.array([(batch.values.min(axis=0), batch.values.max(axis=0)) for batch in batches])
        return {"low": ranges[:, 0].min(axis=0), "high": ranges[:, 1].max(axis=0)}


class Kmnc(RangeCriterion):
    """k-multisection neuron coverage: the fraction of sections hit, with each neuron's training range cut into k."""

    method: Literal["kmnc"] = "kmnc"
    after_fit = ("k",)

    k: int = Field(default=1000, ge=1, le=10_000)
    """Number of sections per neuron."""

    @property
    def cells_per_neuron(self) -> int:
        return self.k

    def cells(self, activations: Array, profile: Profile) -> Array:
        span = profile.high - profile.low
        inside = (activations >= profile.low) & (activations <= profile.high) & (span > 0)
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):  # Only for what is not inside.
            sections = np.minimum((activations - profile.low) * (self.k / span), self.k - 1).astype(np.int32)
        return np.where(inside, sections + self.k * profile.neurons, NO_CELL)


class Nbc(RangeCriterion):
    """Neuron boundary coverage: the fraction of corner regions hit, below and above each neuron's training range."""

    method: Literal["nbc"] = "nbc"

    @property
    def cells_per_neuron(self) -> int:
        return 2

    def cells(self, activations: Array, profile: Profile) -> Array:
        below, above = profile.out_of_range(activations)
        return np.where(below | above, 2 * profile.neurons + above, NO_CELL)


class Snac(RangeCriterion):
    """Strong neuron activation coverage: the fraction of neurons that ever exceeded their training range."""

    method: Literal["snac"] = "snac"

    def cells(self, activations: Array, profile: Profile) -> Array:
        return np.where(profile.out_of_range(activations)[1], profile.neurons, NO_CELL)
