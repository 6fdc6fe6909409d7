"""From the models' results on a suite and the slicers' proposals to named slices."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from dntest.core.arrays import Array, Scores
from dntest.core.seeding import hash_uniform
from dntest.data.metadata import GROUP
from dntest.data.privacy import Disclosure
from dntest.evaluation.comparison import PairedStatistics
from dntest.evaluation.gate_config import Gate
from dntest.evaluation.slice_records import FoundSlice, SearchResult, TrainingCases
from dntest.evaluation.slices.collapse import collapsed_slices
from dntest.evaluation.slices.naming import Attributes, Namer
from dntest.evaluation.slices.search import FOLDS, Evidence, Proposals, TestedSlice, merged, search, testable
from dntest.evaluation.slices.typical import TrainingNeighbours, TrainingSample, typical_first
from dntest.evaluation.suite_results import CORRECTNESS, SourceStatistics, SuiteResults
from dntest.methods.slicers.conditions import Condition


@dataclass(frozen=True)
class SliceFinder:
    """Finds slices among some cases, or in any suite that is generated from them."""

    cases: pd.DataFrame
    """The labelled cases that the slicers saw, each once, with `case` and the group."""
    classes: Array
    attributes: Attributes
    proposals: Proposals
    noun: str
    features: Mapping[str, Array] = field(default_factory=dict)
    """The cases' features, by slicer."""
    training: TrainingSample | None = None
    neighbours: Mapping[str, TrainingNeighbours] = field(default_factory=dict)
    case_metric: str = "accuracy"
    """The metric by which slices are compared without a baseline."""
    disclosure: Disclosure = field(default_factory=Disclosure)

    def find(self, gate: Gate, tested: SuiteResults, baseline: SuiteResults | None) -> SearchResult:
        """Return where the tested model is worse than the baseline; or without one, where it is weakest."""
        assert gate.max_drop is not None
        metric = gate.metric if baseline else "robustness" if gate.metric.startswith("robustness") else self.case_metric
        if metric not in tested.metrics:
            return SearchResult()
        if baseline:
            tested, baseline = tested.shared_with(baseline), baseline.shared_with(baseline)
        evidence = self._evidence(metric, tested, baseline)
        if not evidence.judged.any():
            return SearchResult(searched=dict.fromkeys(gate.slices, 0))
        proposed = {name: self.proposals[name] for name in gate.slices}
        proposals = testable(proposed, evidence)
        found = search(proposals, evidence, gate.max_drop if baseline else 0, gate.risk)
        collapsed = [one for one in collapsed_slices(proposed, evidence, gate.risk) if one.drop > gate.max_drop]
        found = merged(sorted(found + collapsed, key=lambda one: (not one.confirmed, not one.needs_groups)))
        namer = Namer(self.attributes, evidence, self.noun, self.disclosure, self._mistakes(tested))
        return SearchResult(
            slices=[self._record(one, gate, metric, tested, namer) for one in found],
            searched={name: len(slices) for name, slices in proposals.items()},
        )

    def _evidence(self, name: str, tested: SuiteResults, baseline: SuiteResults | None) -> Evidence:
        metric, stats, ids = tested.metrics[name], tested.statistics(name), pd.Index(self.cases["case"])

        def correctness(suite: SuiteResults, own: SourceStatistics) -> Scores:
            """Return the mean over each source's cases; or for a source from which none was made, 1 if it held."""
            by_case = suite.cases[CORRECTNESS].where(suite.kept).groupby(ids.get_indexer(suite.cases["source"])).mean()
            found = by_case.reindex(range(len(ids))).to_numpy(dtype=float)
            if np.isnan(found).any():
                held = pd.Series(~own.wrong).groupby(own.sources, sort=False).mean().reindex(ids, fill_value=1)
                found = np.where(np.isnan(found), held, found)
            return np.asarray(found)

        earlier = baseline.statistics(name) if baseline else stats._replace(values=np.ones_like(stats.values))
        groups, group_ids = pd.factorize(self.cases[GROUP])
        return Evidence(
            pairs=PairedStatistics.of(metric, stats, earlier) if baseline else PairedStatistics(metric, stats, earlier),
            positions=ids.get_indexer(stats.sources),
            classes=self.classes,
            groups=groups,
            folds=(FOLDS * hash_uniform(group_ids, "slices")).astype(np.int8)[groups],
            tested=correctness(tested, stats),
            baseline=correctness(baseline, earlier) if baseline else None,
        )

    def _mistakes(self, tested: SuiteResults) -> pd.Series | None:
        if "prediction_name" not in (cases := tested.cases):
            return None
        is_new = cases["error"].fillna(False) & ~cases.get("baseline_error", pd.Series(False, cases.index)).fillna(
            False
        )
        return (
            cases[is_new].drop_duplicates("source").set_index("source")["prediction_name"].reindex(self.cases["case"])
        )

    def _record(self, found: TestedSlice, gate: Gate, metric: str, tested: SuiteResults, namer: Namer) -> FoundSlice:
        evidence, rows, slicer = namer.evidence, found.slice.rows, found.slicers[0]
        name, pairs = namer.name(found), evidence.on(rows)
        features = None if found.slice.conditions else self.features.get(slicer)
        sources = self.cases["case"].iloc[typical_first(rows, evidence, features)]
        ranks = pd.Index(sources).get_indexer((kept := tested.cases[tested.kept])["source"])
        has_baseline, groups = evidence.baseline is not None, len(np.unique(evidence.groups[rows]))
        return FoundSlice(
            name=name.text,
            suite=gate.suite,
            size=len(rows),
            drop=found.drop,
            interval=found.interval,
            confirmed=found.confirmed,
            groups=groups if groups < len(rows) else None,
            needs_groups=bool(found.needs_groups) or None,
            metric=metric,
            is_fraction=pairs.metric.is_fraction,
            value=pairs.metric.value(pairs.tested.values[pairs.paired]),
            baseline=pairs.metric.value(pairs.baseline.values[pairs.paired]) if has_baseline else None,
            accepted=gate.max_drop if has_baseline else None,
            slicers=found.slicers,
            rule=" and ".join(one.rule for one in name.conditions) or None,
            training=self._training_cases(found, name.conditions),
            cases=kept["case"][ranks >= 0].iloc[np.argsort(ranks[ranks >= 0], kind="stable")].unique().tolist(),
        )

    def _training_cases(self, found: TestedSlice, conditions: tuple[Condition, ...]) -> TrainingCases | None:
        by_rule = self.training.meeting(conditions, self.attributes) if self.training and conditions else None
        neighbours = self.neighbours.get(found.slicers[0]) or next(iter(self.neighbours.values()), None)
        return by_rule or (neighbours.near(found.slice.rows) if neighbours else None)
