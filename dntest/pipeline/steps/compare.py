"""Build the table of cases, and search it for slices."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from dntest.comparison import slices, tabulation
from dntest.comparison.experiment import TESTED
from dntest.pipeline import graph
from dntest.pipeline.artifacts import CASES, GIVEN_STRUCTURES, Artifacts, GivenStructures
from dntest.pipeline.project import Project
from dntest.pipeline.steps.filter import filter_file
from dntest.pipeline.steps.measure import FEATURES, TRAINING_SAMPLE, features_of, properties_of

STRUCTURES, SEARCHES = "structures.parquet", "searches.json"


def tabulate(project: Project, folder: Path) -> None:
    artifacts, spec = Artifacts(project), project.spec
    thresholds = {name: artifacts.calibration(name).threshold for name in spec.filters}

    def scores(suite: str, role: str) -> tabulation.CaseScores:
        file = filter_file(project, suite, role)
        filters = {
            name: (np.load(project.stage_folder(f"filter-{name}") / file), thresholds[name]) for name in thresholds
        }
        if role != TESTED or not spec.prioritizers:
            return tabulation.CaseScores(filters)
        with np.load(project.stage_folder("prioritize") / f"{suite}.npz") as priorities:
            return tabulation.CaseScores(filters, dict(priorities))

    given = None
    if spec.labels:
        given = tabulation.by_current_id(artifacts.experiment, artifacts.read_labels(Path(spec.labels)).given)
        if cells := tabulation.structures_in(given):
            GivenStructures(cells=cells).write(folder / GIVEN_STRUCTURES)
    if (structures := tabulation.tabulate(artifacts.experiment, folder / CASES, scores, given)) is not None:
        structures.to_parquet(folder / STRUCTURES, index=False)


def search_slices(project: Project, folder: Path) -> None:
    artifacts, spec = Artifacts(project), project.spec

    def measured(name: str, slicers: list[str]) -> slices.Measurements:
        features = {
            slicer: np.load(project.stage_folder(graph.measure_step(slicer, name)) / FEATURES, mmap_mode="r")
            for slicer in slicers
            if spec.slices[slicer].is_measured
        }
        return slices.Measurements(
            pd.read_parquet(project.stage_folder(graph.PROPERTIES) / f"{name}.parquet"), features
        )

    suites = {suite: measured(suite, slicers) for suite in spec.suites if (slicers := spec.slicers_of(suite))}
    contexts = {name: artifacts.context(f"slices.{name}", with_model=False) for name in spec.slices}

    @cache
    def of_training() -> slices.Measurements:
        slicers = (name for name, slicer in spec.slices.items() if slicer.is_measured)
        features = {name: np.concatenate([*features_of(artifacts, name, TRAINING_SAMPLE)]) for name in slicers}
        return slices.Measurements(properties_of(artifacts, TRAINING_SAMPLE), features)

    training = of_training if spec.data.train else None
    slices.search_slices(artifacts.labelled_experiment, artifacts.cases, suites, contexts, training).write(
        folder / SEARCHES
    )
