"""The tested model, an earlier one and its peers, on the same sources: the drop, and what a seed does to it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from dntest.core.arrays import Array, Mask
from dntest.evaluation import seed_model
from dntest.evaluation.drop_rule import Allowance
from dntest.evaluation.gate_config import GroupClaim
from dntest.evaluation.intervals import PairedDifference, TangoInterval, group_size, paired_difference
from dntest.evaluation.seed_model import CLASSES, GROUPS, Family, SeedModel, Subset, concentration, partition
from dntest.evaluation.seed_records import SeedVariation, Spread
from dntest.evaluation.suite_results import SourceStatistics, is_judged
from dntest.tasks.metrics import Metric, total

MIN_GROUPS = 50
"""With fewer groups, counted as equal ones, no drop under about 12 points can be ruled out for new groups."""
NUMERIC_CLASSES = 10


def group_claim(stats: SourceStatistics, stated: GroupClaim | None = None) -> GroupClaim | None:
    """Return whether the bounds are about these groups or new ones. It is None if no group has several inputs."""
    if len(pd.unique(stats.groups)) == len(pd.unique(stats.sources)):
        return None
    return stated or default_claim(stats.groups)


def default_claim(groups: Array) -> GroupClaim:
    return "new_groups" if len(groups) / group_size(groups) >= MIN_GROUPS else "these_groups"


def tenths(labels: Array, among: Array) -> Array:
    """Return in which tenth of the labels `among` each label lies. Those stand in where labels are no classes."""
    return np.searchsorted(np.unique(np.quantile(among, np.arange(1, NUMERIC_CLASSES) / NUMERIC_CLASSES)), labels)


@dataclass(frozen=True)
class PairedStatistics:
    """Every model's statistics on the same sources."""

    metric: Metric
    tested: SourceStatistics
    baseline: SourceStatistics
    peers: Sequence[SourceStatistics] = ()
    claim: GroupClaim | None = None
    has_classes: bool = True
    """Whether each source's label is a class."""
    is_one_class: bool = False

    @classmethod
    def of(
        cls,
        metric: Metric,
        runs: Sequence[SourceStatistics],
        claim: GroupClaim | None = None,
        has_classes: bool = True,
    ) -> Self:
        """Pair the earlier and the tested model on each source that is judged for either, so no filter hides a drop."""
        baseline, tested, *peers = runs
        either = is_judged(tested.values) | is_judged(baseline.values)
        tested, baseline, claim = tested.including(either), baseline.including(either), group_claim(tested, claim)
        return cls(metric, tested, baseline, peers, claim, has_classes, metric.label is not None)

    @property
    def runs(self) -> list[SourceStatistics]:
        return [self.baseline, self.tested, *self.peers]

    @cached_property
    def unpaired(self) -> Mask:
        """The sources that are judged for one model, and that an attack could not test on the other."""
        return is_judged(self.tested.values) ^ is_judged(self.baseline.values)

    @cached_property
    def paired(self) -> Mask:
        return is_judged(self.tested.values) & is_judged(self.baseline.values)

    @cached_property
    def units(self) -> Array:
        """For each pair, a number that it shares with those that the bounds do not take as independent of it."""
        tested = self.tested.take(self.paired)
        return np.asarray(pd.factorize(tested.sources)[0]) if self.claim == "these_groups" else tested.groups

    @cached_property
    def drop(self) -> PairedDifference:
        tested, baseline = self.tested.take(self.paired), self.baseline.take(self.paired)
        return paired_difference(self.metric, tested.values, baseline.values, self.units)

    @cached_property
    def on_these_groups(self) -> "PairedStatistics":
        return replace(self, claim="these_groups") if self.claim == "new_groups" else self

    def possible(self, low: float, high: float) -> tuple[float, float]:
        """Cut bounds on the drop to what the metric can lose or gain."""
        return (max(low, -1), min(high, 1)) if self.metric.is_fraction else (low, high)

    def take(self, rows: Mask) -> "PairedStatistics":
        baseline, tested, *peers = (run.take(rows) for run in self.runs)
        return replace(self, tested=tested, baseline=baseline, peers=peers)

    def of_class(self, label: int) -> "PairedStatistics":
        if self.metric.of_class:
            own = replace(self, metric=(metric := self.metric.of_class(label)), is_one_class=True)
            return (
                own.take(np.any([metric.concerns(run.values) for run in self.runs], axis=0)) if metric.concerns else own
            )
        return replace(self.take(self.tested.labels == label), is_one_class=True)

    @cached_property
    def classes(self) -> Array:
        """The class of each source, or the tenth of the labels in which its own lies."""
        labels = self.tested.labels
        return labels if self.has_classes else tenths(labels, labels[self.paired])

    @cached_property
    def subset(self) -> Subset:
        """The models' values, in the form that the seed model reads."""
        metric, size, drop = self.metric, int(self.paired.sum()), self.on_these_groups.drop
        noise = drop.standard_error
        if isinstance(drop, TangoInterval):
            flips = seed_model.harmless_flips(np.array(drop.broken), np.array(drop.fixed))
            noise = math.sqrt(max(float(flips), 1) * drop.design_effect) * drop.unit / drop.pairs
        values = np.array([self._value(run, metric) for run in self.runs])
        values = values[np.isfinite(values) | (np.arange(len(values)) < seed_model.FIRST_PEER)]
        is_fraction = metric.is_fraction or (metric.reduce is total and isinstance(drop, TangoInterval))
        offset = is_fraction and not metric.higher_is_better
        return Subset(values / self.unit + offset, size, noise / self.unit, is_fraction)

    @property
    def unit(self) -> int:
        """The metric's value if each pair counts 1."""
        return int(self.paired.sum()) if self.metric.reduce is total else 1

    def spread(self, seed: SeedModel, cancels: bool = False) -> Spread:
        """Return how far a seed moves the metric. It `cancels` if what one class loses, another of them gains."""
        groups = concentration(self.tested.groups[self.paired]) if self.claim else 0
        if self.is_one_class:
            return seed.of_class(groups)
        if self.metric.support:
            return seed.of_suite(1 / max(1, len(self.labels)), groups, cancels=False)
        return seed.of_suite(concentration(self.classes[self.paired]), groups, cancels)

    def allowance(self, seed: SeedModel, share: float = 1, cancels: bool = False) -> Allowance:
        usual, extreme, is_measured = self.subset.allowance(self.spread(seed, cancels), share, CLASSES in seed.measured)
        return Allowance(usual * self.unit, extreme * self.unit, is_measured)

    @cached_property
    def labels(self) -> Array:
        """The classes that occur in the pairs."""
        paired = self.tested.take(self.paired)
        return self.metric.labels_in(paired.values, paired.labels)

    def class_values(self, run: SourceStatistics) -> Array:
        """Return one model's signed value on each of `labels`, where a source can hold several classes."""
        assert self.metric.of_class
        return np.array([self._value(run, self.metric.of_class(label)) for label in self.labels])

    @cached_property
    def families(self) -> dict[str, Family]:
        """The classes and the groups, from whose errors a seed's effect is learnt."""
        right = [1.0 - run.wrong for run in self.runs]
        if self.metric.support and self.metric.of_class and len(self.labels):
            sizes = (self.metric.support(self.tested.values[self.paired]) > 0).sum(axis=0)[self.labels]
            values = np.nan_to_num([self.class_values(run) for run in self.runs])
            found = {CLASSES: seed_model.family_of_values(values, sizes)}
        else:
            found = {CLASSES: seed_model.family_of(partition(self.classes, self.paired), right)}
        if self.claim:
            found[GROUPS] = seed_model.family_of(partition(self.tested.groups, self.paired), right)
        return found

    def _value(self, stats: SourceStatistics, metric: Metric) -> float:
        values = stats.including(self.paired).values
        return metric.signed_value(values[self.paired & is_judged(values)])


