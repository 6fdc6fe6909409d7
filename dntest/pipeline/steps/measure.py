"""Measure what slices are made from: the properties of each input, and a slicer's features."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd

from dntest.comparison.slices import training_sample, with_label_properties
from dntest.core.arrays import Array, Rows, save_pieces
from dntest.core.console import track
from dntest.core.errors import DntestError
from dntest.data.properties import measure_properties
from dntest.data.suite import Suite
from dntest.methods.base import method_errors
from dntest.methods.slicers import embedding
from dntest.pipeline.artifacts import Artifacts
from dntest.pipeline.executor import batch_groups, map_jobs
from dntest.pipeline.project import Project

FEATURES = "features.npy"
TRAINING_SAMPLE = "data.train"
"""Stands for a sample of the training data among the names of suites, none of which has a dot."""


def properties(project: Project, folder: Path, *names: str) -> None:
    for name in names:
        properties_of(Artifacts(project), name).to_parquet(folder / f"{name}.parquet", index=True)


def features(project: Project, folder: Path, slicer: str, name: str) -> None:
    save_pieces(folder / FEATURES, features_of(Artifacts(project), slicer, name))


def properties_of(artifacts: Artifacts, name: str) -> pd.DataFrame:
    suite = artifacts.memoize(inputs_of, name)
    batches, table = suite.batch_rows() or [np.arange(0)], pd.DataFrame(index=range(len(suite)))
    if suite.form.kind != "none":
        jobs = [(name, group) for group in batch_groups(batches)]
        table = pd.concat(track(map_jobs(artifacts, _properties, jobs), "Measuring inputs", len(batches)))
    return with_label_properties(table, suite, artifacts.task())


def features_of(artifacts: Artifacts, slicer: str, name: str) -> Iterable[Array]:
    batches = artifacts.memoize(inputs_of, name).batch_rows()
    jobs = [(slicer, name, group) for group in batch_groups(batches)]
    pieces = track(map_jobs(artifacts, _features, jobs), f"Measuring {slicer}", len(batches))
    return pieces if jobs else [np.empty((0, 0), np.float32)]


def inputs_of(artifacts: Artifacts, name: str) -> Suite:
    """Return a suite, or the sample of the training data."""
    return training_sample(artifacts.split("train")) if name == TRAINING_SAMPLE else artifacts.suite(name)


def _properties(artifacts: Artifacts, name: str, batches: Sequence[Rows]) -> Iterator[pd.DataFrame]:
    for inputs in artifacts.memoize(inputs_of, name).read_ahead(batches):
        yield pd.DataFrame(measure_properties(inputs))


def _features(artifacts: Artifacts, slicer: str, name: str, batches: Sequence[Rows]) -> Iterator[Array]:
    key, method = f"slices.{slicer}", artifacts.spec.slices[slicer]
    context, is_known = artifacts.memoize(Artifacts.context, key), method.reads_model and name != TRAINING_SAMPLE
    for layer in method.layers_read(context.model) if is_known and type(method) is embedding.Embedding else ():
        if activations := artifacts.memoize(Artifacts.stored_pass, name)[1].get(layer):  # So no input is decoded.
            yield from (embedding.stored(activations[rows]) for rows in batches)
            return
    for rows, inputs in zip(batches, artifacts.memoize(inputs_of, name).read_ahead(batches), strict=True):
        with artifacts.knowing(name, rows, inputs) if is_known else nullcontext(), method_errors(key):
            found = np.asarray(method.measure(inputs, context))
            found = found if found.dtype == np.float16 else found.astype(np.float32)
            if found.ndim != 2 or len(found) != len(rows) or not np.isfinite(found).all():
                shape = f"({len(rows)}, k)"
                raise DntestError(f"`measure` must give finite numbers of shape {shape}, but gave {found.shape}.")
        yield found
