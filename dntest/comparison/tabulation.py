"""Judge each case, and join the predictions, filter scores and priorities into the table of cases."""

import io
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd

from dntest.comparison.experiment import Experiment
from dntest.core.arrays import Array, ArrayFile, Rows, Scores, batch_rows
from dntest.core.errors import DntestError
from dntest.data.frames import FRAME
from dntest.data.label_files import DOUBTED, UNSURE, HumanLabel
from dntest.data.metadata import GROUP, PREFIX, metadata_of
from dntest.data.suite import STRUCTURED_LABEL, Suite
from dntest.data.suite_files import READING_COLUMNS
from dntest.evaluation import error_kinds
from dntest.evaluation.case_table import sample_of, write_case_table
from dntest.evaluation.label_doubt import LABEL_DOUBT, REVIEWED, label_doubt
from dntest.evaluation.label_views import UNCORRECTED
from dntest.evaluation.suite_results import BROKEN_BY, CORRECTNESS
from dntest.methods.generators.base import Generator
from dntest.tasks import Task
from dntest.tasks.given_structures import structure_cells

PREDICTED_STRUCTURE = "structured_prediction"
UNDEFINED, TRUNCATED = "not_a_number", "truncated"
"""The columns that mark the cases whose outputs hold NaN, or were cut off. They exist only where some case is so."""

HumanLabels = Mapping[str, HumanLabel]


@dataclass(frozen=True)
class CaseScores:
    """What the spec's filters and prioritizers gave for each case of one suite."""

    filters: Mapping[str, tuple[Scores, float]] = field(default_factory=dict)
    """Each filter's scores, and the threshold above which it drops a case."""
    priorities: Mapping[str, Array] = field(default_factory=dict)
    """The prioritizers' columns, such as `priority.gini`."""


def tabulate(
    experiment: Experiment,
    file: Path | IO[bytes],
    scores: Callable[[str, str], CaseScores] = lambda suite, role: CaseScores(),
    given: HumanLabels | None = None,
) -> pd.DataFrame | None:
    """Write the table of cases. Return the same rows' targets and predictions, if those are lists or maps."""
    doubts, samples, structures, parts = _label_doubts(experiment, given), [], [], []
    for suite, role in product(experiment.spec.suites, experiment.models):
        table = _cases(experiment, suite, role, scores(suite, role), given)
        if suite == "test":
            table[LABEL_DOUBT] = doubts
        if structured := list(table.filter([STRUCTURED_LABEL, PREDICTED_STRUCTURE, FRAME])):
            structures.append(_stored_structures(experiment.task(role), table))
        table = table.drop(columns=structured)
        samples.append(sample_of(table))
        parts.append(table.to_parquet(index=False))  # It waits compressed until the type of every column is known.
        del table
    sample = pd.concat(_with_common_types(samples), ignore_index=True)
    write_case_table(file, (pd.read_parquet(io.BytesIO(part)) for part in parts), sample)
    return pd.concat(structures) if structures else None


def by_current_id(experiment: Experiment, given: HumanLabels) -> HumanLabels:
    """Return the labels by today's ids. One that was stored under another decoding finds its case."""
    suites = [experiment.suite(name) for name in experiment.spec.suites]
    if not (unmatched := given.keys() - {case for suite in suites for case in suite.ids}):
        return given
    moved = {case: given[old] for suite in suites for old, case in suite.current_ids().items() if old in unmatched}
    return {**moved, **given}


def structures_in(given: HumanLabels) -> dict[str, str]:
    return {case: one.label for case, one in given.items() if isinstance(one.label, str)}


def _stored_structures(task: Task, cases: pd.DataFrame) -> pd.DataFrame:
    stored = cases[["suite", "model", "case"]].copy()
    frames = cases.reindex(columns=[FRAME])[FRAME]
    for column in cases.filter([STRUCTURED_LABEL, PREDICTED_STRUCTURE]):
        known = cases[column].dropna()
        found = task.target_format.stored(known.to_numpy(), frames[known.index].tolist())
        stored[column] = pd.Series(np.fromiter(found, object), known.index, object).reindex(cases.index)
    return stored


def with_source_metadata(experiment: Experiment, generator: Generator, table: pd.DataFrame) -> pd.DataFrame:
    """Add the metadata and the group of each row's source. Of identical inputs, the first one's count."""
    split = experiment.split(generator.sources).table.drop_duplicates("case").set_index("case")
    return table.join(metadata_of(split).drop(columns=table.columns, errors="ignore"), on="source")


