from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from dntest.core.arrays import Array, Inputs, Outputs, Rows, Scores
from dntest.methods.base import ANY_KIND, Method
from dntest.methods.context import Context

EnsembleName = Literal["shifts", "ensemble", "flipout", "dropout", "baseline"]
"""Whose opinions can be asked, beside the model's."""


@dataclass
class Unlabelled:
    """A batch of cases, as a prioritizer may see it. Whatever is costly is worked out once, when asked for."""

    ids: Sequence[str]
    outputs: Outputs
    """The tested model's."""
    read_inputs: Callable[[], Inputs]
    committees: Mapping[str, Callable[[Inputs], Array]] = field(default_factory=dict)
    _opinions: dict[str, Array] = field(default_factory=dict, init=False)

    @cached_property
    def inputs(self) -> Inputs:
        return self.read_inputs()

    def opinions(self, using: str) -> Array:
        """(samples, n, outputs), from the `model` or from a product under `uncertainty` that `uses` names."""
        if using == "model":
            return self.outputs[None]
        if using not in self._opinions:
            self._opinions[using] = self.committees[using](self.inputs)
        return self._opinions[using]


class Prioritizer(Method):
    takes = ANY_KIND

    @abstractmethod
    def score(self, cases: Unlabelled, context: Context) -> Scores:
        """Higher is looked at first."""

    def clusters(self, cases: Unlabelled) -> Rows | None:
        """A number for each case. If given, the clusters take turns, each with its highest score that is left."""
        return None
