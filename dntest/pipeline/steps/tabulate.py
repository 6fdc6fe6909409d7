"""Join the predictions, filter scores and priorities into the table of cases, and mark each error."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from dntest.core.arrays import Outputs, Rows, batch_rows, flatten
from dntest.core.records import VersionedRecord
from dntest.data.label_files import HumanLabel, read_labels
from dntest.data.metadata import GROUP, PREFIX, metadata_of
from dntest.data.suite import STRUCTURED_LABEL, Suite
from dntest.evaluation.cases import rows_for_model
from dntest.evaluation.suite_results import BROKEN_BY
from dntest.methods.filters.calibration import Calibration
from dntest.methods.generators.base import Generator
from dntest.pipeline import graph
from dntest.pipeline.artifacts import Artifacts
from dntest.pipeline.project import TESTED, Project
from dntest.pipeline.steps.black_box import black_box_file
from dntest.pipeline.steps.filter import filter_file
from dntest.tasks import Task

VALUES_AT_ONCE = 4_000_000
STRUCTURES = "structures.parquet"
"""The table of targets and predictions that are lists or maps. Its rows match those of `cases.parquet`."""
PREDICTED_STRUCTURE = "structured_prediction"


class Calibrations(VersionedRecord):
    filters: dict[str, Calibration]


def tabulate(project: Project, folder: Path) -> None:
    artifacts, spec = Artifacts(project), project.spec
    calibrations = {name: artifacts.calibration(name) for name in spec.filters}
    given = read_labels(Path(spec.labels), artifacts.info.classes).given if spec.labels else None
    cases = {
        (suite, role): _cases(artifacts, suite, role, calibrations, given)
        for suite in spec.suites
        for role in project.models
    }
    table = pd.concat(_with_common_types(list(cases.values())), ignore_index=True)
    if structures := list(table.filter([STRUCTURED_LABEL, PREDICTED_STRUCTURE])):
        table[["suite", "model", "case", *structures]].to_parquet(folder / STRUCTURES, index=False)
    table.drop(columns=structures).to_parquet(folder / "cases.parquet", index=False)
    Calibrations(filters=calibrations).write(folder / "calibrations.json")

    for role in project.models:
        judged = cases["test", role][["case", "error"]].dropna().drop_duplicates("case")
        wrong = judged["case"][judged["error"]]
        for suite, generator in spec.generators.items():
            if isinstance(generator, Generator):
                sources = pd.read_parquet(graph.suite_folder(project, suite, role) / "sources.parquet")
                sources = _with_metadata(artifacts, generator, sources).assign(error=sources["source"].isin(wrong))
                if suite in spec.gradient_attacks:
                    sources = sources.join(_black_box_results(project, suite, role))
                sources.to_parquet(folder / sources_file(suite, role))


def tested_cases(project: Project) -> pd.DataFrame:
    return rows_for_model(pd.read_parquet(project.stage_folder("tabulate") / "cases.parquet"), TESTED)


def sources_file(suite: str, role: str) -> str:
    return f"sources.{role}.{suite}.parquet"


def rows_at_once(outputs: Outputs) -> int:
    return max(1, VALUES_AT_ONCE // int(np.prod(outputs.shape[1:])))


def _black_box_results(project: Project, suite: str, role: str) -> pd.DataFrame:
    return pd.read_parquet(black_box_file(project.stage_folder(graph.BLACK_BOX), suite, role, "parquet"))


def _with_metadata(artifacts: Artifacts, generator: Generator, table: pd.DataFrame) -> pd.DataFrame:
    """Add the metadata and the group of each row's source. Of identical inputs, the first one's count."""
    split = artifacts.memoize(Artifacts.split, generator.sources).table.drop_duplicates("case").set_index("case")
    return table.join(metadata_of(split).drop(columns=table.columns, errors="ignore"), on="source")


def _with_common_types(tables: list[pd.DataFrame]) -> list[pd.DataFrame]:
    """Convert a column of metadata to text in every suite, if it is text in any."""
    texts = {name for table in tables for name in table if name.startswith(PREFIX) and table[name].dtype == "string"}
    return [table.astype(dict.fromkeys(texts.intersection(table), "string")) for table in tables]


def _with_labels(suite: Suite, given: Mapping[str, HumanLabel]) -> Suite:
    """Fill in missing labels from the labels file, and add the columns `pick` (how each was chosen) and `valid`."""
    table = suite.table
    unlabelled = table["case"].where(table["label"].isna())
    labelled = {case: one for case, one in given.items() if one.label is not None}
    labels = unlabelled.map({case: one.label for case, one in labelled.items()}).astype(table["label"].dtype)
    picks = unlabelled.map({case: one.pick for case, one in labelled.items()}).astype("string")
    # A case that someone labelled, and did not mark invalid, counts as valid.
    valid = table["case"].map({case: one.valid is not False for case, one in given.items()}).astype("boolean")
    return replace(suite, table=table.assign(label=table["label"].fillna(labels), pick=picks, valid=valid))


def _judge(task: Task, suite: Suite, every_output: Outputs, rows: Rows) -> pd.DataFrame:
    """Return the prediction, confidence and error flag of each of these cases."""
    outputs, labels = np.asarray(every_output[rows]), suite.table["label"].iloc[rows]
    predictions = task.predictions(outputs)
    judged = pd.DataFrame({"prediction": np.asarray(task.summarise_targets(predictions), dtype=float)}, index=rows)
    judged = judged.astype(labels.dtype).assign(confidence=np.asarray(task.confidence(outputs), dtype=float))
    if STRUCTURED_LABEL in suite.table:
        judged[PREDICTED_STRUCTURE] = list(predictions)

    known = labels.notna().to_numpy()
    outputs, targets = outputs[known], suite.labels[rows[known]]
    # A case whose largest output is NaN or infinite is an error, whatever a plugin task says.
    wrong = task.errors(outputs, targets) | ~np.isfinite(flatten(outputs).max(axis=1)) if known.any() else []
    judged["error"] = pd.Series(wrong, rows[known], "boolean")
    return judged


def _cases(
    artifacts: Artifacts,
    name: str,
    role: str,
    calibrations: dict[str, Calibration],
    given: Mapping[str, HumanLabel] | None,
) -> pd.DataFrame:
    project, task = artifacts.project, artifacts.task(role)
    suite, outputs = artifacts.suite(name, role), artifacts.outputs(name, role)
    size = rows_at_once(outputs)
    suite = suite if given is None else _with_labels(suite, given)
    table = suite.table.reindex(columns=["case", "source", "label", "distance", "file"]).astype({"file": "string"})
    table.insert(0, "suite", name)
    table.insert(1, "model", role)
    judged = pd.concat([_judge(task, suite, outputs, rows) for rows in batch_rows(len(suite), size) or [np.arange(0)]])
    for index, column in enumerate(("prediction", "confidence", "error"), start=5):
        table.insert(index, column, judged.pop(column))
    table = table.join(judged)
    table = table.join(suite.table.drop(columns=[*table, "row"], errors="ignore"))
    if isinstance(generator := artifacts.spec.generators.get(name), Generator):
        table = _with_metadata(artifacts, generator, table)
    elif GROUP not in table:
        table[GROUP] = table["source"]
    if name in artifacts.spec.gradient_attacks:
        table[BROKEN_BY] = _black_box_results(project, name, role)[BROKEN_BY]
    if "hint" in suite.table:
        table["hint"] = suite.table["hint"].dropna().map(artifacts.info.name).astype("string")
    if "target" in suite.table:
        table["target"] = suite.table["target"].map(artifacts.info.name).astype("string")
    if "witness" in suite.table:
        table["witness"] = suite.table["witness"].astype("boolean")
    table["kept"] = True
    for filter_name, calibration in calibrations.items():
        scores = np.load(project.stage_folder(f"filter-{filter_name}") / filter_file(project, name, role))
        table[f"filter.{filter_name}.score"] = scores
        table[f"filter.{filter_name}.kept"] = kept = (scores <= calibration.threshold) | (name == "test")
        table["kept"] &= kept | (not artifacts.spec.filters[filter_name].drop)
    if role == TESTED and artifacts.spec.prioritizers:
        with np.load(project.stage_folder("prioritize") / f"{name}.npz") as priorities:
            table = table.assign(**priorities)
    if artifacts.info.classes is not None:
        for column in ("label", "prediction"):
            names = {label: artifacts.info.name(label) for label in table[column].dropna().unique()}
            table[f"{column}_name"] = table[column].map(names).astype("string")
    return table
