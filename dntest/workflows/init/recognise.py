"""Recognise a model's task from its test data."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from dntest.core.errors import DntestError
from dntest.data.config import Dataset
from dntest.data.formats.arrays import open_npz
from dntest.data.formats.label_tables import kind_of_inputs, list_labels
from dntest.data.labels import number
from dntest.tasks.multilabel.stored_labels import class_columns, mark, split_cell


def draft_task(method: str, stated: Mapping[str, Any]) -> dict[str, Any]:
    """Return a task with which the data can be read. A regression's `tolerance` is settled after that."""
    return {"method": method, **({"tolerance": 1} if stated.get("method", method) == "regression" else {}), **stated}


def likely_tasks(test: Dataset) -> list[str]:
    """Return the tasks that the labels may be for, the likeliest first. A name can hold a comma or a space too."""
    with suppress(DntestError):  # Reading the data reports it.
        if test.array_format == "npz":
            labels = open_npz(Path(test.path), test.inputs, test.labels, "test")[1]
            if labels is not None and labels.ndim > 2:
                return ["segmentation"]
            if labels is not None and labels.ndim == 2 and labels.shape[1] > 1 and labels.dtype.kind in "buif":
                return ["multilabel" if (labels.sum(axis=1) > 1.5).any() else "classification"]
            if labels is not None and labels.dtype.kind == "f" and (labels % 1 > 0).any():
                return ["regression"]
        if test.format_as() in ("coco", "yolo", "voc"):
            return ["detection"]
        if not test.array_format:
            has_images = kind_of_inputs(test.location(), test.format_as()) == "images"
            found = test.list_images() if has_images else list_labels(test.location())
            cells = {cell for cell in found.labels if cell and not found.class_folders}
            if found.masks or found.read_boxes or any(cell.startswith('{"') for cell in cells):
                return ["segmentation" if found.masks else "detection"]
            marks = {} if any(found.labels) else class_columns(found.columns, ())
            if any(sum(bool(mark(cell)) for cell in row) > 1 for row in zip(*marks.values(), strict=True)):
                return ["multilabel"]
            if None not in (numbers := list(map(number, cells))) and any(one and one % 1 for one in numbers):
                return ["regression", "classification"]
            if any(cell[0] == "[" or "|" in cell for cell in cells):
                return ["multilabel", "classification"]
            if any(len(split_cell(cell)) > 1 or " " in cell for cell in cells):
                return ["classification", "multilabel"]
    return ["classification"]
