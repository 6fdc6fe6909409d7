"""Search the slices of each gate that has some, and of the test data for the slicers that no gate names."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from pydantic import Field

from dntest.comparison.experiment import TESTED, Experiment
from dntest.comparison.suite_results import references_of, suite_results
from dntest.core.arrays import Array, Rows
from dntest.core.errors import DntestError
from dntest.core.records import VersionedRecord
from dntest.core.seeding import hash_uniform
from dntest.data.images import ImageModality
from dntest.data.metadata import GROUP, PREFIX, metadata_columns
from dntest.data.privacy import Disclosure
from dntest.data.suite import Suite
from dntest.evaluation.case_table import NOT_FOR_METRICS, CaseTable
from dntest.evaluation.label_views import AS_LABELLED, label_views
from dntest.evaluation.pairs import tenths
from dntest.evaluation.slice_records import FoundSlice, SearchResult
from dntest.evaluation.slices.finder import SliceFinder
from dntest.evaluation.slices.naming import CLASS, Attributes
from dntest.evaluation.slices.typical import TrainingNeighbours, TrainingSample
from dntest.methods.base import method_errors
from dntest.methods.context import Context
from dntest.methods.slicers.base import Slice, SliceData, checked_slices
from dntest.methods.slicers.conditions import Attribute
from dntest.tasks import Task

TRAINING_SAMPLE_SIZE = 5000


class Searches(VersionedRecord):
    views: dict[str, dict[str, SearchResult]] = Field(default_factory=dict)
    """What each gate's search found, for each way of treating the doubted and the corrected labels."""

    @property
    def slices(self) -> list[FoundSlice]:
        """Every search's slices: the confirmed ones first, and from each search in turn."""
        found = [
            ((not one.confirmed, one.outcome != "inconclusive"), rank, one.model_copy(update={"gate": gate or None}))
            for gate, result in self.views.get(AS_LABELLED, {}).items()
            for rank, one in enumerate(result.slices)
        ]
        return [one for *_, one in sorted(found, key=lambda entry: entry[:2])]


class Measurements(NamedTuple):
    """What slices are made from, with a row for each case of a suite."""

    properties: pd.DataFrame
    features: Mapping[str, Array]
    """By the name of each slicer that measures some."""

    def take(self, rows: Rows) -> "Measurements":
        if len(rows) == len(self.properties):
            return self
        features = {slicer: values[rows] for slicer, values in self.features.items()}
        return Measurements(self.properties.iloc[rows].reset_index(drop=True), features)


def training_sample(train: Suite) -> Suite:
    """Return the training inputs that are measured, to count those near a slice."""
    return train.take(np.sort(np.argsort(hash_uniform(train.ids, "slices"), kind="stable")[:TRAINING_SAMPLE_SIZE]))


def with_label_properties(of_inputs: pd.DataFrame, suite: Suite, task: Task) -> pd.DataFrame:
    """Add to the properties of a suite's inputs the size of each original image, and what its label holds."""
    properties = of_inputs.reset_index(drop=True)
    if "height" in suite.table and isinstance(suite.form, ImageModality):
        properties["size"] = np.sqrt((suite.table["height"] * suite.table["width"]).to_numpy(dtype=np.float32))
    known = suite.table["label"].notna().to_numpy()
    for key, values in task.target_format.properties(suite.labels[known]).items():
        properties[key] = pd.Series(values, np.flatnonzero(known)).reindex(range(len(suite))).to_numpy()
    return properties


