"""Joining the predictions, filter scores and priorities into the table of cases, and judging each case."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from dntest.arrays import chunks
from dntest.data.label_files import Given, read_labels
from dntest.data.suites import Suite
from dntest.evaluation.selection import of_model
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
    given = read_labels(Path(spec.labels), workspace.layout.classes).given if spec.labels else None
    cases = {
        (suite, role): _cases(workspace, suite, role, calibrations, given)
        for suite in spec.suites
        for role in project.models
    }
    pd.concat(cases.values(), ignore_index=True).to_parquet(folder / "cases.parquet", index=False)
    Calibrations(filters=calibrations).write(folder / "calibrations.json")

    for role in project.models:
        judged = cases["test", role][["case", "error"]].dropna().drop_duplicates("case")
        wrong = judged["case"][judged["error"]]
        for suite, generator in spec.generators.items():
            if isinstance(generator, Generator):
                sources = pd.read_parquet(graph.suite_folder(project, suite, role) / "sources.parquet")
                sources.assign(error=sources["source"].isin(wrong)).to_parquet(folder / sources_file(suite, role))


def tested_cases(project: Project) -> pd.DataFrame:
    return of_model(pd.read_parquet(project.stage_folder("tabulate") / "cases.parquet"), TESTED)


def sources_file(suite: str, role: str) -> str:
    return f"sources.{role}.{suite}.parquet"


def _with_labels(suite: Suite, given: Mapping[str, Given]) -> Suite:
    """A label in the data itself stays. `pick` says how each of the others came to be labelled."""
    table = suite.table
    wanting = table["case"].where(table["label"].isna())
    labelled = {case: one for case, one in given.items() if one.label is not None}
    labels = wanting.map({case: one.label for case, one in labelled.items()}).astype(table["label"].dtype)
    picks = wanting.map({case: one.pick for case, one in labelled.items()}).astype("string")
    # Whoever could label an input, and did not mark it invalid, took it for valid.
    valid = table["case"].map({case: one.valid is not False for case, one in given.items()}).astype("boolean")
    return replace(suite, table=table.assign(label=table["label"].fillna(labels), pick=picks, valid=valid))


def _cases(
    workspace: Workspace, name: str, role: str, calibrations: dict[str, Calibration], given: Mapping[str, Given] | None
) -> pd.DataFrame:
    project, task = workspace.project, workspace.spec.task
    suite, outputs = workspace.suite(name, role), workspace.outputs(name, role)
    suite = suite if given is None else _with_labels(suite, given)
    prediction, confidence, wrong = (np.empty(len(suite), dtype) for dtype in (float, float, bool))
    for rows in chunks(len(suite), 4096):
        prediction[rows] = task.predictions(outputs[rows])
        confidence[rows] = task.confidence(outputs[rows])
        # NaN or infinity on top is no answer, whatever a task of the user's makes of it.
        wrong[rows] = task.errors(outputs[rows], suite.labels[rows]) | ~np.isfinite(outputs[rows].max(axis=1))

    table = suite.table.reindex(columns=["case", "source", "label", "distance", "file"]).astype({"file": "string"})
    table.insert(0, "suite", name)
    table.insert(1, "model", role)
    table.insert(5, "prediction", pd.array(prediction).astype(table["label"].dtype))
    table.insert(6, "confidence", confidence)
    table.insert(7, "error", pd.Series(wrong, dtype="boolean").mask(table["label"].isna()))
    table = table.join(suite.table.drop(columns=[*table, "row"], errors="ignore"))
    if "hint" in suite.table:
        table["hint"] = suite.table["hint"].dropna().map(workspace.layout.name).astype("string")
    if "target" in suite.table:
        table["target"] = suite.table["target"].map(workspace.layout.name).astype("string")
    if "witness" in suite.table:
        table["witness"] = suite.table["witness"].astype("boolean")
    table["kept"] = True
    for filter_name, calibration in calibrations.items():
        scores = np.load(project.stage_folder(f"filter-{filter_name}") / filter_file(project, name, role))
        table[f"filter.{filter_name}.score"] = scores
        table[f"filter.{filter_name}.kept"] = kept = (scores <= calibration.threshold) | (name == "test")
        table["kept"] &= kept | (not workspace.spec.filters[filter_name].drop)
    if role == TESTED and workspace.spec.prioritizers:
        with np.load(project.stage_folder("prioritize") / f"{name}.npz") as priorities:
            table = table.assign(**priorities)
    if workspace.layout.classes is not None:
        for column in ("label", "prediction"):
            names = {label: workspace.layout.name(label) for label in table[column].dropna().unique()}
            table[f"{column}_name"] = table[column].map(names).astype("string")
    return table
