"""The search for the cause of a regression: in the training data, and in how the tested model is fed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from dntest.comparison.checks import are_equal
from dntest.comparison.experiment import BASELINE, TESTED, Experiment, Predictions
from dntest.comparison.preprocessing_faults import class_order_fault
from dntest.core.arrays import Array, Rows, flatten
from dntest.core.errors import format_list
from dntest.core.seeding import hash_uniform
from dntest.data.check_config import MAX_FILES, Check
from dntest.data.info import DatasetInfo
from dntest.data.metadata import GROUP, PREFIX
from dntest.data.privacy import Disclosure
from dntest.data.suite import LABEL_CONTENT, Suite
from dntest.evaluation.causes import signatures
from dntest.evaluation.causes.changes import Namer, batch_columns
from dntest.evaluation.causes.records import NEW_LABELS, NOT_RETRAINED, RELABELLED, Cause, Causes
from dntest.evaluation.causes.search import MAX_TEST_CASES, CauseSearch, Reading, TestSet, TrainingSet
from dntest.evaluation.causes.training_rows import TrainingRows
from dntest.spec.schema import Spec
from dntest.tasks import Task

MAX_OUTPUT_VALUES = 100_000_000

Reader = Callable[[Suite, Rows], Reading]
"""Runs the baseline on some cases of a suite."""


class Suspects(NamedTuple):
    """What the searches found that need the models or the training data."""

    causes: Causes = Causes()
    """Those in the training data."""
    others: Sequence[Cause] = ()
    rows: pd.DataFrame | None = None
    """The training rows behind `causes`, as `Findings.rows`."""


def without_model(suite: Suite, rows: Rows) -> Reading:
    return Reading(None, np.empty((len(rows), 0), np.float32))


def outputs_as_features(task: Task, outputs: Array) -> Array:
    """Return the features of a model that shows no layers. Logits tell more inputs apart than probabilities do."""
    values = (
        task.output_format.centred(outputs.clip(min=-100))
        if task.has_classes
        else task.output_format.summarise(outputs)
    )
    return flatten(values)


def search_on(
    experiment: Experiment, earlier: Predictions, role: str, features: Callable[[Rows], Array]
) -> CauseSearch:
    """Prepare a search, with the model in this role as the one that reads training rows. `earlier` is its test pass."""
    suite, tested = earlier.suite, experiment.predictions("test", TESTED).outputs
    rows = np.flatnonzero(suite.table["label"].notna() & ~suite.table["case"].duplicated())
    # The same cases are chosen each week, since the record of the training data refers to them.
    limit = min(MAX_TEST_CASES, MAX_OUTPUT_VALUES // int(np.prod(earlier.outputs.shape[1:])))
    rows = np.sort(rows[np.argsort(hash_uniform(suite.ids[rows], "landmarks"))[:limit]])
    groups, task = suite.table[GROUP].to_numpy(dtype=object)[rows], experiment.task(role)
    outputs = earlier.outputs[rows], tested[rows if task.has_classes else rows[:0]]
    test = TestSet(suite.ids[rows], groups, suite.labels[rows], features(rows), _signatures(suite, rows), *outputs)
    return CauseSearch(test, task, experiment.task(), experiment.info.class_names)


def training_set(suite: Suite, info: DatasetInfo, read: Reader) -> TrainingSet:
    cases, known = suite.table, suite.table["label"].dropna()
    names = {label: info.name(label) if info.classes else repr(float(label)) for label in known.unique()}
    labels = cases[LABEL_CONTENT][known.index] if LABEL_CONTENT in cases else known.map(names)
    table = pd.DataFrame({"id": cases["case"], "label": labels, "file": cases["file"]}, dtype="string")
    # As text, a column compares from week to week although its type may change.
    table = table.join(cases[[column for column in cases if column.startswith(PREFIX)]].astype("string"))
    return TrainingSet(table, suite.labels, lambda rows: read(suite, rows), lambda rows: _signatures(suite, rows))


def _signatures(suite: Suite, rows: Rows) -> Array:
    found = [signatures.signature(suite.original(row)) for row in rows]
    return np.array(found, dtype=np.uint8).reshape(len(rows), signatures.LENGTH)


def namer_of(spec: Spec, train: Suite, data: TrainingSet, columns_in_file_names: Sequence[str] = ()) -> Namer:
    disclosure = Disclosure.of(data.table.assign(**{GROUP: train.table[GROUP]}), spec.data, spec.sliced_columns)
    names_files = spec.report.pictures and all(map(disclosure.shows_column, columns_in_file_names))
    return Namer(spec.data.kind, spec.task.has_classes, batch_columns(data.table), disclosure, names_files)


def without_private_values(record: TrainingRows, namer: Namer) -> TrainingRows:
    table = record.table.assign(file=record.table["file"].where([namer.names_files] * len(record)))
    for column in (column for column in table if column.startswith(PREFIX)):
        name, values = column.removeprefix(PREFIX), table.pop(column)
        if namer.disclosure.shows_column(name):
            table[column] = namer.disclosure.shown(name, values)
    return replace(record, table=table)


def all_causes(experiment: Experiment, suspects: Suspects, checks: Mapping[str, Check]) -> Causes:
    """Put the causes in order. If another way of feeding the model wins its loss back, the data is not to blame."""
    of_data, others = suspects.causes.causes, list(suspects.others)
    # Training on labels that were exchanged, in old rows or in new ones, also gives the outputs in another order.
    if not any(cause.confirmed and (cause.kind == RELABELLED or cause.is_contradicted) for cause in of_data):
        others += filter(None, [class_order_fault(experiment)])
    if any(cause.confirmed for cause in others):
        of_data = [cause.model_copy(update={"confirmed": False}) for cause in of_data]
    if (changed := checks.get("baseline:test_data")) and changed.verdict != "pass":
        others.append(Cause(name=changed.reason.partition(". ")[0], kind="test_data"))
    # Some change to the data always fits best, so one that is not confirmed comes after a change that is a fact.
    ordered = sorted([*others, *of_data], key=lambda cause: not cause.confirmed)
    return suspects.causes.model_copy(update={"causes": ordered})


def training_checks(experiment: Experiment, causes: Causes) -> dict[str, Check]:
    checks, severity, diff = {}, experiment.spec.data.checks.new_labels, causes.training_data
    if wrong := causes.wrong_labels:
        reason = f"the labels seem wrong in {format_list([batch.name for batch in wrong], separator='; and in ')}"
        files = [file for batch in wrong for file in batch.files or ()][:MAX_FILES]
        checks[NEW_LABELS] = Check(verdict=severity, reason=reason, files=files)
    elif causes.audit is not None:
        checks[NEW_LABELS] = Check(verdict="pass", reason="the baseline finds no batch of wrong labels in the new rows")
    elif severity == "fail" and causes.missing:
        checks[NEW_LABELS] = Check(verdict="warn", reason="the new training rows could not be audited")
    if diff and diff.total and are_equal(*(experiment.predictions("test", role) for role in (TESTED, BASELINE))):
        reason = f"{diff.total:,} training rows have changed, yet every output equals the baseline's. Was it retrained?"
        checks[NOT_RETRAINED] = Check(verdict="warn", reason=reason)
    return checks
