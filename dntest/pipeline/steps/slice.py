"""Search the slices of each gate that has some, and of the test data for the slicers that no gate names."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import Field

from dntest.core.arrays import Array, Rows
from dntest.core.errors import DntestError
from dntest.core.records import VersionedRecord
from dntest.data.metadata import GROUP, PREFIX, metadata_columns
from dntest.evaluation.case_table import NOT_FOR_METRICS
from dntest.evaluation.label_views import AS_LABELLED, label_views
from dntest.evaluation.slice_records import FoundSlice, SearchResult
from dntest.evaluation.slices.finder import SliceFinder
from dntest.evaluation.slices.naming import CLASS, Attributes
from dntest.evaluation.slices.typical import TrainingNeighbours, TrainingSample
from dntest.methods.slicers.base import Slice, SliceData, checked_slices
from dntest.methods.slicers.conditions import Attribute
from dntest.pipeline.artifacts import Artifacts, method_errors
from dntest.pipeline.graph import PROPERTIES, SLICE, TRAINING_SAMPLE, measure_step
from dntest.pipeline.project import BASELINE, TESTED, Project
from dntest.pipeline.steps.measure import FEATURES, inputs_of
from dntest.pipeline.steps.suite_results import suite_results
from dntest.pipeline.steps.tabulate import case_table

SEARCHES = "searches.json"
NUMERIC_CLASSES = 10


class Searches(VersionedRecord):
    views: dict[str, dict[str, SearchResult]] = Field(default_factory=dict)
    """What each gate's search found, for each way of treating the doubted and the corrected labels."""

    @classmethod
    def of(cls, project: Project) -> "Searches":
        return cls.read(project.stage_folder(SLICE) / SEARCHES) if project.spec.slices else cls()

    @property
    def slices(self) -> list[FoundSlice]:
        """Every search's slices: the confirmed ones first, and from each search in turn."""
        found = [
            ((not one.confirmed, not one.needs_groups), rank, one.model_copy(update={"gate": gate or None}))
            for gate, result in self.views.get(AS_LABELLED, {}).items()
            for rank, one in enumerate(result.slices)
        ]
        return [one for *_, one in sorted(found, key=lambda entry: entry[:2])]


def search_slices(project: Project, folder: Path) -> None:
    artifacts, spec = Artifacts(project), project.spec
    suites = dict.fromkeys(spec.sliced_suite(gate.suite) for gate in spec.slice_searches.values())
    finders = {suite: _finder(artifacts, suite) for suite in suites}
    views: dict[str, dict[str, SearchResult]] = {}
    for view, cases in label_views(_read_cases(project)):
        for name, gate in spec.slice_searches.items():
            if view != AS_LABELLED and not (name and gate.suite == "test"):
                continue
            filters, roles = (
                spec.model_independent_filters,
                [one for one in (TESTED, BASELINE) if one in project.models],
            )
            results = {role: suite_results(artifacts, cases, gate.suite, role, filters) for role in roles}
            try:
                results = {role: one.for_gate(gate) for role, one in results.items()}
            except DntestError:  # The gate reports a column that its `where` lacks.
                continue
            found = finders[spec.sliced_suite(gate.suite)].find(gate, results[TESTED], results.get(BASELINE))
            views.setdefault(view, {})[name] = found
    Searches(views=views).write(folder / SEARCHES)


def _read_cases(project: Project) -> pd.DataFrame:
    """Read the rows and columns of the table of cases that the searches need."""
    table, gates = case_table(project), project.spec.slice_searches.values()
    columns = [name for name in table.columns if not name.startswith((*NOT_FOR_METRICS, "label_name", "confidence"))]
    return table.read({gate.suite for gate in gates}, project.models, columns)


