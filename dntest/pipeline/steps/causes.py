"""Look for the cause of a regression: in the training data's diff, and in how the tested model is fed."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from dntest.comparison import causes
from dntest.comparison.experiment import BASELINE, TESTED, Predictions
from dntest.comparison.preprocessing_faults import Drop, feeding_fault
from dntest.core.arrays import Array, Rows, batch_slices
from dntest.core.errors import DntestError, error_context
from dntest.data.scan import scan_dataset
from dntest.data.suite import Suite
from dntest.data.suite_files import open_dataset, suite_table
from dntest.evaluation.causes.changes import Namer
from dntest.evaluation.causes.records import Causes
from dntest.evaluation.causes.search import CauseSearch, Reading, TrainingSet
from dntest.evaluation.causes.training_rows import TrainingRows
from dntest.evaluation.verdict_records import Verdict
from dntest.models.model import LayerOutput, Model
from dntest.models.torch import open_encoder
from dntest.pipeline import graph
from dntest.pipeline.artifacts import Artifacts
from dntest.pipeline.project import INDEX, Index, Project
from dntest.reports.files import CAUSES, VERDICT

TRAINING_RECORD, ROWS = "training.parquet", "rows.parquet"


class _Prepared(NamedTuple):
    search: CauseSearch
    read: causes.Reader
    data: TrainingSet
    namer: Namer


def training_data(project: Project, folder: Path) -> None:
    """Compare the training data with the baseline's, and write the record from which the next model's diff is made."""
    if BASELINE not in project.models:
        write_training_record(project, folder / TRAINING_RECORD)
        Causes().write(folder / CAUSES)
        return
    prepared = _prepare(artifacts := Artifacts(project), BASELINE)
    try:
        old = _baselines_rows(artifacts, prepared)
    except _NoRecord as missing:
        record = prepared.search.record(prepared.data)
        Causes(missing=str(missing)).write(folder / CAUSES)
    else:
        found, record, rows = prepared.search.run(old, prepared.data, prepared.namer)
        found.write(folder / CAUSES)
        rows.to_parquet(folder / ROWS, index=False)
    causes.without_private_values(record, prepared.namer).write(folder / TRAINING_RECORD)


def write_training_record(project: Project, path: Path) -> None:
    """Write the first record of the training data. The tested model reads every row."""
    prepared = _prepare(Artifacts(project), TESTED)
    causes.without_private_values(prepared.search.record(prepared.data), prepared.namer).write(path)


def _prepare(artifacts: Artifacts, role: str) -> _Prepared:
    spec, form = artifacts.spec, artifacts.form(role)
    model = None if artifacts.project.models[role].predictions else artifacts.model(role)
    test, train, read = artifacts.suite("test", role), artifacts.split("train", form), _reader(artifacts, model)

    def features(rows: Rows) -> Array:
        if model and not spec.causes.encoder:
            outputs, activations = artifacts.stored_pass("test", role)
            if (layer := model.embedding_layer) is None or layer in activations:
                return (
                    activations[layer][rows] if layer else causes.outputs_as_features(artifacts.task(), outputs[rows])
                )
        return read(test, rows).features

    search = causes.search_on(artifacts.experiment, Predictions(test, artifacts.outputs("test", role)), role, features)
    data = causes.training_set(train, artifacts.info, read)
    return _Prepared(search, read, data, causes.namer_of(spec, train, data, artifacts.columns_in_file_names()))


def _reader(artifacts: Artifacts, model: Model | None) -> causes.Reader:
    encoder, pack = artifacts.spec.causes.encoder, artifacts.task().output_format.pack
    layers: list[LayerOutput] = [layer] if model and not encoder and (layer := model.embedding_layer) else []

    def read(suite: Suite, rows: Rows) -> Reading:
        outputs, features = [], []
        for inputs in suite.read_ahead([rows[part] for part in batch_slices(len(rows), suite.form.batch_size)]):
            if model:
                own, activations = model.outputs_and_activations(inputs, layers)
                outputs.append(pack(own))
            if encoder:
                features.append(open_encoder(encoder).embed(inputs))
            else:
                features.append(
                    activations[layers[0]] if layers else causes.outputs_as_features(artifacts.task(), outputs[-1])
                )
        return Reading(np.concatenate(outputs) if model else None, np.concatenate(features))

    return read if model or encoder else causes.without_model


class _NoRecord(DntestError):
    """Nothing says what the baseline was trained on. The message says what to do."""


def _baselines_rows(artifacts: Artifacts, prepared: _Prepared) -> TrainingRows:
    project, baseline = artifacts.project, artifacts.spec.baseline
    assert baseline is not None
    if record := project.training_record:
        return TrainingRows.read(record)
    if not baseline.train:
        return TrainingRows.read(_record_at_revision(project))
    # Its classes may include one that the tested model has lost.
    own = {"classes": list(artifacts.model_record(BASELINE).classes)} if artifacts.info.classes else {}
    info = artifacts.info.fed_as(artifacts.form(BASELINE)).model_copy(update=own)
    with error_context("baseline.train"):
        scan = scan_dataset(baseline.train, "train", artifacts.spec.data.reading, artifacts.spec.task)
        suite = open_dataset(scan.origin, suite_table(scan), info, artifacts.task())
    return prepared.search.record(causes.training_set(suite, info, prepared.read))


def _record_at_revision(project: Project) -> Path:
    """Fetch the record that this step wrote when the baseline was tested at `baseline.rev`."""
    revision, phase = project.revision, project.phase_folder(graph.COMPARE)
    assert revision is not None
    try:
        if (
            Verdict.read(revision.root / project.folder / VERDICT).inputs["model"]
            == project.digests(["baseline"])["baseline"]
        ):
            revision.fetch((phase / INDEX).as_posix())
            record = phase / Index.of(revision.root / phase / INDEX).results[graph.TRAINING_DATA] / TRAINING_RECORD
            revision.fetch(record.as_posix())
            return revision.root / record
    except (DntestError, KeyError):
        pass
    raise _NoRecord(
        f"'{revision.name}' has no results of its model, with the record of its training data. Commit and `dvc push` "
        "a run there, or name that data under `baseline.train`"
    )


def preprocessing(project: Project, folder: Path) -> None:
    artifacts, fault = Artifacts(project), None
    if drop := Drop.of(artifacts.experiment):
        model = artifacts.fresh_model(project.models[TESTED], "model")
        baseline = None if project.models[BASELINE].predictions else artifacts.model(BASELINE)
        fault = feeding_fault(
            drop, model, artifacts.task(), lambda form: artifacts.memoize(Artifacts.split, "test", form), baseline
        )
    Causes(causes=[fault] if fault else []).write(folder / CAUSES)
