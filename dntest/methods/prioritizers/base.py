from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from dntest.core.arrays import Array, Inputs, Outputs, Rows, Scores
from dntest.methods.base import ANY_KIND, Method
from dntest.methods.context import Context

EnsembleName = Literal["shifts", "ensemble", "flipout", "dropout", "baseline"]
"""A source of ensemble predictions under the spec's `uncertainty`."""


@dataclass(frozen=True)
class Committee:
    """An ensemble. Calling it gives every member's outputs, as (members, n, outputs)."""

    members: Sequence[Callable[[Inputs], Outputs]]

    def __call__(self, inputs: Inputs) -> Array:
        return np.stack([member(inputs) for member in self.members])


@dataclass
class Unlabelled:
    """A batch of cases without their labels. The inputs and the ensemble predictions are computed on first use."""

    ids: Sequence[str]
    outputs: Outputs
    """The tested model's outputs."""
    read_inputs: Callable[[], Inputs]
    committees: Mapping[str, Callable[[Inputs], Array]] = field(default_factory=dict)
    """For each ensemble, a function from inputs to its members' outputs. Call `opinions`, which caches them."""
    _opinions: dict[str, Array] = field(default_factory=dict, init=False)

    @cached_property
    def inputs(self) -> Inputs:
        return self.read_inputs()

    def opinions(self, using: str) -> Array:
        """Return the members' outputs, as (members, n, outputs).

        `using` is `model`, for the tested model alone, or an entry under `uncertainty` that the method's `uses` lists.
        """
        if using == "model":
            return self.outputs[None]
        if using not in self._opinions:
            self._opinions[using] = self.committees[using](self.inputs)
        return self._opinions[using]

    def has_opinions(self, using: str) -> bool:
        """Return whether every member of an ensemble has been run on this batch."""
        return using in self._opinions

    def opinion(self, using: str, member: int, rows: Rows) -> Outputs:
        """Return one member's outputs on some of the cases, without running the other members."""
        committee = self.committees[using]
        if isinstance(committee, Committee) and not self.has_opinions(using):
            return committee.members[member](self.inputs[rows])
        return np.asarray(self.opinions(using)[member, rows])


class Prioritizer(Method):
    takes = ANY_KIND

    @property
    def reads_inputs(self) -> bool:
        return bool(self.uses()) or self.reads_model or self.is_fitted

    @abstractmethod
    def score(self, cases: Unlabelled, context: Context) -> Scores:
        """Return a priority for each case. Higher scores are ranked first."""

    def clusters(self, cases: Unlabelled) -> Rows | None:
        """Return a cluster index for each case, or None. The ranking then takes each cluster's best case in turn."""
        return None
