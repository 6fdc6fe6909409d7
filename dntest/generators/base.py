from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from dntest.arrays import Inputs, Labels, Mask, Rows
from dntest.context import Context
from dntest.data.images import Norm
from dntest.method import Method
from dntest.settings import Count


@dataclass(frozen=True)
class Sources:
    """A batch of the labelled test inputs from which cases are made."""

    inputs: Inputs
    labels: Labels
    random: Sequence[np.random.Generator]
    """A stream for each source. Draw from these alone, and no batch size can change a case."""

    def __len__(self) -> int:
        return len(self.inputs)


@dataclass(frozen=True)
class Cases:
    """What a generator proposes. The runner clips, rounds and judges it, and each keeps its source's label."""

    inputs: Inputs
    source: Rows | None = None
    """For a search: the place of each case's source in the batch. Otherwise each source has one case."""
    zero_gradient: Mask | None = None
    """For each source, whether the model gave no direction to follow. Such a source is never robust."""
    rejected: Mask | None = None
    """For each source, whether an error was found and turned down. Nor is such a source robust."""


class SuiteMaker(Method):
    """Anything under `generators`."""

    def metrics(self) -> set[str]:
        """The figures that its suite can have."""
        return {"cases", "labelled", "kept", "errors", "accuracy", "accuracy_all"}


class Generator(SuiteMaker):
    """Makes cases from sources. One that needs the model runs once for each model, on the same sources."""

    count: Count = 1000
    """The number of sources, drawn from the classes as evenly as the test data allow."""

    finds_only: ClassVar[bool] = False
    """True for a search that yields any number of cases for a source. Its suite has no accuracy."""
    norm: ClassVar[Norm] = "l2"
    """How a case's `distance` from its source is measured."""

    @abstractmethod
    def generate(self, sources: Sources, context: Context) -> Cases: ...

    def metrics(self) -> set[str]:
        metrics = super().metrics() | {"sources", "robustness", "robustness_all"}
        return metrics - {"accuracy", "accuracy_all"} if self.finds_only else metrics


class MinimalAttack(Generator):
    """Looks for the nearest error, so its distances say how robust the model is."""

    epsilon: float | None = None

    def metrics(self) -> set[str]:
        return super().metrics() | {"median_distance"}


@dataclass(frozen=True)
class Samples:
    inputs: Inputs
    hints: Labels | None = None
    """The class that each was meant to show."""


class Sampler(SuiteMaker):
    """Makes cases from nothing but random numbers. They have no source, and no label until a person gives one."""

    after_fit = ("count",)

    count: Count = 1000
    """The number of cases."""

    @abstractmethod
    def sample(self, random: Sequence[np.random.Generator], context: Context) -> Samples:
        """A case for each stream."""
