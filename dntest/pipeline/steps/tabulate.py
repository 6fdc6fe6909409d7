"""Join the predictions, filter scores and priorities into the table of cases, and mark each error."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from dntest.core.arrays import ArrayFile, Rows, Scores, batch_rows
from dntest.core.errors import DntestError
from dntest.core.records import VersionedRecord
from dntest.data.frames import FRAME
from dntest.data.label_files import DOUBTED, HumanLabel, read_labels
from dntest.data.metadata import GROUP, PREFIX, metadata_of
from dntest.data.suite import STRUCTURED_LABEL, Suite
from dntest.data.suite_files import SIZE_COLUMNS
from dntest.evaluation import error_kinds
from dntest.evaluation.case_table import CaseTable, sample_of, write_case_table
from dntest.evaluation.label_doubt import LABEL_DOUBT, REVIEWED, label_doubt
from dntest.evaluation.label_views import UNCORRECTED
from dntest.evaluation.suite_results import BROKEN_BY, CORRECTNESS
from dntest.methods.filters.calibration import Calibration
from dntest.methods.generators.base import Generator
from dntest.pipeline import graph
from dntest.pipeline.artifacts import Artifacts
from dntest.pipeline.project import TESTED, Project
from dntest.pipeline.steps.black_box import black_box_file
from dntest.pipeline.steps.filter import filter_file
from dntest.tasks import Task

VALUES_AT_ONCE = 500_000
CASES = "cases.parquet"
STRUCTURES = "structures.parquet"
"""The table of targets and predictions that are lists or maps. Its rows match those of `cases.parquet`."""
PREDICTED_STRUCTURE = "structured_prediction"
UNDEFINED, TRUNCATED = "not_a_number", "truncated"
"""The columns that mark the cases whose outputs hold NaN, or were cut off. They exist only where some case is so."""


class Calibrations(VersionedRecord):
    filters: dict[str, Calibration]


def tabulate(project: Project, folder: Path) -> None:
    artifacts, spec = Artifacts(project), project.spec
    calibrations = {name: artifacts.calibration(name) for name in spec.filters}
    given = _human_labels(artifacts) if spec.labels else None
    doubts, samples, structures, wrong = _label_doubts(artifacts, given), [], [], {}
    with TemporaryDirectory(dir=folder) as scratch:
        files = []
        for number, (suite, role) in enumerate(product(spec.suites, project.models)):
            table = _cases(artifacts, suite, role, calibrations, given)
            if suite == "test":
                table[LABEL_DOUBT], judged = doubts, table[["case", "error"]].dropna().drop_duplicates("case")
                wrong[role] = judged["case"][judged["error"]]
            if structured := list(table.filter([STRUCTURED_LABEL, PREDICTED_STRUCTURE, FRAME])):
                structures.append(_stored_structures(artifacts.task(role), table))
            table = table.drop(columns=structured)
            samples.append(sample_of(table))
            files.append(Path(scratch, f"{number}.parquet"))
            table.to_parquet(files[-1], index=False)
            del table
        sample = pd.concat(_with_common_types(samples), ignore_index=True)
        write_case_table(folder / CASES, map(pd.read_parquet, files), sample)
    if structures:
        pd.concat(structures).to_parquet(folder / STRUCTURES, index=False)
    Calibrations(filters=calibrations).write(folder / "calibrations.json")

    for role in project.models:
        for suite, generator in spec.generators.items():
            if isinstance(generator, Generator):
                sources = pd.read_parquet(graph.suite_folder(project, suite, role) / "sources.parquet")
                sources = _with_metadata(artifacts, generator, sources).assign(
                    error=sources["source"].isin(wrong[role])
                )
                if suite in spec.gradient_attacks:
                    sources = sources.join(_black_box_results(project, suite, role))
                sources = _with_corrected_sources(sources, generator, _corrections(artifacts, given))
                sources.to_parquet(folder / sources_file(suite, role))


def _human_labels(artifacts: Artifacts) -> dict[str, HumanLabel]:
    """Return the labels file's entries by today's ids. One that was stored under another decoding finds its case."""
    given = read_labels(Path(str(artifacts.spec.labels)), artifacts.info.classes).given
    suites = [artifacts.suite(name) for name in artifacts.spec.suites]
    if not (unmatched := given.keys() - {case for suite in suites for case in suite.ids}):
        return given
    moved = {case: given[old] for suite in suites for old, case in suite.current_ids().items() if old in unmatched}
    return moved | given


def case_table(project: Project) -> CaseTable:
    return CaseTable(project.stage_folder("tabulate") / CASES)


def sources_file(suite: str, role: str) -> str:
    return f"sources.{role}.{suite}.parquet"


def rows_at_once(outputs: ArrayFile) -> int:
    return max(1, VALUES_AT_ONCE // int(np.prod(outputs.shape[1:])))


def _stored_structures(task: Task, cases: pd.DataFrame) -> pd.DataFrame:
    stored = cases[["suite", "model", "case"]].copy()
    frames = cases.reindex(columns=[FRAME])[FRAME]
    for column in cases.filter([STRUCTURED_LABEL, PREDICTED_STRUCTURE]):
        known = cases[column].dropna()
        found = task.stored_targets(known.to_numpy(), frames[known.index].tolist())
        stored[column] = pd.Series(np.fromiter(found, object), known.index, object).reindex(cases.index)
    return stored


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


def _corrections(artifacts: Artifacts, given: Mapping[str, HumanLabel] | None) -> dict[str, float]:
    """Return the reviewed labels of the test cases, by id, where they differ from the data's."""
    reviewed = {case: one.label for case, one in (given or {}).items() if one.pick == DOUBTED and one.label is not None}
    if not reviewed:
        return {}
    if not artifacts.spec.task.meets(["no positions"]):
        raise DntestError("labels: a correction cannot follow a target that generators move. Correct the data itself.")
    test = artifacts.memoize(Artifacts.split, "test").table
    differs = (test["case"].map(reviewed).astype(test["label"].dtype) != test["label"]).fillna(False)
    return {case: reviewed[case] for case in test["case"][differs]}