def _with_common_types(tables: list[pd.DataFrame]) -> list[pd.DataFrame]:
    """Convert a column of metadata to text in every suite, if it is text in any."""
    texts = {name for table in tables for name in table if name.startswith(PREFIX) and table[name].dtype == "string"}
    return [table.astype(dict.fromkeys(texts.intersection(table), "string")) for table in tables]


def _corrections(experiment: Experiment, given: HumanLabels | None) -> dict[str, float | str]:
    """Return the reviewed labels of the test cases, by id, where they differ from the data's."""
    reviewed = {case: one.label for case, one in (given or {}).items() if one.pick == DOUBTED and one.label is not None}
    if not reviewed:
        return {}
    if experiment.spec.task.has_positions:
        raise DntestError("labels: a correction cannot follow a target that generators move. Correct the data itself.")
    test = experiment.split("test").table
    differs = (test["case"].map(reviewed).astype(test["label"].dtype) != test["label"]).fillna(False)
    return {case: reviewed[case] for case in test["case"][differs]}


def _label_doubts(experiment: Experiment, given: HumanLabels | None) -> Scores:
    suite = _with_labels(experiment, "test", experiment.suite("test"), given)
    doubts, rows = np.full(len(suite), np.nan), np.flatnonzero(suite.table["label"].notna())
    scored = (role for role, model in experiment.models.items() if model.has_scores)
    outputs = [experiment.predictions("test", role).outputs for role in scored]
    if len(rows) and outputs and not experiment.spec.task.has_structure:
        doubts[rows] = label_doubt(experiment.task(), outputs, rows, suite.labels[rows])
    return doubts


def _with_labels(experiment: Experiment, name: str, suite: Suite, given: HumanLabels | None) -> Suite:
    """Apply the labels file, and add the columns `pick` (how each labelled case was chosen) and `valid`.

    It fills in missing labels. Its corrections apply to the test cases, and to those made from them.
    """
    if given is None:
        return suite
    unlabelled = suite.table["case"].where(suite.table["label"].isna())
    labelled = {case: one for case, one in given.items() if one.label is not None}
    cells = structure_cells(experiment.task())
    table = (cells.applied(suite, structures_in(given)) if cells else suite).table
    numbers = {} if cells else {case: one.label for case, one in labelled.items()}
    labels = unlabelled.map(numbers).astype(table["label"].dtype)
    picks = unlabelled.map({case: one.pick for case, one in labelled.items()}).astype("string")
    # A case that someone labelled, and did not mark invalid, counts as valid.
    valid = (
        table["case"]
        .map({case: one.valid is not False for case, one in given.items() if not one.is_unsure})
        .astype("boolean")
    )
    table = table.assign(label=table["label"].fillna(labels), pick=picks, valid=valid)
    if unsure := [case for case, one in given.items() if one.is_unsure]:
        table[UNSURE] = table["case"].isin(unsure)
    table[REVIEWED] = table["case"].isin([case for case, one in given.items() if one.pick == DOUBTED])
    if name not in experiment.spec.training_suites and (corrected := _corrections(experiment, given)):
        labels = table["source"].map(corrected).astype(table["label"].dtype)
        table[f"{UNCORRECTED}label"] = table["label"].where((labels != table["label"]).fillna(False))
        table["label"] = labels.fillna(table["label"])
    return replace(suite, table=table)


