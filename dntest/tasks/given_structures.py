"""The boxes, masks and sets of classes that people gave, as JSON in the cells of the labels file.

Positions are in the pixels of the user's image, and classes are names, so that a label outlasts every model.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import cv2
import numpy as np
import pandas as pd

from dntest.core.errors import DntestError, suggest
from dntest.data.formats.images import require_image_shape
from dntest.data.formats.label_studio_tasks import Json
from dntest.data.formats.malformed import MALFORMED, problem
from dntest.data.formats.shapes import BACKGROUND, Drawing, drawn_boxes, drawn_mask
from dntest.data.frames import FRAME, SIZE_COLUMNS, Placement
from dntest.data.images import ImageModality
from dntest.data.labels import find_class
from dntest.data.suite import STRUCTURED_LABEL, Suite
from dntest.tasks.annotations import AnnotationTargets, as_targets
from dntest.tasks.base import Task
from dntest.tasks.detection import stored_boxes
from dntest.tasks.detection.boxes import areas_of
from dntest.tasks.detection.target_format import BoxTargets
from dntest.tasks.multilabel.stored_labels import split_cell
from dntest.tasks.segmentation import masks
from dntest.tasks.segmentation.target_format import MaskTargets


@dataclass(frozen=True)
class StructureCells(ABC):
    targets: AnnotationTargets
    tags: ClassVar[tuple[str, ...]]
    """The tags of Label Studio with which such a label is given."""

    @property
    @abstractmethod
    def instruction(self) -> str: ...

    @abstractmethod
    def content(self, choices: Sequence[str], drawing: Drawing, data: Json) -> Any:
        """Return a cell's content from an annotation, or None for no label. Its task's `data` has the image's size."""

    @abstractmethod
    def _checked(self, text: str) -> Any:
        """Return a cell's content, with each class spelled as the model spells it."""

    @abstractmethod
    def _stored(self, content: Any) -> Any:
        """Return a cell's content as the task's `place` takes it."""

    def read(self, text: str) -> str:
        """Return a cell in one spelling, so that equal labels are equal texts."""
        try:
            return json.dumps(self._checked(text), ensure_ascii=False, separators=(",", ":"))
        except MALFORMED as error:
            raise DntestError(f"this label is damaged ({problem(error)}). Import it from Label Studio.") from None

    def _spelled(self, names: Iterable[str]) -> list[str]:
        classes, found = self.targets.classes, []
        for name in names:
            if (index := find_class(name, classes)) is None:
                raise DntestError(f"the model has no class called '{name}'. {suggest(name, classes)}")
            found.append(classes[index])
        return found

    def applied(self, suite: Suite, cells: Mapping[str, str]) -> Suite:
        """Return the suite with these labels, which are by case, for the cases that have none."""
        table = suite.table
        rows = (table["label"].isna() & table["case"].isin(cells)).to_numpy()
        if STRUCTURED_LABEL not in table or not rows.any():
            return suite
        cases, contents = table[rows], [json.loads(cells[case]) for case in table["case"][rows]]
        sizes = cases.reindex(columns=SIZE_COLUMNS).fillna(0).to_numpy(dtype=int)
        for case, content, size in zip(cases["case"], contents, sizes.tolist(), strict=True):
            if isinstance(content, dict) and content["size"] != size:
                raise DntestError(
                    f"labels: case {case} was labelled at the size {content['size']}, but is read as {size}. "
                    "Restore the setting `exif`, or delete its row and label it again."
                )
        shape = suite.form.shape[:2] if isinstance(suite.form, ImageModality) else (0, 0)
        placement = Placement(cases["case"].tolist(), sizes, np.array(cases[FRAME].tolist()), shape, is_export=True)
        targets, table = suite.labels.copy(), table.copy()
        targets[rows] = self.targets.place(as_targets(map(self._stored, contents)), placement)
        table[STRUCTURED_LABEL] = pd.Series(targets, table.index, object)
        table.loc[rows, "label"] = self.targets.summarise(targets[rows])
        return replace(suite, table=table)


class ClassSetCells(StructureCells):
    """`["cat","dog"]`. A person may also write `cat|dog`."""

    tags = ("Choices",)

    @property
    def instruction(self) -> str:
        return "Choose every class that applies. If none does, submit with none."

    def content(self, choices: Sequence[str], drawing: Drawing, data: Json) -> Any:
        return list(choices)

    def _checked(self, text: str) -> Any:
        return sorted(set(self._spelled(split_cell(text))))

    def _stored(self, content: Any) -> Any:
        return content