@dataclass(frozen=True)
class SeedEvidence:
    """A gate's pairs with the baseline, and what is known of the seed on its suite."""

    pairs: PairedStatistics
    by_class: PairedStatistics
    """The same on a metric that has a value for every class."""
    past: Sequence[SeedVariation] = ()
    cancels: bool = False

    @cached_property
    def model(self) -> SeedModel:
        return SeedModel.learn(self.by_class.families, len(self.pairs.peers), seed_model.past_spreads(self.past))

    def variation(self, slices: Mapping[str, Spread]) -> SeedVariation | None:
        """Return what this pair of models shows of the seed. It shows nothing if they are alike on every source."""
        subset = self.pairs.subset
        shift, noise = float(subset.levels[0] - subset.levels[1]), subset.level_noise
        are_alike = np.array_equal(self.pairs.tested.values, self.pairs.baseline.values, equal_nan=True)
        if are_alike or not math.isfinite(shift + noise):
            return None
        return SeedVariation(shift=round(shift, 6), noise=round(noise, 8), spreads=self.model.seen, slices=slices)

    def outlying_peers(self) -> list[int]:
        """Return the peers that would fail as a retrain of the median peer. They could excuse any drop."""
        peers, values = self.pairs.peers, [self.pairs._value(peer, self.pairs.metric) for peer in self.pairs.peers]
        if len(peers) < seed_model.MIN_PEERS:
            return []
        median = int(np.argsort(-np.nan_to_num(values, nan=-np.inf), kind="stable")[(len(peers) - 1) // 2])
        return [peer for peer in range(len(peers)) if peer != median and self._is_far_worse(peer, median)]

    def _is_far_worse(self, peer: int, median: int) -> bool:
        whole, by_class = (
            replace(pairs, tested=pairs.peers[peer], baseline=pairs.peers[median], peers=())
            for pairs in (self.pairs, self.by_class)
        )
        if not (whole.paired.any() and by_class.paired.any() and math.isfinite(whole.drop.observed)):
            return True
        seed = SeedModel.learn(by_class.families, 0, ())
        spread, shifts = seed.of_class(0), by_class.families[CLASSES](seed_model.EARLIER, seed_model.TESTED)
        share = 1 / len(self.pairs.peers)
        risk = seed_model.EXTREME_RISK * share / len(shifts.shift)
        in_a_class = shifts.shift > seed_model.margin(shifts.noise, spread.variance, spread.degrees, risk)
        return bool(in_a_class.any()) or whole.drop.observed > whole.allowance(seed, share).extreme
