"""Measure each coverage criterion on each suite."""

from pathlib import Path
from typing import Any

import numpy as np

from dntest.comparison.experiment import TESTED
from dntest.core.console import track
from dntest.core.records import VersionedRecord
from dntest.evaluation.cases import kept_by
from dntest.methods.base import method_errors
from dntest.pipeline.artifacts import Artifacts, StepMetrics
from dntest.pipeline.project import Project

FOR_GATES = "gates.json"


class GateCoverage(VersionedRecord):
    """Coverage of the cases that the model-independent filters keep, by suite and criterion."""

    suites: dict[str, dict[str, float]]


def cover(project: Project, folder: Path) -> None:
    artifacts, spec = Artifacts(project), project.spec
    suites: dict[str, Any] = {name: {"coverage": {}, "coverage_all": {}} for name in spec.suites}
    for_gates: dict[str, dict[str, float]] = {name: {} for name in spec.suites}
    described = {}
    for name, criterion in spec.coverage.items():
        context = artifacts.context(f"coverage.{name}")
        described[name] = {"layers": ", ".join(criterion.layer_names(context))}
        for suite_name in spec.suites:
            suite, own = artifacts.suite(suite_name), artifacts.cases.for_metrics(suite_name, [TESTED])
            masks = [
                np.ones(len(own), dtype=bool),
                own["kept"].to_numpy(),
                kept_by(own, spec.model_independent_filters),
            ]
            coverage_maps, metrics = [criterion.new_map(context) for _ in masks], suites[suite_name]
            batches = track(suite.batch_rows(), f"Covering {name} with {suite_name}")
            for rows, inputs in zip(batches, suite.batches(), strict=True):
                with artifacts.knowing(suite_name, rows, inputs), method_errors(f"coverage.{name}"):
                    hits = criterion.observe(inputs, context).hits
                for coverage_map, mask in zip(coverage_maps, masks, strict=True):
                    coverage_map.add(hits[mask[rows]])
                if outside := criterion.outside(hits):
                    metrics["outside"][name] = metrics.setdefault("outside", {}).get(name, 0) + outside
            every, kept, gated = (coverage_map.coverage for coverage_map in coverage_maps)
            metrics["coverage_all"][name], metrics["coverage"][name], for_gates[suite_name][name] = every, kept, gated
    StepMetrics(metrics={"suites": suites, "coverage": described}).save(folder)
    GateCoverage(suites=for_gates).write(folder / FOR_GATES)
