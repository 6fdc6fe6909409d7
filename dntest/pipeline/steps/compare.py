"""Build the table of cases, and search it for slices."""

from pathlib import Path

import numpy as np
import pandas as pd

from dntest.comparison import slices, tabulation
from dntest.comparison.experiment import TESTED
from dntest.data.label_files import read_labels
from dntest.pipeline import graph
from dntest.pipeline.artifacts import CASES, Artifacts
from dntest.pipeline.project import Project
from dntest.pipeline.steps.filter import filter_file
from dntest.pipeline.steps.measure import FEATURES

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

    given = read_labels(Path(spec.labels), artifacts.info.classes).given if spec.labels else None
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
    training = measured(graph.TRAINING_SAMPLE, list(spec.slices)) if spec.data.train else None
    slices.search_slices(artifacts.experiment, artifacts.cases, suites, contexts, training).write(folder / SEARCHES)
