"""Recognise a model's task from its test data."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from dntest.core.errors import DntestError
from dntest.data.config import Dataset, path_as_map
from dntest.data.formats.arrays import open_npz
from dntest.data.formats.image_folder import FileList
from dntest.data.formats.label_tables import kind_of_inputs, list_labels
from dntest.data.formats.references import ELSEWHERE
from dntest.data.labels import number
from dntest.tasks.multilabel.stored_labels import class_columns, mark, split_at_hashes, split_cell


def draft_task(method: str, stated: Mapping[str, Any]) -> dict[str, Any]:
    """Return a task with which the data can be read. A regression's `tolerance` is settled after that."""
    return {"method": method, **({"tolerance": 1} if stated.get("method", method) == "regression" else {}), **stated}


def holds_texts(written: str | Mapping[str, Any]) -> bool:
    """Return whether a data set, as a spec writes it, is a table of texts."""
    with suppress(DntestError, ValidationError):  # Reading the spec or the data reports it.
        test = Dataset.model_validate(path_as_map(written))
        return kind_of_inputs(test.location(), test.format_as()) == "texts"
    return False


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
        if (data_format := test.format_as()) in ("coco", "voc"):
            return ["detection"]
        if not test.array_format:
            has_images = kind_of_inputs(test.location(), data_format) == "images"
            if has_images or data_format == "csv":
                return _tasks_of(test.list_images() if has_images else list_labels(test.location()))
            with suppress(DntestError):  # Shapes are read without their images too.
                if (
                    found := test.model_copy(update={"folder": ELSEWHERE}).list_images()
                ).read_boxes or data_format == "cvat":
                    return _tasks_of(found)
            return _tasks_of(list_labels(test.location(), data_format))
    return ["classification"]


def _tasks_of(found: FileList) -> list[str]:
    if found.read_boxes and found.masks:  # Shapes serve both, and a labelling tool may add tags to them.
        drawn = ["detection", "segmentation"] if found.mostly_boxes else ["segmentation", "detection"]
        return [*drawn, *_tasks_of(FileList(found.files, found.labels))]
    cells = set(filter(None, found.labels)) - set(found.class_folders)
    if found.masks or found.read_boxes or any(cell.startswith('{"') for cell in cells):
        return ["segmentation" if found.masks else "detection"]
    marks = {} if any(found.labels) else class_columns(found.columns, ())
    if any(sum(bool(mark(cell)) for cell in row) > 1 for row in zip(*marks.values(), strict=True)):
        return ["multilabel"]
    if None not in (numbers := list(map(number, cells))) and any(one and one % 1 for one in numbers):
        return ["regression", "classification"]
    names = {name for cell in cells for name in split_cell(cell)}
    joined = {part for name in names for part in split_at_hashes(name) if part != name}
    if joined & names or any(len(split_cell(cell)) > 1 for cell in cells if cell[0] == "[" or "|" in cell):
        return ["multilabel", "classification"]
    if joined or names != cells or any(" " in cell for cell in cells):
        return ["classification", "multilabel"]
    return ["classification"]
