"""What the peers show of a new seed on each gate's metric, and the limits that follow."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dntest.comparison.experiment import TESTED, Experiment
from dntest.comparison.suite_results import references_of, suite_results
from dntest.core.errors import DntestError
from dntest.evaluation.case_table import CaseTable
from dntest.evaluation.gate_config import Gate
from dntest.evaluation.label_sampling import randomly_labelled
from dntest.evaluation.limits import Sizing
from dntest.evaluation.pairs import SeedEvidence
from dntest.evaluation.seed_model import MIN_PEERS, PRIOR
from dntest.spec.schema import SLICE_MAX_DROP


class GateCalibration(NamedTuple):
    name: str
    gate: Gate
    is_fraction: bool
    deviation: float
    """The standard deviation of the whole suite's drop between two seeds."""
    class_deviation: float | None
    """The same for the class with the median value."""
    caught: float | None
    """The drop of the whole suite from which the proposed limits stop a retrain."""
    class_caught: float | None
    is_noisy: bool
    """Whether a seed moves the classes by more than twice what is assumed before any is measured."""
    proposed: dict[str, float]
    """New values for those of the gate's limits that should change."""


def calibrate_gates(experiment: Experiment, table: CaseTable) -> list[GateCalibration]:
    """Size the limits of each gate that has a `max_drop` or a `min`, from the baseline and its peers."""
    found, filters = [], experiment.spec.model_independent_filters
    for name, gate in experiment.spec.gates.items():
        if (gate.max_drop is None and gate.min is None) or not experiment.spec.metrics(gate.suite)[gate.metric].reduce:
            continue
        rows = randomly_labelled(table.for_metrics(gate.suite, experiment.models))
        models = {role: suite_results(experiment, table, rows, gate.suite, role, filters) for role in experiment.models}
        references, tested = references_of(experiment, models).for_gate(gate), models[TESTED].for_gate(gate)
        references = references.without_outlying_peers(gate, tested)
        if len(references.peers) < MIN_PEERS:
            raise DntestError(
                f"the gate {name} needs {MIN_PEERS} peers, and has {len(references.peers)} that are not far worse "
                "than the others. Train more with --seeds."
            )
        assert references.baseline is not None
        # The tested model may have a fault, so a peer stands in for it.
        peer = next(iter(references.peers.values()))
        if seed := references.seed_evidence(gate, peer, references.pairs(gate, peer, references.baseline)):
            found.append(_calibrate(name, gate, seed))
    return found


def _calibrate(name: str, gate: Gate, seed: SeedEvidence) -> GateCalibration:
    pairs, whole = seed.pairs, Sizing(seed.pairs, seed.model, seed.cancels)
    if gate.unlucky_seed == "fail":  # Limits that are wide enough for an unlucky seed would undo that.
        return GateCalibration(name, gate, pairs.metric.is_fraction, whole.deviation, None, None, None, False, {})
    limits, of_class = whole.limits(), None
    if gate.slices and "max_drop" in limits and pairs.metric.is_fraction:
        limits["max_drop"] = max(limits["max_drop"], SLICE_MAX_DROP)
    if gate.class_max_drop is not None and "max_drop" in limits and pairs.metric.is_fraction:
        limits["class_max_drop"] = max(limits["max_drop"], whole.class_limit())
    if gate.class_limit is not None and len(pairs.labels):
        by_class = [replace(whole, pairs=pairs.of_class(label)) for label in pairs.labels]
        of_class = by_class[np.argsort([sizing.value or 0 for sizing in by_class])[len(by_class) // 2]]
    limits = {key: limits.get(key, limit) for key, limit in gate.limits.items()}
    class_limit = limits.get("class_max_drop", limits.get("max_drop", 0))
    return GateCalibration(
        name,
        gate,
        pairs.metric.is_fraction,
        whole.deviation,
        of_class and of_class.deviation,
        whole.caught(limits["max_drop"]) if "max_drop" in limits else None,
        of_class and of_class.caught(class_limit, share=1 / len(pairs.labels)),
        seed.model.of_class(0).variance > 2**2 * PRIOR.variance,
        {key: limit for key, limit in limits.items() if limit != gate.limits[key]},
    )