def _judge(task: Task, suite: Suite, outputs: Array | ArrayFile, rows: Rows, batch_size: int) -> pd.DataFrame:
    """Return the prediction, confidence, error flag and correctness of each of these cases."""
    known, has_structure = suite.table["label"].notna().to_numpy(), STRUCTURED_LABEL in suite.table
    of_all, of_labelled = defaultdict[str, list[Array]](list), defaultdict[str, list[Array]](list)
    for part in batch_rows(len(rows), batch_size) or [np.arange(0)]:
        own, is_known = outputs[rows[part]], known[rows[part]]
        predictions, undefined = task.predictions(own), task.undefined(own)
        of_all["prediction"].append(np.asarray(task.target_format.summarise(predictions), dtype=float))
        of_all["confidence"].append(np.asarray(task.confidence(own), dtype=float))
        if has_structure:
            of_all[PREDICTED_STRUCTURE].append(np.fromiter(predictions, object))
        of_all[UNDEFINED].append(undefined)

        own, targets, undefined = own[is_known], suite.labels[rows[part][is_known]], undefined[is_known]
        if is_known.any():
            of_labelled[TRUNCATED].append(task.truncated(own, targets))
            # An undefined output is an error, whatever a plugin task says.
            of_labelled["error"].append(task.errors(own, targets) | undefined)
            with np.errstate(invalid="ignore"):
                correctness = np.nan_to_num(np.clip(task.correctness(own, targets), 0, 1))
            of_labelled[CORRECTNESS].append(correctness * ~undefined)
        for kind, counts in (task.count_errors(own, targets) if has_structure else {}).items():
            of_labelled[error_kinds.PREFIX + kind].append(np.asarray(counts, dtype=float))

    judged = pd.DataFrame({name: np.concatenate(parts) for name, parts in of_all.items()}, rows)
    scored = pd.DataFrame({name: np.concatenate(parts) for name, parts in of_labelled.items()}, rows[known[rows]])
    if kinds := [name for name in scored if name.startswith(error_kinds.PREFIX)]:
        scored[error_kinds.MISTAKES] = scored[kinds].sum(axis=1)
    types = {UNDEFINED: "boolean", TRUNCATED: "boolean", "error": "boolean", CORRECTNESS: float}
    judged = judged.join(scored).reindex(columns=list({**of_all, **types, **dict.fromkeys(scored)}))
    return judged.astype({**types, "prediction": suite.table["label"].dtype}).fillna({TRUNCATED: False})


def _cases(experiment: Experiment, name: str, role: str, scores: CaseScores, given: HumanLabels | None) -> pd.DataFrame:
    task, predictions = experiment.task(role), experiment.predictions(name, role)
    suite, outputs, size = (
        _with_labels(experiment, name, predictions.suite, given),
        predictions.outputs,
        predictions.batch_size,
    )
    table = suite.table.reindex(columns=["case", "source", "label", "distance", "file"]).astype({"file": "string"})
    table.insert(0, "suite", name)
    table.insert(1, "model", role)
    judged = _judge(task, suite, outputs, np.arange(len(suite)), size)
    for index, column in enumerate(("prediction", "confidence", "error"), start=5):
        table.insert(index, column, judged.pop(column))
    unused = [flag for flag in (UNDEFINED, TRUNCATED) if not judged[flag].any()]
    table = table.join(judged.drop(columns=unused))
    table = table.join(suite.table.drop(columns=[*table, *READING_COLUMNS], errors="ignore"))
    if len(corrected := np.flatnonzero(table.reindex(columns=[f"{UNCORRECTED}label"]).notna())):
        uncorrected = replace(suite, table=suite.table.assign(label=table[f"{UNCORRECTED}label"]))
        table = table.join(
            _judge(task, uncorrected, outputs, corrected, size)[["error", CORRECTNESS]].add_prefix(UNCORRECTED)
        )
    if isinstance(generator := experiment.spec.generators.get(name), Generator):
        table = with_source_metadata(experiment, generator, table)
    elif GROUP not in table:
        table[GROUP] = table["source"]
    if predictions.black_box:
        table[BROKEN_BY] = predictions.black_box.sources[BROKEN_BY].drop(corrected)
    if "hint" in suite.table:
        table["hint"] = suite.table["hint"].dropna().map(experiment.info.name).astype("string")
    if "target" in suite.table:
        table["target"] = suite.table["target"].map(experiment.info.name).astype("string")
    if "witness" in suite.table:
        table["witness"] = suite.table["witness"].astype("boolean")
    table["kept"] = True
    for filter_name, (values, threshold) in scores.filters.items():
        table[f"filter.{filter_name}.score"] = values
        table[f"filter.{filter_name}.kept"] = kept = (values <= threshold) | (name == "test")
        table["kept"] &= kept | (not experiment.spec.filters[filter_name].drop)
    table = table.assign(**scores.priorities)
    if experiment.info.classes is not None:
        for column in ("label", "prediction"):
            names = {label: experiment.info.name(label) for label in table[column].dropna().unique()}
            table[f"{column}_name"] = table[column].map(names).astype("string")
    return table
