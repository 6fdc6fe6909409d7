"""Suites that lack labels, such as production inputs: their gates' disagreements, and what they show with no label."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from dntest.comparison.experiment import BASELINE, TESTED, Experiment
from dntest.comparison.suite_results import suite_results
from dntest.core.arrays import Mask, batch_slices
from dntest.data.metadata import GROUP, metadata_columns
from dntest.data.privacy import Disclosure
from dntest.evaluation.case_table import CaseTable
from dntest.evaluation.few_labels.disagreements import Disagreements, is_served
from dntest.evaluation.few_labels.survey import marked
from dntest.evaluation.gate_config import Gate
from dntest.evaluation.label_records import USUAL_STRANGENESS, Survey
from dntest.evaluation.label_sampling import randomly_labelled
from dntest.methods.context import Context
from dntest.methods.slicers.base import Slice, SliceData
from dntest.methods.slicers.column import Column
from dntest.methods.slicers.properties import Properties

MIN_LABELLED = 0.9
"""A suite with a larger share of labels that were not picked for their errors is judged as test data is."""


def lacks_labels(experiment: Experiment, cases: CaseTable, suite: str) -> bool:
    if suite not in (*experiment.spec.collected_suites, *experiment.labelled_on_demand):
        return False
    rows = cases.read([suite], columns=["suite", "model", "case", "label", "error", "pick", "kept"])
    return bool(randomly_labelled(rows)["label"].notna().mean() < MIN_LABELLED)


def disagreements_of(experiment: Experiment, cases: CaseTable, gate: Gate) -> Disagreements | None:
    """Return the cases that decide a gate's `max_drop`, if its suite lacks labels and its metric can be so decided."""
    task, filters = experiment.task(), experiment.spec.model_independent_filters
    if gate.max_drop is None or BASELINE not in experiment.models or not lacks_labels(experiment, cases, gate.suite):
        return None
    rows = cases.for_metrics(gate.suite, (TESTED, BASELINE))
    tested, baseline = (
        suite_results(experiment, cases, rows, gate.suite, role, filters).for_gate(gate) for role in (TESTED, BASELINE)
    )
    if not is_served(gate.metric, tested.metrics[gate.metric], task) or not tested.kept.any():
        return None
    differs = None if task.has_classes else differing(experiment, gate.suite, exactly=True)
    return Disagreements.of(
        gate, tested, baseline, differs, [experiment.digests.get(one) for one in ("model", BASELINE)]
    )


def differing(experiment: Experiment, suite: str, exactly: bool) -> Mask:
    """Return where the predictions differ at all; or else, by what the task counts as an error."""
    (tested, ours), (baseline, theirs) = (
        (experiment.task(role), experiment.predictions(suite, role)) for role in (TESTED, BASELINE)
    )
    found = []
    for part in batch_slices(len(ours.outputs), ours.batch_size):
        outputs, earlier = ours.outputs[part], baseline.predictions(theirs.outputs[part])
        if exactly:
            found += [not _are_equal(*pair) for pair in zip(tested.predictions(outputs), earlier, strict=True)]
        else:
            found += tested.errors(outputs, earlier).tolist()
    return np.array(found, dtype=bool)


def _are_equal(first: Any, second: Any) -> bool:
    if isinstance(first, Mapping):
        return all(_are_equal(first[key], second[key]) for key in first)
    return np.array_equal(first, second)


def surveys(
    experiment: Experiment, cases: CaseTable, properties: Mapping[str, pd.DataFrame], disclosure: Disclosure
) -> Iterator[tuple[str, Survey]]:
    """Yield what each suite that lacks labels shows without them. `properties` are those of each suite's inputs."""
    spec = experiment.spec
    for suite in (suite for suite in properties if lacks_labels(experiment, cases, suite)):
        rows, marks = cases.read([suite]), dict[str | None, Mask]()
        if BASELINE in experiment.models:
            marks[None] = differing(experiment, suite, exactly=False)
        for name in spec.filters:
            usual = cases.read(["test"], columns=[column := f"filter.{name}.score"])[column].quantile(USUAL_STRANGENESS)
            marks[name] = (rows[column] > usual).to_numpy()
        slices, groups = list(_slices(experiment, cases, suite, rows, properties[suite])), pd.factorize(rows[GROUP])[0]
        noun = "cases" if spec.data.kind == "none" else spec.data.kind
        found = {name: marked(own, slices, groups, noun, disclosure) for name, own in marks.items()}
        yield suite, Survey(inputs=len(rows), disagreement=found.pop(None, None), unfamiliar=found)


def _slices(
    experiment: Experiment, cases: CaseTable, suite: str, rows: pd.DataFrame, properties: pd.DataFrame
) -> Iterator[Slice]:
    metadata = metadata_columns(rows).dropna(axis="columns", how="all")
    data = SliceData(np.zeros(len(rows)), metadata, properties.dropna(axis="columns"), np.empty((len(rows), 0)))
    context = Context(experiment.task(), experiment.info.form, 0)
    yield from Column().slices(data, context) if len(metadata.columns) else ()
    yield from Properties().slices(data, context)
    if experiment.info.classes and BASELINE in experiment.models:
        answers = cases.read([suite], [BASELINE], ["prediction_name"]).groupby("prediction_name").indices
        for name, own in answers.items():
            yield Slice(own, f"that the baseline calls {name}")