def search_slices(
    experiment: Experiment,
    table: CaseTable,
    measured: Mapping[str, Measurements],
    contexts: Mapping[str, Context],
    training: Callable[[], Measurements] | None = None,
) -> Searches:
    """Search the suites that were `measured`. `training` measures the `training_sample`."""
    spec = experiment.spec
    finders = {suite: _finder(experiment, table, suite, measured[suite], contexts, training) for suite in measured}
    columns = [name for name in table.columns if not name.startswith((*NOT_FOR_METRICS, "label_name", "confidence"))]
    searched = {gate.suite for gate in spec.slice_searches.values()}
    views: dict[str, dict[str, SearchResult]] = {}
    for view, cases in label_views(table.read(searched, experiment.models, columns)):
        for name, gate in spec.slice_searches.items():
            if view != AS_LABELLED and not (name and gate.suite == "test"):
                continue
            filters, roles = spec.model_independent_filters, experiment.models
            gate = gate.model_copy(update={"anchor_max_drop": spec.anchor_limit(gate) if name else None})
            results = {role: suite_results(experiment, table, cases, gate.suite, role, filters) for role in roles}
            try:
                results = {role: one.for_gate(gate) for role, one in results.items()}
            except DntestError:  # The gate reports a column that its `where` lacks.
                continue
            found = finders[spec.sliced_suite(gate.suite)].find(
                gate, results[TESTED], references_of(experiment, results)
            )
            views.setdefault(view, {})[name] = found
    return Searches(views=views)


def _finder(
    experiment: Experiment,
    table: CaseTable,
    suite: str,
    measured: Measurements,
    contexts: Mapping[str, Context],
    of_training: Callable[[], Measurements] | None,
) -> SliceFinder:
    spec, slicers = experiment.spec, experiment.spec.slicers_of(suite)
    cases = table.read(
        [suite], columns=["case", "label", GROUP, *(one for one in table.columns if one.startswith(PREFIX))]
    )
    cases = cases[cases["label"].notna()].drop_duplicates("case")
    properties, features = measured.take(cases["position"].to_numpy())
    cases = cases.reset_index(drop=True)
    classes = _classes(experiment, cases["label"], cases["label"])
    metadata = metadata_columns(cases).dropna(axis="columns", how="all")  # Another suite's columns are empty here.

    proposals: dict[str, Sequence[Slice]] = dict.fromkeys(slicers, ())
    for name in slicers if len(cases) else ():
        data = SliceData(classes, metadata, properties, features.get(name, np.empty((len(cases), 0), np.float32)))
        with method_errors(f"slices.{name}"):
            proposals[name] = checked_slices(spec.slices[name].slices(data, contexts[name]), len(data))

    @cache
    def training() -> tuple[TrainingSample, dict[str, TrainingNeighbours]] | None:
        sample = training_sample(train := experiment.split("train")).table
        if of_training is None or sample["label"].isna().all():
            return None
        own = {name: of_training().features[name] for name in features}
        attributes = _attributes(experiment, sample, of_training().properties, own)
        found = TrainingSample(len(train), _classes(experiment, sample["label"], cases["label"]), attributes)
        return found, {name: TrainingNeighbours(found, own[name], features[name], classes) for name in features}

    return SliceFinder(
        cases=cases[["case", GROUP]],
        classes=classes,
        attributes=_attributes(experiment, cases, properties, features),
        proposals=proposals,
        noun="cases" if spec.data.kind == "none" else spec.data.kind,
        features=features,
        training=training if of_training else None,
        case_metric=spec.task.case_metric,
        disclosure=Disclosure.of(cases, spec.data, spec.sliced_columns),
    )


def _classes(experiment: Experiment, labels: pd.Series, in_suite: pd.Series) -> Array:
    """Return each label's class, or the tenth of the suite's labels in which it lies. It is -1 without a label."""
    values = labels.to_numpy(dtype=float, na_value=np.nan)
    if experiment.info.classes is None and len(in_suite):
        values = np.where(np.isnan(values), np.nan, tenths(values, in_suite.to_numpy(dtype=float)))
    return np.asarray(np.nan_to_num(values, nan=-1), dtype=np.int64)


def _attributes(
    experiment: Experiment, cases: pd.DataFrame, properties: pd.DataFrame, features: Mapping[str, Array]
) -> Attributes:
    found = {Attribute("metadata", name): column for name, column in metadata_columns(cases).items()}
    found |= {Attribute("property", name): column for name, column in properties.items()}
    for slicer, values in features.items():
        for index, word in enumerate(experiment.spec.slices[slicer].vocabulary):
            found[Attribute("word", word)] = pd.Series(values[:, index])
    if names := experiment.info.classes:
        found[CLASS] = pd.Series(pd.Categorical.from_codes(cases["label"].fillna(-1).astype(int), names))
    return found