class BoxCells(StructureCells):
    """`{"size":[height,width],"boxes":[[left,top,right,bottom]],"labels":["cat"]}`."""

    tags = ("RectangleLabels",)

    @property
    def instruction(self) -> str:
        return "Draw a box around every object. If there is none, submit with none."

    def content(self, choices: Sequence[str], drawing: Drawing, data: Json) -> Any:
        drawn, size = drawn_boxes("", drawing), _size(data["size"])
        scale = np.tile(np.divide(size, _size(drawing.size or size))[::-1], 2)
        corners = np.reshape(drawn["boxes"], (-1, 4)) * scale
        return {"size": size, "boxes": corners.round(2).tolist(), "labels": drawn["labels"]}

    def _checked(self, text: str) -> Any:
        content = json.loads(text)
        stored = self._stored(content)
        if (areas_of(np.reshape(stored["boxes"], (-1, 4))) <= 0).any():
            raise DntestError("a box has no area. Correct or delete it.")
        return content | {
            "size": _size(content["size"]),
            "boxes": stored["boxes"],
            "labels": self._spelled(stored["labels"]),
        }

    def _stored(self, content: Any) -> Any:
        return stored_boxes.read_cell(json.dumps(content))


class MaskCells(StructureCells):
    """`{"size":[height,width],"labels":["road",null],"runs":[0,700,1,84]}`.

    The runs go row by row, each as a place in `labels` and a number of pixels. Those of null are not judged.
    """

    tags = ("BrushLabels", "PolygonLabels")

    @property
    def background(self) -> str | None:
        return next(filter(BACKGROUND.fullmatch, self.targets.classes), None)

    @property
    def instruction(self) -> str:
        rest = f"counts as {self.background}" if self.background else "is not judged, so cover the whole image"
        return f"Paint or outline each class. What you leave uncovered {rest}."

    def content(self, choices: Sequence[str], drawing: Drawing, data: Json) -> Any:
        names, size = sorted({shape.name for shape in drawing.shapes if shape}), _size(data["size"])
        if not (names or self.background):
            return None
        mask = drawn_mask("", drawing._replace(size=drawing.size or (1, 1)), ["", *names])
        pixels = cv2.resize(mask, size[::-1], interpolation=cv2.INTER_NEAREST_EXACT).ravel()
        starts = np.flatnonzero(np.append(True, pixels[1:] != pixels[:-1]))
        runs = np.column_stack([pixels[starts], np.diff(starts, append=len(pixels))])
        return {"size": size, "labels": [self.background, *names], "runs": runs.ravel().tolist()}

    def _checked(self, text: str) -> Any:
        content = json.loads(text)
        (height, width), (places, lengths) = _size(content["size"]), np.reshape(content["runs"], (-1, 2)).T
        labels = [None if name is None else self._spelled([name])[0] for name in content["labels"]]
        is_whole = lengths.dtype.kind == "i" and lengths.min() >= 0 and sum(lengths.tolist()) == height * width
        if not (is_whole and np.isin(places, range(len(labels))).all()):
            raise ValueError("its runs do not fill the image with its labels")
        return {"size": [height, width], "labels": labels, "runs": np.ravel(content["runs"]).tolist()}

    def _stored(self, content: Any) -> Any:
        classes = [masks.IGNORED if name is None else self.targets.classes.index(name) for name in content["labels"]]
        pixels = np.array(classes, dtype=np.uint8)[content["runs"][::2]].repeat(content["runs"][1::2])
        return masks.stored_mask(pixels.reshape(content["size"]))


def _size(written: Any) -> list[int]:
    height, width = map(int, written)
    require_image_shape((max(height, 0), max(width, 0), 1))
    return [height, width]


def structure_cells(task: Task) -> StructureCells | None:
    """Return how the task's labels are stored, or None if each is one class or one number."""
    if not isinstance(targets := task.target_format, AnnotationTargets):
        return None
    if isinstance(targets, MaskTargets):
        return MaskCells(targets)
    return BoxCells(targets) if isinstance(targets, BoxTargets) else ClassSetCells(targets)
