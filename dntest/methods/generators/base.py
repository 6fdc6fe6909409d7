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
    """An independent part of a generator's work, which can run in parallel with the others."""

    rows: Rows
    """Row indexes into the suite of sources."""
    target: int | None = None


@dataclass(frozen=True)
class Sources:
    """A batch of the labelled inputs from which cases are made."""

    inputs: Inputs
    labels: Labels
    random: Sequence[np.random.Generator]
    """One random generator per source. Draw only from these, so that cases do not depend on the batch size."""
    target: int | None = None
    """The target class of the shard, if it has one."""

    def __len__(self) -> int:
        return len(self.inputs)


@dataclass(frozen=True)
class Cases:
    """The cases that a generator proposes.

    The runner clips, rounds and evaluates them against their sources' labels.
    """

    inputs: Inputs
    source: Rows | None = None
    """The index in the batch of each case's source. Without it, each source has one case."""
    zero_gradient: Mask | None = None
    """For each source, whether the gradient was zero. Such a source never counts as robust."""
    rejected: Mask | None = None
    """For each source, whether an error was rejected or the source went untested. It then never counts as robust."""
    columns: Mapping[str, Array] = field(default_factory=dict)
    """Extra columns for `cases.parquet`, each with one value per case."""
    notes: Mapping[str, Any] = field(default_factory=dict)
    """Statistics of the search, which are passed to `Generator.summarise`."""
    warps: Array | None = None
    """The affine map of each case, as (n, 2, 3), from (x, y, 1) to (x, y) in fractions of the width and the height."""


class SuiteSource(Method):
    """Base class of every entry under `generators` in a spec."""

    def metrics(self) -> set[str]:
        """Return the names of the metrics that the suite can have."""
        return {"cases", "labelled", "kept", "errors", "accuracy", "accuracy_all"}


class Generator(SuiteSource):
    """Makes cases from sources. One that needs the model runs once for each model, on the same sources."""

    count: Count = 1000
    """Number of source inputs, drawn from the classes as evenly as the data allow."""
    sources: Literal["test", "train"] = "test"
    """The split that the sources are drawn from. A suite from `train` is for `repair`, and no gate may read it."""

    finds_only: ClassVar[bool] = False
    """Whether the generator is a search that yields any number of cases per source. Its suite has no accuracy."""
    moves_pixels: ClassVar[bool | None] = None
    """Whether the generator moves pixels, in which case it must return `Cases.warps`.

    With None, it is refused for tasks whose targets have a position, such as boxes.
    """

    @property
    def distance_norm(self) -> Norm:
        """The norm in which a case's `distance` from its source is measured."""
        return "l2"

    @abstractmethod
    def generate(self, sources: Sources, context: Context) -> Cases | Iterator[Cases]:
        """Return the cases made from a batch of sources. A long search may yield them in several parts."""

    def cases_per_source(self) -> int:
        """Return how many cases each source gives, unless this is a search. With several, set `Cases.source`."""
        return 1

    def attack_radius(self) -> float | None:
        """For an attack, the distance from a source within which any error counts, in its `distance_norm`."""
        return None

    def shards(self, sources: Suite, context: Context) -> list[Shard]:
        return [Shard(rows) for rows in sources.batch_rows()]

    def summarise(self, notes: Sequence[Mapping[str, Any]]) -> dict[str, float]:
        """Return the suite's `search` metrics, from every `Cases.notes`. By default, each statistic is summed."""
        totals: Counter[str] = Counter()
        for note in notes:
            totals.update(note)
        return {name: np.asarray(total).item() for name, total in totals.items()}

    def metrics(self) -> set[str]:
        metrics = super().metrics() | {"sources"}
        if self.sources == "test":
            metrics |= {"robustness", "robustness_all"}
        return metrics - {"accuracy", "accuracy_all"} if self.finds_only else metrics


class Reproducible(Generator):
    """A generator that is quick and reads no model, so that its cases can be made again, and need not be stored."""

    def reproduce(self, sources: Sources, columns: Mapping[str, Array], context: Context) -> Inputs:
        """Return one case for each of these sources: the one that has these values in `Cases.columns`."""
        cases = self.generate(sources, context)
        assert isinstance(cases, Cases)
        return cases.inputs


class PopulationSearch(Generator):
    """A search whose sources affect each other. It sees them all at once, whatever the batch size."""

    finds_only = True

    def shards(self, sources: Suite, context: Context) -> list[Shard]:
        return [Shard(np.arange(len(sources)))] if len(sources) else []


class GradientAttack(Generator):
    """Base class of the attacks that follow a model's gradient to one case for each source."""

    against: Literal["each", "model", "baseline"] = "each"
    """The model that is attacked. With `model` or `baseline`, the other gets its cases, and needs no gradients."""


class MinimizationAttack(GradientAttack):
    """Base class of attacks that search for the nearest error, whose distance measures the model's robustness."""

    epsilon: float | None = None

    def attack_radius(self) -> float | None:
        return self.epsilon

    def metrics(self) -> set[str]:
        return super().metrics() | ({"median_distance"} if self.sources == "test" else set())


@dataclass(frozen=True)
class Samples:
    inputs: Inputs
    hints: Labels | None = None
    """The class that each sample was conditioned on, if any. It is not a label."""


class GenerativeSampler(SuiteSource):
    """Makes cases from nothing but random numbers. They have no source, and no label until a person gives one."""

    after_fit = ("count",)

    count: CaseCount = 1000
    """Number of cases to sample."""

    @abstractmethod
    def sample(self, random: Sequence[np.random.Generator], context: Context) -> Samples:
        """Return one sample for each random generator."""
