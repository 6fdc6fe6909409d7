"""Read what a caller hands to `compare`: arrays, lists, tables, tensors, files and models."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dntest.core.arrays import Array, batch_slices
from dntest.core.errors import DntestError, short_message
from dntest.data.config import ReadOptions
from dntest.data.formats.predictions import GivenPredictions, as_objects, from_table, read_predictions
from dntest.data.modality import Kind
from dntest.data.readers import ArrayReader
from dntest.models import torch
from dntest.models.backend import Backend
from dntest.models.config import NAMED_SCALINGS, ModelFile, looks_like_predictions
from dntest.models.loading import open_backend
from dntest.models.preprocessing import ImagePreprocessor
from dntest.tasks import Task

BATCH_SIZE = 64


def plain(value: Any) -> Any:
    """Return a value with every tensor in it as a NumPy array."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if hasattr(value, "detach"):  # PyTorch's tensors may be on a GPU, or part of a graph.
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() else value
    if isinstance(value, pd.Series):
        return plain(value.astype(object).where(value.notna(), None).tolist())
    if not hasattr(value, "__array__"):
        return value
    array = np.asarray(value)
    return array.item() if not array.ndim else plain(array.tolist()) if array.dtype == object else array


def _as_json(value: Any) -> str:
    return json.dumps(value, default=lambda part: sorted(part, key=str) if isinstance(part, set) else part.tolist())


def _rows(value: Any, task: Task) -> Array:
    """Return one array of numbers, or else an array with an object for each case: a text, a map or a mask."""
    if isinstance(value := plain(value), np.ndarray):
        return value.astype(str).astype(object) if value.dtype.kind in "US" else value
    if not isinstance(value, list):
        raise DntestError(
            f"must have an entry for each case, as an array or a list does, but is a {type(value).__name__}."
        )
    holds_sets = task.has_structure and not task.has_positions
    if not any(isinstance(item, str | Mapping) for item in value):
        with suppress(TypeError, ValueError):  # Entries of different lengths.
            numbers = np.array([np.nan if item is None else item for item in value], dtype=np.float64)
            # Lists of the same length may still be the indexes of classes.
            if not holds_sets or (numbers % 1).any() or np.isin(numbers, (0, 1, -1)).all():
                return numbers

    def entry(item: Any) -> Any:
        if item is None or isinstance(item, str | Mapping) or np.ndim(item) > 1:
            return item
        return None if item != item else _as_json(item)

    return as_objects(
        entry(item.tolist() if isinstance(item, np.ndarray) and item.ndim < 2 else item) for item in value
    )


def likely_task(labels: Any) -> str:
    """Return the task that labels of this form are for."""
    labels = plain(labels)
    known = (
        [label for label in labels[:1000] if np.shape(label) or isinstance(label, Mapping | set)]
        if isinstance(labels, Sequence | np.ndarray)
        else []
    )
    if any(isinstance(label, Mapping) for label in known):
        return "detection"
    if any(np.ndim(label) > 1 for label in known):
        return "segmentation"
    if not known and (values := np.asarray(labels)).dtype.kind == "f" and (values % 1 > 0).any():
        return "regression"
    is_one_class = (
        np.size(label) == 1 or (np.asarray(label).dtype.kind in "biuf" and np.sum(label) < 1.5) for label in known
    )
    return "classification" if all(is_one_class) and len({np.size(label) for label in known}) < 2 else "multilabel"


def aligned(name: str, value: Any, labels: Any) -> Any:
    """Return a pandas object in the order of the labels, if both have the same index in another order."""
    if not all(isinstance(one, pd.Series | pd.DataFrame) for one in (value, labels)) or value.index.equals(
        labels.index
    ):
        return value
    if not (value.index.is_unique and len(value) == len(labels) and value.index.isin(labels.index).all()):
        return value
    # After a shuffle, 0, 1, 2 and so on may be ids, or may just count the rows.
    if any(one.index.equals(pd.RangeIndex(len(one))) for one in (value, labels)):
        raise DntestError(
            f"{name}: its index and that of the labels hold the same numbers in different orders. To match by index, "
            "call `sort_index()` on both. To match by position, call `reset_index(drop=True)`."
        )
    return value.loc[labels.index]


def read_labels(labels: Any, task: Task) -> pd.Series:
    """Return the task's targets. None and NaN are no label, and nor is -1, unless the targets are numbers."""
    rows, has_no_classes = _rows(labels, task), not task.has_structure and not task.has_classes
    if not rows.ndim or not len(rows):
        raise DntestError("there are none. Give one for each case.")
    if rows.dtype == object:
        is_missing = [item is None or (isinstance(item, str) and item in ("", "-1")) for item in rows]
    else:
        cells = rows.reshape(len(rows), -1)
        is_missing = (np.isnan(cells) | ((cells == -1) & (not has_no_classes))).all(axis=1).tolist()
    known = np.flatnonzero(np.logical_not(is_missing))
    if not len(known):
        return task.target_format.read(np.full(len(rows), np.nan))
    if rows.dtype != object:
        if task.has_classes and set(np.unique(rows).tolist()) == {-1, 1}:
            raise DntestError("-1 means no label, which leaves only the class 1. Give the two classes as 0 and 1.")
        targets = task.target_format.read(rows[known])
    elif isinstance(rows[known[0]], str | Mapping):
        targets = task.target_format.read([item if isinstance(item, str) else _as_json(item) for item in rows[known]])
    else:
        targets = pd.concat([task.target_format.read(np.asarray(mask)[None]) for mask in rows[known]])
    targets = targets.set_axis(known).reindex(range(len(rows)))
    return targets.where(targets.notna(), None) if targets.dtype == object else targets