def _finder(artifacts: Artifacts, suite: str) -> SliceFinder:
    spec, slicers = artifacts.spec, artifacts.spec.slicers_of(suite)
    table = case_table(artifacts.project)
    cases = table.read(
        [suite], columns=["case", "label", GROUP, *(one for one in table.columns if one.startswith(PREFIX))]
    )
    cases = cases[cases["label"].notna()].drop_duplicates("case")
    properties, features = _measured(artifacts, suite, slicers, cases["position"].to_numpy())
    cases = cases.reset_index(drop=True)
    classes = _classes(artifacts, cases["label"], cases["label"])
    metadata = metadata_columns(cases).dropna(axis="columns", how="all")  # Another suite's columns are empty here.

    proposals: dict[str, Sequence[Slice]] = dict.fromkeys(slicers, ())
    for name in slicers if len(cases) else ():
        data = SliceData(classes, metadata, properties, features.get(name, np.empty((len(cases), 0), np.float32)))
        context = artifacts.context(f"slices.{name}", with_model=False)
        with method_errors(f"slices.{name}"):
            proposals[name] = checked_slices(spec.slices[name].slices(data, context), len(data))

    training, neighbours = None, {}
    if spec.data.train and len(cases):
        sample = inputs_of(artifacts, TRAINING_SAMPLE).table
        own_properties, own_features = _measured(artifacts, TRAINING_SAMPLE, slicers, np.arange(len(sample)))
        attributes = _attributes(artifacts, sample, own_properties, own_features)
        if sample["label"].notna().any():
            own_classes = _classes(artifacts, sample["label"], cases["label"])
            training = TrainingSample(len(artifacts.split("train")), own_classes, attributes)
            neighbours = {
                name: TrainingNeighbours(training, own_features[name], features[name], classes) for name in features
            }
    return SliceFinder(
        cases=cases[["case", GROUP]],
        classes=classes,
        attributes=_attributes(artifacts, cases, properties, features),
        proposals=proposals,
        noun=spec.data.kind,
        features=features,
        training=training,
        neighbours=neighbours,
        case_metric=spec.task.case_metric,
        disclosure=artifacts.disclosure(cases),
    )


def _measured(
    artifacts: Artifacts, name: str, slicers: Iterable[str], rows: Rows
) -> tuple[pd.DataFrame, dict[str, Array]]:
    """Return the properties of some rows of a suite, and their features by slicer."""
    project = artifacts.project
    properties = pd.read_parquet(project.stage_folder(PROPERTIES) / f"{name}.parquet")
    features = {
        slicer: np.load(project.stage_folder(measure_step(slicer, name)) / FEATURES, mmap_mode="r")
        for slicer in slicers
        if project.spec.slices[slicer].is_measured
    }
    if len(rows) < len(properties):
        return properties.iloc[rows].reset_index(drop=True), {slicer: one[rows] for slicer, one in features.items()}
    return properties, features


def _classes(artifacts: Artifacts, labels: pd.Series, in_suite: pd.Series) -> Array:
    """Return each label's class, or the tenth of the suite's labels in which it lies. It is -1 without a label."""
    values = labels.to_numpy(dtype=float, na_value=np.nan)
    if artifacts.info.classes is None and len(in_suite):
        cuts = np.unique(np.quantile(in_suite.to_numpy(dtype=float), np.arange(1, NUMERIC_CLASSES) / NUMERIC_CLASSES))
        values = np.where(np.isnan(values), np.nan, np.searchsorted(cuts, values))
    return np.asarray(np.nan_to_num(values, nan=-1), dtype=np.int64)


def _attributes(
    artifacts: Artifacts, cases: pd.DataFrame, properties: pd.DataFrame, features: dict[str, Array]
) -> Attributes:
    found = {Attribute("metadata", name): column for name, column in metadata_columns(cases).items()}
    found |= {Attribute("property", name): column for name, column in properties.items()}
    for slicer, values in features.items():
        for index, word in enumerate(artifacts.spec.slices[slicer].vocabulary):
            found[Attribute("word", word)] = pd.Series(values[:, index])
    if names := artifacts.info.classes:
        found[CLASS] = pd.Series(pd.Categorical.from_codes(cases["label"].fillna(-1).astype(int), names))
    return found