def _with_corrected_sources(
    sources: pd.DataFrame, generator: Generator, corrected: Mapping[str, float]
) -> pd.DataFrame:
    """Give sources their corrected labels. A search that aimed at the old label has not tested the new one."""
    if generator.sources != "test" or not (rows := sources["source"].isin(corrected)).any():
        return sources
    sources = sources.assign(label=sources["label"].mask(rows, sources["source"].map(corrected)))
    if BROKEN_BY in sources:
        sources[BROKEN_BY] = sources[BROKEN_BY].mask(rows)
    return sources.assign(rejected=sources["rejected"] | (rows & generator.reads_model))


def _label_doubts(artifacts: Artifacts, given: Mapping[str, HumanLabel] | None) -> Scores:
    suite = _with_labels(artifacts, "test", artifacts.suite("test"), given)
    doubts, rows = np.full(len(suite), np.nan), np.flatnonzero(suite.table["label"].notna())
    outputs = [artifacts.outputs("test", role) for role in artifacts.project.models]
    if len(rows) and artifacts.spec.task.meets(["scalars"]):
        doubts[rows] = label_doubt(artifacts.task(), outputs, rows, suite.labels[rows])
    return doubts


def _with_labels(artifacts: Artifacts, name: str, suite: Suite, given: Mapping[str, HumanLabel] | None) -> Suite:
    """Apply the labels file, and add the columns `pick` (how each labelled case was chosen) and `valid`.

    It fills in missing labels. Its corrections apply to the test cases, and to those made from them.
    """
    if given is None:
        return suite
    table = suite.table
    unlabelled = table["case"].where(table["label"].isna())
    labelled = {case: one for case, one in given.items() if one.label is not None}
    labels = unlabelled.map({case: one.label for case, one in labelled.items()}).astype(table["label"].dtype)
    picks = unlabelled.map({case: one.pick for case, one in labelled.items()}).astype("string")
    # A case that someone labelled, and did not mark invalid, counts as valid.
    valid = table["case"].map({case: one.valid is not False for case, one in given.items()}).astype("boolean")
    table = table.assign(label=table["label"].fillna(labels), pick=picks, valid=valid)
    table[REVIEWED] = table["case"].isin([case for case, one in given.items() if one.pick == DOUBTED])
    if name not in artifacts.spec.training_suites and (corrected := _corrections(artifacts, given)):
        labels = table["source"].map(corrected).astype(table["label"].dtype)
        table[f"{UNCORRECTED}label"] = table["label"].where((labels != table["label"]).fillna(False))
        table["label"] = labels.fillna(table["label"])
    return replace(suite, table=table)


