"""Gather one model's results on one suite, in the form that metrics and gates read."""

from collections.abc import Mapping, Sequence
from functools import cache, partial

import numpy as np
import pandas as pd

from dntest.comparison.experiment import ANCHOR, BASELINE, Experiment
from dntest.comparison.tabulation import with_source_metadata
from dntest.core.arrays import Array, batch_rows
from dntest.data.suite import STRUCTURED_LABEL
from dntest.evaluation.case_table import CaseTable
from dntest.evaluation.cases import kept_by
from dntest.evaluation.label_views import UNCORRECTED
from dntest.evaluation.references import References
from dntest.evaluation.suite_results import BROKEN_BY, ClassRestriction, SuiteResults
from dntest.methods.generators.base import Generator, MinimizationAttack
from dntest.tasks.metrics import Metric, Statistics


def suite_results(
    experiment: Experiment, table: CaseTable, cases: pd.DataFrame, suite: str, role: str, filters: list[str]
) -> SuiteResults:
    """Return a model's results on `cases`, which are the table's rows for the suite under some view of the labels."""

    def rows_of(model: str) -> pd.DataFrame:
        rows = np.flatnonzero((cases["suite"] == suite) & (cases["model"] == model))
        # They are consecutive, and a slice copies nothing.
        return cases.iloc[rows[0] : rows[-1] + 1].reset_index(drop=True) if len(rows) else cases[:0]

    spec, rows = experiment.spec, rows_of(role)
    if BASELINE in experiment.models and suite in spec.shared_suites:
        rows = rows.join(rows_of(BASELINE)[["prediction", "error"]].add_prefix("baseline_"))
    generator = spec.generators.get(suite)
    sources = _sources(experiment, table, suite, role) if isinstance(generator, Generator) else None

    @cache
    def computed(statistics: Statistics) -> Array:
        return _statistics(experiment, suite, role, rows, statistics)

    def task_statistics(metric: Metric) -> Array:
        assert metric.statistics is not None
        return computed(metric.statistics)

    return SuiteResults(
        cases=rows,
        kept=kept_by(rows, filters),
        metrics=spec.metrics(suite, experiment.task(role)),
        sources=sources,
        max_distance=generator.epsilon if isinstance(generator, MinimizationAttack) else None,
        task_statistics=task_statistics,
        lacks=tuple(experiment.lacked_classes(role)),
        restriction_for=cache(partial(_restriction, experiment, suite, role, rows if sources is None else sources)),
    )


def references_of(experiment: Experiment, models: Mapping[str, SuiteResults]) -> References:
    """Return the earlier models among these results, which are by role."""
    peers = {experiment.models[role].settings.name: models[role] for role in experiment.peers if role in models}
    has_classes = experiment.info.classes is not None
    return References(models.get(BASELINE), peers, models.get(ANCHOR), experiment.seed_history, has_classes)


def _sources(experiment: Experiment, table: CaseTable, suite: str, role: str) -> pd.DataFrame:
    """Return a generated suite's sources, each with its metadata, its corrected label, and whether it is an error."""
    predictions, generator = experiment.predictions(suite, role), experiment.spec.generators[suite]
    assert predictions.sources is not None and isinstance(generator, Generator)
    test = table.read(["test"], [role], ["case", "label", "error", f"{UNCORRECTED}label"])
    judged = test[["case", "error"]].dropna().drop_duplicates("case")
    sources = with_source_metadata(experiment, generator, predictions.sources)
    sources = sources.assign(error=sources["source"].isin(judged["case"][judged["error"]]))
    sources = sources.join(predictions.black_box.sources) if predictions.black_box else sources
    if generator.sources != "test" or f"{UNCORRECTED}label" not in test:
        return sources

    # A search that aimed at the old label has not tested the new one.
    corrected = test.dropna(subset=f"{UNCORRECTED}label").drop_duplicates("case").set_index("case")["label"]
    rows = sources["source"].isin(corrected.index)
    sources = sources.assign(label=sources["label"].mask(rows, sources["source"].map(corrected)))
    if BROKEN_BY in sources:
        sources[BROKEN_BY] = sources[BROKEN_BY].mask(rows)
    return sources.assign(rejected=sources["rejected"] | (rows & generator.reads_model))


def _restriction(
    experiment: Experiment, suite: str, role: str, sources: pd.DataFrame, classes: Sequence[int]
) -> ClassRestriction:
    task, generator = experiment.task(role), experiment.spec.generators.get(suite)
    if task.has_classes:
        return ClassRestriction(
            task.metrics_without(classes), {*sources["source"][sources["label"].isin(classes)]}, False
        )
    origins = (
        experiment.split(generator.sources) if isinstance(generator, Generator) else experiment.suite(suite)
    ).labelled()
    holds = [
        np.isin(task.target_format.classes_in(origins.labels[row : row + 1]), classes).any()
        for row in range(len(origins))
    ]
    return ClassRestriction(task.metrics_without(classes), {*origins.ids[holds]}, True)


def _statistics(experiment: Experiment, name: str, role: str, cases: pd.DataFrame, compute: Statistics) -> Array:
    """Return a metric's statistics for every case, with NaN for those that have no label."""
    predictions = experiment.predictions(name, role)
    suite, outputs = predictions.suite, predictions.outputs
    if predictions.black_box and (replaced := cases[BROKEN_BY].notna().to_numpy()).any():
        outputs = np.array(outputs[:])
        outputs[replaced] = predictions.black_box.outputs
    known = np.flatnonzero(cases["label"].notna())
    # The table has the labels that people added since the suite was made.
    labels = suite.labels if STRUCTURED_LABEL in suite.table else cases["label"].fillna(0).to_numpy(suite.labels.dtype)
    found = np.full((len(cases), 1), np.nan)
    for number, rows in enumerate(known[part] for part in batch_rows(len(known), predictions.batch_size)):
        piece = np.asarray(compute(outputs[rows], labels[rows]), dtype=float)
        found = found if number else np.full((len(cases), piece.shape[1]), np.nan)
        # NaN would mean a case that was not judged. Infinity makes the metric undefined, which no gate passes.
        found[rows] = np.where(np.isnan(piece), np.inf, piece)
    return found
