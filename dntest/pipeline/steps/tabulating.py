"""Joining the predictions, filter scores and priorities into the table of cases, and judging each case."""

from pathlib import Path

import numpy as np
import pandas as pd

from dntest.arrays import chunks
from dntest.filters.calibration import Calibration
from dntest.generators.base import Generator
from dntest.pipeline import graph
from dntest.pipeline.project import TESTED, Project
from dntest.pipeline.steps.scoring import filter_file
from dntest.pipeline.workspace import Workspace
from dntest.records import Record


class Calibrations(Record):
    filters: dict[str, Calibration]


def tabulate(project: Project, folder: Path) -> None:
    workspace, spec = Workspace(project), project.spec
    calibrations = {name: workspace.calibration(name) for name in spec.filters}
    cases = {
        (suite, role): _cases(workspace, suite, role, calibrations) for suite in spec.suites for role in project.models
    }
    pd.concat(cases.values(), ignore_index=True).to_parquet(folder / "cases.parquet", index=False)
    Calibrations(filters=calibrations).write(folder / "calibrations.json")

    for role in project.models:
        wrong = cases["test", role].dropna(subset="error").groupby("case")["error"].first()
        for suite, generator in spec.generators.items():
            if isinstance(generator, Generator):
                sources = pd.read_parquet(graph.suite_folder(project, suite, role) / "sources.parquet")
                sources.assign(error=sources["source"].map(wrong)).to_parquet(folder / sources_file(suite, role))


def sources_file(suite: str, role: str) -> str:
    return f"sources.{role}.{suite}.parquet"


def _cases(workspace: Workspace, name: str, role: str, calibrations: dict[str, Calibration]) -> pd.DataFrame:
    project, task = workspace.project, workspace.spec.task
    suite, outputs = workspace.suite(name, role), workspace.outputs(name, role)
    prediction, confidence, wrong = (
        np.empty(len(suite)),
        np.empty(len(suite)),
        np.empty(len(suite), dtype=bool),
    )
    for rows in chunks(len(suite), 4096):
        prediction[rows] = task.predictions(outputs[rows])
        confidence[rows] = task.confidence(outputs[rows])
        wrong[rows] = task.errors(outputs[rows], suite.labels[rows])

    table = suite.table.reindex(columns=["case", "source", "label", "distance", "file"]).astype({"file": "string"})
    table.insert(0, "suite", name)
    table.insert(1, "model", role)
    table.insert(5, "prediction", pd.array(prediction).astype(table["label"].dtype))
    table.insert(6, "confidence", confidence)
    table.insert(7, "error", pd.Series(wrong, dtype="boolean").mask(table["label"].isna()))
    table["kept"] = True
    for filter_name, calibration in calibrations.items():
        scores = np.load(project.stage_folder(f"filter-{filter_name}") / filter_file(project, name, role))
        table[f"filter.{filter_name}.score"] = scores
        table[f"filter.{filter_name}.kept"] = kept = (scores <= calibration.threshold) | (name == "test")
        table["kept"] &= kept
    if role == TESTED and workspace.spec.prioritizers:
        with np.load(project.stage_folder("prioritize") / f"{name}.npz") as priorities:
            table = table.assign(**priorities)
    if workspace.layout.classes is not None:
        for column in ("label", "prediction"):
            names = {label: workspace.layout.name(label) for label in table[column].dropna().unique()}
            table[f"{column}_name"] = table[column].map(names).astype("string")
    return table