def _judge(task: Task, suite: Suite, every_output: ArrayFile, rows: Rows) -> pd.DataFrame:
    """Return the prediction, confidence, error flag and correctness of each of these cases."""
    outputs, labels = every_output[rows], suite.table["label"].iloc[rows]
    predictions = task.predictions(outputs)
    judged = pd.DataFrame({"prediction": np.asarray(task.summarise_targets(predictions), dtype=float)}, index=rows)
    judged = judged.astype(labels.dtype).assign(confidence=np.asarray(task.confidence(outputs), dtype=float))
    if STRUCTURED_LABEL in suite.table:
        judged[PREDICTED_STRUCTURE] = pd.Series(np.fromiter(predictions, object), rows, object)

    known = labels.notna().to_numpy()
    judged[UNDEFINED], judged[TRUNCATED] = task.undefined(outputs), False
    outputs, targets = outputs[known], suite.labels[rows[known]]
    judged["error"], judged[CORRECTNESS] = pd.Series(dtype="boolean"), np.nan
    if known.any():
        judged.loc[known, TRUNCATED] = task.truncated(outputs, targets)
        is_finite = ~judged[UNDEFINED].to_numpy()[known]  # Any other case is an error, whatever a plugin task says.
        judged["error"] = pd.Series(task.errors(outputs, targets) | ~is_finite, rows[known], "boolean")
        with np.errstate(invalid="ignore"):
            judged.loc[known, CORRECTNESS] = (
                np.nan_to_num(np.clip(task.correctness(outputs, targets), 0, 1)) * is_finite
            )
    if counts := task.count_errors(outputs, targets) if STRUCTURED_LABEL in suite.table else None:
        kinds = pd.DataFrame(counts, rows[known]).add_prefix(error_kinds.PREFIX)
        judged = judged.join(kinds.assign(**{error_kinds.MISTAKES: kinds.sum(axis=1)}).astype(float))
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
    suite = _with_labels(artifacts, name, suite, given)
    table = suite.table.reindex(columns=["case", "source", "label", "distance", "file"]).astype({"file": "string"})
    table.insert(0, "suite", name)
    table.insert(1, "model", role)
    judged = pd.concat([_judge(task, suite, outputs, rows) for rows in batch_rows(len(suite), size) or [np.arange(0)]])
    for index, column in enumerate(("prediction", "confidence", "error"), start=5):
        table.insert(index, column, judged.pop(column))
    unused = [flag for flag in (UNDEFINED, TRUNCATED) if not judged[flag].any()]
    table = table.join(judged.astype({UNDEFINED: "boolean", TRUNCATED: "boolean"}).drop(columns=unused))
    table = table.join(suite.table.drop(columns=[*table, "row", *SIZE_COLUMNS], errors="ignore"))
    if len(corrected := np.flatnonzero(table.reindex(columns=[f"{UNCORRECTED}label"]).notna())):
        uncorrected = replace(suite, table=suite.table.assign(label=table[f"{UNCORRECTED}label"]))
        table = table.join(
            _judge(task, uncorrected, outputs, corrected)[["error", CORRECTNESS]].add_prefix(UNCORRECTED)
        )
    if isinstance(generator := artifacts.spec.generators.get(name), Generator):
        table = _with_metadata(artifacts, generator, table)
    elif GROUP not in table:
        table[GROUP] = table["source"]
    if name in artifacts.spec.gradient_attacks:
        table[BROKEN_BY] = _black_box_results(project, name, role)[BROKEN_BY].drop(corrected)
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
