"""Run one model on one suite. Store its outputs, and for the tested model, the activations that later steps read.

The activations only save those steps a pass. Where a result from the cache lacks some, they run the model themselves.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from dntest.comparison.experiment import TESTED, model_key
from dntest.comparison.shared_inputs import in_frames_of
from dntest.core.arrays import Array, Outputs, Rows, append_rows
from dntest.core.console import track
from dntest.core.errors import error_context
from dntest.methods.base import method_errors
from dntest.models.model import LayerOutput
from dntest.pipeline.artifacts import (
    ACTIVATIONS,
    JUDGED_OUTPUTS,
    OUTPUTS,
    Artifacts,
    StoredActivations,
    read_stored_model,
)
from dntest.pipeline.executor import batch_groups, map_jobs
from dntest.pipeline.graph import activation_readers
from dntest.pipeline.project import Project

MAX_ACTIVATIONS = 8192
"""The most activations that are stored for a case. A method that needs more runs the model itself."""


def predict(project: Project, folder: Path, name: str, role: str) -> None:
    artifacts = Artifacts(project)
    suite, info = artifacts.memoize(Artifacts.suite, name, role), artifacts.info
    if project.models[role].predictions:
        with error_context(f"{model_key(role)} ({project.models[role].name})"):
            own = artifacts.model_record(role).classes
            np.save(
                folder / OUTPUTS, read_stored_model(project, role, suite.form).outputs(suite, own, info.class_names)
            )
        return
    batches = suite.batch_rows() or [np.arange(0)]
    jobs = [(name, role, group) for group in batch_groups(batches)]
    judged, count = artifacts.judged_suite(name, role) if info.whole else None, 0
    predicted = track(map_jobs(artifacts, _predict, jobs), f"Predicting {name}", len(batches))
    for (outputs, activations), rows in zip(predicted, batches, strict=True):
        append_rows(folder / OUTPUTS, outputs, count := count + len(outputs))
        if judged is not None:
            append_rows(folder / JUDGED_OUTPUTS, in_frames_of(judged, suite, rows, outputs, artifacts.task()), count)
        for number, piece in enumerate(activations.values()):
            append_rows(folder / f"{number}.npy", piece, count)
    StoredActivations(layers=list(activations)).write(folder / ACTIVATIONS)


def _predict(
    artifacts: Artifacts, name: str, role: str, batches: Sequence[Rows]
) -> Iterator[tuple[Outputs, dict[LayerOutput, Array]]]:
    model, suite = artifacts.model(role), artifacts.memoize(Artifacts.suite, name, role)
    layers = artifacts.memoize(_layers, name) if role == TESTED and len(suite) else []
    is_fed_singly = artifacts.model_record(role).depends_on_batch
    for inputs in suite.read_ahead(batches):
        pieces = np.split(inputs, len(inputs)) if len(inputs) and is_fed_singly else [inputs]
        outputs, activations = zip(*(model.outputs_and_activations(piece, layers) for piece in pieces), strict=True)
        joined = {layer: np.concatenate([found[layer] for found in activations]) for layer in activations[0]}
        yield artifacts.task(role).output_format.pack(np.concatenate(outputs)), joined


def _layers(artifacts: Artifacts, suite: str) -> list[LayerOutput]:
    model, found = artifacts.model(), dict[LayerOutput, int]()
    if suite == "test" and artifacts.spec.searches_training_data and (layer := model.embedding_layer):
        found[layer] = model.widths([layer.name])[layer.name]  # It is read next week, when this model is the baseline.
    for key, method in activation_readers(artifacts.spec):
        if suite == "test" or not key.startswith("slices."):
            with method_errors(key):
                wanted = found | {one: model.widths([one.name])[one.name] for one in method.layers_read(model)}
            found = wanted if sum(wanted.values()) <= MAX_ACTIVATIONS else found
    return list(found)