def read_metadata(metadata: Any, count: int) -> dict[str, list[str]]:
    """Return each column's cells as texts, as a manifest would hold them."""
    try:
        table = pd.DataFrame(metadata)
    except (TypeError, ValueError) as error:
        raise DntestError(f"must be a DataFrame, or a map from names to columns ({short_message(error)}).") from None
    if len(table.columns) and len(table) != count:
        raise DntestError(f"it has {len(table):,} rows, but there are {count:,} labels.")
    # Equal cells share one string, which saves most of the memory.
    coded = {str(name): column.astype("string").fillna("").str.strip().factorize() for name, column in table.items()}
    return {name: texts.to_numpy(object)[codes].tolist() for name, (codes, texts) in coded.items()}


class ShownInputs(NamedTuple):
    """The inputs, if they are of a kind that dntest can show and measure."""

    kind: Kind = "none"
    values: Array | None = None
    range: list[float] | None = None


def shown_inputs(inputs: Any) -> ShownInputs:
    if inputs is None or isinstance(inputs, pd.DataFrame):
        return ShownInputs()
    values = plain(inputs)
    if isinstance(values, list) or (isinstance(values, np.ndarray) and values.dtype.kind == "U"):
        if all(isinstance(item, str) for item in values):
            return ShownInputs("texts", as_objects(map(str, values)))
        values = np.asarray(values) if len({np.shape(item) for item in values}) == 1 else None
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "uif" or not _are_images(values):
        return ShownInputs()
    low, high = float(values.min()), float(values.max())
    if not low < high < np.inf:
        return ShownInputs()
    usual = ([0.0, white] for white in (1.0, 255.0) if low >= 0 and white / 10 < high <= white)
    return ShownInputs("images", values, next(usual, [low, high]))


def _are_images(values: Array) -> bool:
    """Three axes may be a time series too, which is taken for an image only if it has an image's range."""
    if values.ndim == 3:
        return values.dtype == np.uint8 or bool(values.min() >= 0 and values.max() <= 1)
    return values.ndim == 4 and (values.shape[3] in (1, 3) or (values.shape[1] in (1, 3) and values.shape[3] > 4))


def is_model(given: Any) -> bool:
    return not looks_like_predictions(Path(given)) if isinstance(given, str | os.PathLike) else callable(given)


def given_predictions(model: Any, inputs: Any, task: Task) -> GivenPredictions:
    """Return the predictions that were handed over, or those of a model that was."""
    if isinstance(model, str | os.PathLike):
        if not (path := Path(model)).exists():
            raise DntestError(f"{path} does not exist.")
        if looks_like_predictions(path):
            return read_predictions(path)
    elif not callable(model):
        if hasattr(model, "predict"):
            raise DntestError(
                f"a {type(model).__name__} is not callable. Give its method `predict_proba` or `predict`."
            )
        return from_table(model) if isinstance(model, pd.DataFrame) else GivenPredictions(_rows(model, task))
    if inputs is None:
        raise DntestError("it is a model, so it needs `inputs`. Without them, give its predictions.")
    backend = torch.wrap(model, None) if callable(model) else open_backend(ModelFile(path=os.fspath(model)))
    rows = inputs.iloc if isinstance(inputs, pd.DataFrame | pd.Series) else inputs
    batches = (rows[part] for part in batch_slices(len(inputs), BATCH_SIZE))
    pieces = [plain(_call(model, batch) if backend is None else _forward(backend, batch)) for batch in batches]
    if all(isinstance(piece, np.ndarray) for piece in pieces):
        return GivenPredictions(_rows(np.concatenate(pieces), task))
    if not all(isinstance(piece, list | np.ndarray) for piece in pieces):
        raise DntestError(f"it must return an array or a list for a batch, but returned a {type(pieces[0]).__name__}.")
    return GivenPredictions(_rows([row for piece in pieces for row in piece], task))


def _call(function: Any, batch: Any) -> Any:
    return function(batch.copy() if isinstance(batch, np.ndarray) else batch)  # It may change its input in place.


def _forward(backend: Backend, batch: Any) -> Array:
    """Feed a batch with its values as they are. Images get the order of axes that the model takes."""
    values = np.asarray(plain(batch))
    if values.dtype.kind == "U":
        return backend.forward(values.astype(object))
    if values.ndim in (3, 4) and (values.ndim == 3 or _are_images(values)):
        with suppress(DntestError):  # The model says what it takes, if that is something else.
            images = ArrayReader(values, "inputs", ReadOptions()).inputs
            values = ImagePreprocessor(NAMED_SCALINGS["0-1"], images.shape[1:], backend.input_shape).feed(images)
    return backend.forward(values.astype(np.float32) if values.dtype.kind == "f" else values)
