from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from dntest.core.arrays import Array, Inputs, Labels, Mask, Rows
from dntest.core.config import CaseCount, Count
from dntest.data.modality import Norm
from dntest.data.suite import Suite
from dntest.methods.base import Method
from dntest.methods.context import Context


class Shard(NamedTuple):
    """A piece of a generator's work that needs no other piece."""

    rows: Rows
    """Of the sources."""
    target: int | None = None


@dataclass(frozen=True)
class Sources:
    """A batch of the labelled inputs from which cases are made."""

    inputs: Inputs
    labels: Labels
    random: Sequence[np.random.Generator]
    """A stream for each source. Draw from these alone, and no batch size can change a case."""
    target: int | None = None
    """The class that their shard aims at."""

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
    """For each source, whether an error was turned down, or the search never got to it. Nor is such a source robust."""
    columns: Mapping[str, Array] = field(default_factory=dict)
    """More about each case, for `cases.parquet`."""
    notes: Mapping[str, Any] = field(default_factory=dict)
    """About the search itself, for `Generator.summarise`."""
    warps: Array | None = None
    """The affine map of each case, as (n, 2, 3), from (x, y, 1) to (x, y) in fractions of the width and the height."""


class SuiteSource(Method):
    """Anything under `generators`."""

    def metrics(self) -> set[str]:
        """The figures that its suite can have."""
        return {"cases", "labelled", "kept", "errors", "accuracy", "accuracy_all"}


class Generator(SuiteSource):
    """Makes cases from sources. One that needs the model runs once for each model, on the same sources."""

    count: Count = 1000
    """The number of sources, drawn from the classes as evenly as the data allow."""
    sources: Literal["test", "train"] = "test"
    """The split that they come from. A suite from `train` is for `repair`, and no gate may read it."""

    finds_only: ClassVar[bool] = False
    """True for a search that yields any number of cases for a source. Its suite has no accuracy."""
    moves_pixels: ClassVar[bool | None] = None
    """If true, it gives `Cases.warps`. One that does not say is refused where targets have a position, as boxes do."""
    norm: ClassVar[Norm] = "l2"
    """How a case's `distance` from its source is measured."""

    @abstractmethod
    def generate(self, sources: Sources, context: Context) -> Cases | Iterator[Cases]:
        """A long search may yield its finds as it goes."""

    def shards(self, sources: Suite, context: Context) -> list[Shard]:
        return [Shard(rows) for rows in sources.batch_rows()]

    def summarise(self, notes: Sequence[Mapping[str, Any]]) -> dict[str, float]:
        """The figures under the suite's `search`. By default, the sum of each note."""
        totals: Counter[str] = Counter()
        for note in notes:
            totals.update(note)
        return {name: np.asarray(total).item() for name, total in totals.items()}

    def metrics(self) -> set[str]:
        metrics = super().metrics() | {"sources"}
        if self.sources == "test":
            metrics |= {"robustness", "robustness_all"}
        return metrics - {"accuracy", "accuracy_all"} if self.finds_only else metrics


class PopulationSearch(Generator):
    """A search whose sources affect each other. It sees them all at once, whatever the batch size."""

    finds_only = True

    def shards(self, sources: Suite, context: Context) -> list[Shard]:
        return [Shard(np.arange(len(sources)))] if len(sources) else []


class MinimizationAttack(Generator):
    """Looks for the nearest error, so its distances say how robust the model is."""

    epsilon: float | None = None

    def metrics(self) -> set[str]:
        return super().metrics() | ({"median_distance"} if self.sources == "test" else set())


@dataclass(frozen=True)
class Samples:
    inputs: Inputs
    hints: Labels | None = None
    """The class that each was meant to show."""


class GenerativeSampler(SuiteSource):
    """Makes cases from nothing but random numbers. They have no source, and no label until a person gives one."""

    after_fit = ("count",)

    count: CaseCount = 1000
    """The number of cases."""

    @abstractmethod
    def sample(self, random: Sequence[np.random.Generator], context: Context) -> Samples:
        """A case for each stream."""
