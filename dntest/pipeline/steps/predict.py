"""Run one model on every suite. Store its outputs, and for the tested model, the activations that later steps read."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from dntest.core.arrays import Array, Outputs, Rows, append_rows
from dntest.core.console import track
from dntest.models.model import LayerOutput
from dntest.pipeline.artifacts import (
    ACTIVATIONS,
    CLASSES,
    Artifacts,
    ClassDifferences,
    StoredActivations,
    depends_on_batch,
    method_errors,
    sample,
)
from dntest.pipeline.executor import batch_groups, map_jobs
from dntest.pipeline.graph import activation_readers
from dntest.pipeline.project import TESTED, Project
from dntest.pipeline.reuse import SCORED, EarlierResults, Scored

MAX_ACTIVATIONS = 8192
"""The most activations that are stored for a case. A method that needs more runs the model itself."""


def predict(project: Project, folder: Path, role: str) -> None:
    artifacts, stored = Artifacts(project), {}
    earlier = EarlierResults(artifacts, role)
    for name in project.spec.suites:
        if file := earlier.outputs(name):
            shutil.copyfile(file, folder / file.name)
        else:
            stored[name] = _predict_suite(artifacts, name, role, folder)
    ClassDifferences.of(artifacts.model(role), artifacts.info.class_names).write(folder / CLASSES)
    if role == TESTED:
        StoredActivations(suites=stored).write(folder / ACTIVATIONS)
        Scored.of(artifacts, role).write(folder / SCORED)


def _predict_suite(artifacts: Artifacts, name: str, role: str, folder: Path) -> list[LayerOutput]:
    """Write a suite's files, and return the layers whose activations they hold, in the order of their numbers."""
    suite = artifacts.memoize(Artifacts.suite, name, role)
    batches = suite.batch_rows() or [np.arange(0)]
    jobs = [(name, role, group) for group in batch_groups(batches)]
    count = 0
    for outputs, activations in track(map_jobs(artifacts, _predict, jobs), f"Predicting {name}", len(batches)):
        append_rows(folder / f"{name}.npy", outputs, count := count + len(outputs))
        for number, piece in enumerate(activations.values()):
            append_rows(folder / f"{name}.{number}.npy", piece, count)
    return list(activations)


def _predict(
    artifacts: Artifacts, name: str, role: str, batches: Sequence[Rows]
) -> Iterator[tuple[Outputs, dict[LayerOutput, Array]]]:
    model, suite = artifacts.model(role), artifacts.memoize(Artifacts.suite, name, role)
    layers = artifacts.memoize(_layers, name) if role == TESTED and len(suite) else []
    for inputs in suite.read_ahead(batches):
        pieces = np.split(inputs, len(inputs)) if len(inputs) and artifacts.memoize(_is_fed_singly, role) else [inputs]
        outputs, activations = zip(*(model.outputs_and_activations(piece, layers) for piece in pieces), strict=True)
        joined = {layer: np.concatenate([found[layer] for found in activations]) for layer in activations[0]}
        yield artifacts.task(role).pack_outputs(np.concatenate(outputs)), joined


def _is_fed_singly(artifacts: Artifacts, role: str) -> bool:
    """Return whether a model's outputs depend on their batch. It is then judged as it answers a single request."""
    return depends_on_batch(artifacts.model(role), sample(artifacts.split("test")), artifacts.task(role))


def _layers(artifacts: Artifacts, suite: str) -> list[LayerOutput]:
    model, found = artifacts.model(), dict[LayerOutput, int]()
    for key, method in activation_readers(artifacts.spec):
        if suite == "test" or not key.startswith("slices."):
            with method_errors(key):
                wanted = found | {one: model.widths([one.name])[one.name] for one in method.layers_read(model)}
            found = wanted if sum(wanted.values()) <= MAX_ACTIVATIONS else found
    return list(found)
