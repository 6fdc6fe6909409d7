"""The earlier models that a gate compares with, and the pairs that it makes of their results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from dntest.evaluation.gate_config import Gate
from dntest.evaluation.metrics import AGAINST_BASELINE
from dntest.evaluation.pairs import PairedStatistics, SeedEvidence
from dntest.evaluation.seed_records import SeedHistory
from dntest.evaluation.suite_results import SuiteResults


@dataclass(frozen=True)
class References:
    """The earlier models' results on one suite."""

    baseline: SuiteResults | None = None
    peers: Mapping[str, SuiteResults] = field(default_factory=dict)
    """By the name of each peer's file."""
    anchor: SuiteResults | None = None
    history: SeedHistory = field(default_factory=dict)
    has_classes: bool = True
    """Whether each case's label is a class."""

    def for_gate(self, gate: Gate) -> "References":
        """Return the results of the cases that a gate counts."""
        baseline, anchor = (model and model.for_gate(gate) for model in (self.baseline, self.anchor))
        peers = {name: peer.for_gate(gate) for name, peer in self.peers.items()}
        return replace(self, baseline=baseline, peers=peers, anchor=anchor)

    def models(self, tested: SuiteResults, earlier: SuiteResults) -> Sequence[SuiteResults]:
        """Return the earlier model's, the tested model's and the peers' results, on the earlier model's classes."""
        return [model.shared_with(earlier) for model in (earlier, tested, *self.peers.values())]

    def pairs(self, gate: Gate, tested: SuiteResults, earlier: SuiteResults, metric: str = "") -> PairedStatistics:
        models, metric = self.models(tested, earlier), metric or gate.metric
        runs = [model.statistics(metric) for model in models]
        return PairedStatistics.of(models[1].metrics[metric], runs, gate.claim, self.has_classes)

    def seed_evidence(self, gate: Gate, tested: SuiteResults, pairs: PairedStatistics) -> SeedEvidence | None:
        """Return what is known of the seed, given the pairs with the baseline.

        No seed excuses a metric such as `agreement`, which limits how much the models differ, for whatever reason.
        """
        if gate.metric in AGAINST_BASELINE or not pairs.paired.any():
            return None
        assert self.baseline is not None
        lacks_classes = pairs.metric.label is not None and not pairs.metric.support
        by_class = self.pairs(gate, tested, self.baseline, "accuracy") if lacks_classes else pairs
        return SeedEvidence(pairs, by_class, self.history.get(gate.subject, ()), gate.reads_test_data)

    def without_outlying_peers(self, gate: Gate, tested: SuiteResults) -> "References":
        if not (self.peers and self.baseline):
            return self
        evidence = self.seed_evidence(gate, tested, self.pairs(gate, tested, self.baseline))
        outlying = evidence.outlying_peers() if evidence else ()
        return replace(self, peers=dict(peer for index, peer in enumerate(self.peers.items()) if index not in outlying))
