"""From the models' results on a suite and the slicers' proposals to named slices."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from dntest.core.arrays import Array, Rows, Scores
from dntest.core.seeding import hash_uniform
from dntest.data.metadata import GROUP
from dntest.data.privacy import Disclosure
from dntest.evaluation.drop_rule import Rule
from dntest.evaluation.gate_config import Gate
from dntest.evaluation.pairs import PairedStatistics, group_claim
from dntest.evaluation.references import References
from dntest.evaluation.slice_records import FoundSlice, SearchResult, TrainingCases
from dntest.evaluation.slices.evidence import Evidence, Proposals, SliceSeed
from dntest.evaluation.slices.naming import Attributes, Namer
from dntest.evaluation.slices.search import FOLDS, TestedSlice, merged, search, testable, worst_within_one_group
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
    training: Callable[[], tuple[TrainingSample, Mapping[str, TrainingNeighbours]] | None] | None = None
    """Measures a sample of the training data, also in each slicer's features. That takes a pass of the model."""
    case_metric: str = "accuracy"
    """The metric by which slices are compared without a baseline."""
    disclosure: Disclosure = field(default_factory=Disclosure)

    def find(self, gate: Gate, tested: SuiteResults, references: References) -> SearchResult:
        """Return where the tested model is worse than the baseline or the anchor, or else where it is weakest."""
        if references.baseline is None:
            return self._weakest(gate, tested)
        if gate.metric not in tested.metrics:
            return SearchResult()
        references = references.without_outlying_peers(gate, tested)
        earlier = {"baseline": references.baseline, "anchor": references.anchor}
        evidence = {
            reference: self._evidence(references.pairs(gate, tested, model), references.models(tested, model))
            for reference in gate.drop_limits
            if (model := earlier[reference])
        }
        if not evidence["baseline"].judged.any():
            return SearchResult(searched=dict.fromkeys(gate.slices, 0))
        proposals, within_one = testable({name: self.proposals[name] for name in gate.slices}, evidence["baseline"])
        past = [week.slices for week in references.history.get(gate.subject, ())]
        seed = SliceSeed.learn(evidence["baseline"], proposals, past)
        found = search(proposals, seed.evidence, seed, gate.rule(gate.drop_limits["baseline"]), gate.risk)
        found += worst_within_one_group(within_one, seed.evidence, gate.drop_limits["baseline"])
        if (anchor := evidence.get("anchor")) and anchor.judged.any() and not anchor.repeats(seed.evidence):
            own, rule = testable(proposals, anchor)[0], gate.rule(gate.drop_limits["anchor"])
            since_anchor = search(own, anchor, replace(seed, evidence=anchor), rule, gate.risk)
            found += [one._replace(reference="anchor") for one in since_anchor if one.judgement.outcome != "pass"]
        return SearchResult(
            slices=[self._record(one, gate, gate.metric, tested, evidence[one.reference]) for one in merged(found)],
            searched={name: len(slices) for name, slices in proposals.items()},
            spreads=seed.model.seen,
        )

    def _weakest(self, gate: Gate, tested: SuiteResults) -> SearchResult:
        metric = "robustness" if gate.metric.startswith("robustness") else self.case_metric
        if metric not in tested.metrics:
            return SearchResult()
        stats = tested.statistics(metric)
        flawless = stats._replace(values=np.ones_like(stats.values))
        pairs = PairedStatistics(tested.metrics[metric], stats, flawless, claim=group_claim(stats, gate.claim))
        if not (evidence := self._evidence(pairs, [tested])).judged.any():
            return SearchResult(searched=dict.fromkeys(gate.slices, 0))
        proposals = testable({name: self.proposals[name] for name in gate.slices}, evidence)[0]
        found = merged(search(proposals, evidence, None, Rule(0), gate.risk))
        return SearchResult(
            slices=[self._record(one, gate, metric, tested, evidence) for one in found],
            searched={name: len(slices) for name, slices in proposals.items()},
        )

    def _evidence(self, pairs: PairedStatistics, models: Sequence[SuiteResults]) -> Evidence:
        """`models` are those of the pairs, or the tested model alone."""
        ids = pd.Index(self.cases["case"])
        positions = ids.get_indexer(pairs.tested.sources)

        def by_source(values: Array, rows: Rows) -> Scores:
            return np.asarray(pd.Series(values).groupby(rows).mean().reindex(range(len(ids))), dtype=float)

        def correctness(suite: SuiteResults, own: SourceStatistics) -> Scores:
            """Return the mean over each source's cases; or for a source from which none was made, 1 if it held."""
            if not pairs.metric.is_fraction:  # A loss is mapped to 0-1, with the earlier model's mean at one half.
                usual = max(float(np.nan_to_num(np.abs(pairs.baseline.values), posinf=0).mean()), 1e-12)
                sign = -1 if pairs.metric.higher_is_better else 1
                found = by_source(usual / (usual + np.abs(own.values[:, 0])), positions) * sign + (sign < 0)
            else:
                found = by_source(
                    suite.cases[CORRECTNESS].where(suite.kept).array, ids.get_indexer(suite.cases["source"])
                )
            if np.isnan(found).any():
                found = np.where(np.isnan(found), np.nan_to_num(by_source(~own.wrong, positions), nan=1), found)
            return np.asarray(found)

        runs = pairs.runs if len(models) > 1 else [pairs.tested]
        groups, group_ids = pd.factorize(self.cases[GROUP])
        units, unit_ids = (np.arange(len(ids)), ids) if pairs.claim == "these_groups" else (groups, group_ids)
        return Evidence(
            pairs=replace(pairs, peers=()),
            positions=positions,
            classes=self.classes,
            groups=groups,
            units=units,
            folds=(FOLDS * hash_uniform(unit_ids, "slices")).astype(np.int8)[units],
            scores=[correctness(*model) for model in zip(models, runs, strict=True)],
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

    def _record(
        self, found: TestedSlice, gate: Gate, metric: str, tested: SuiteResults, evidence: Evidence
    ) -> FoundSlice:
        rows, slicer, judgement = found.slice.rows, found.slicers[0], found.judgement
        namer = Namer(self.attributes, evidence, self.noun, self.disclosure, self._mistakes(tested))
        name, pairs = namer.name(found), evidence.on(rows)
        features = None if found.slice.conditions else self.features.get(slicer)
        sources = self.cases["case"].iloc[typical_first(rows, evidence, features)]
        ranks = pd.Index(sources).get_indexer((kept := tested.cases[tested.kept])["source"])
        has_baseline, groups = evidence.baseline is not None, len(np.unique(evidence.groups[rows]))
        return FoundSlice(
            **dict(judgement),
            name=name.text,
            suite=gate.suite,
            size=len(rows),
            drop=found.drop,
            interval=found.interval,
            confirmed=judgement.outcome == "fail",
            groups=groups if groups < len(rows) else None,
            needs_groups=(judgement.outcome, judgement.change) == ("inconclusive", "unclear") or None,
            metric=metric,
            is_fraction=pairs.metric.is_fraction,
            value=pairs.metric.value(pairs.tested.values[pairs.paired]),
            baseline=pairs.metric.value(pairs.baseline.values[pairs.paired]) if has_baseline else None,
            reference=found.reference if found.reference == "anchor" else None,
            accepted=gate.drop_limits[found.reference] if has_baseline else None,
            slicers=found.slicers,
            rule=" and ".join(one.rule for one in name.conditions) or None,
            training=self._training_cases(found, name.conditions),
            cases=kept["case"][ranks >= 0].iloc[np.argsort(ranks[ranks >= 0], kind="stable")].unique().tolist(),
        )

    def _training_cases(self, found: TestedSlice, conditions: tuple[Condition, ...]) -> TrainingCases | None:
        """Count the training cases near a slice. That sends thousands through the model, so the slice must fail."""
        if found.judgement.outcome != "fail" or not (measured := self.training and self.training()):
            return None
        sample, by_slicer = measured
        by_rule = sample.meeting(conditions, self.attributes) if conditions else None
        neighbours = by_slicer.get(found.slicers[0]) or next(iter(by_slicer.values()), None)
        return by_rule or (neighbours.near(found.slice.rows) if neighbours else None)
