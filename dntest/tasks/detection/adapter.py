"""Turning whatever a detector returns into (n, k, 6) detections, with corners as fractions of the input's sides."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import cv2
import numpy as np

from dntest.core.arrays import Array, Outputs, Rows
from dntest.core.errors import DntestError
from dntest.models.backend import Backend
from dntest.models.detections import LABEL, MAX_DETECTIONS, SCORE, no_detections
from dntest.models.outputs import OutputAdapter, probe_outputs
from dntest.models.preprocessing import image_shape
from dntest.tasks.logits import class_order

Layout = Literal["detections", "yolov8", "yolov5"]
"""`detections` are final. `yolov8` is (4 + classes, anchors), and `yolov5` is (anchors, 5 + classes)."""
MIN_SCORE, CANDIDATES_PER_DETECTION = 0.001, 10
"""Which of YOLO's anchors go into non-maximum suppression, besides all those that reach the threshold."""


@dataclass(frozen=True)
class DetectionAdapter(OutputAdapter):
    is_dense = True

    layout: Layout = "detections"
    sides: tuple[float, ...] = (1, 1, 1, 1)
    """What the raw corners are divided by."""
    nms_iou: float = 0.7
    max_detections: int = MAX_DETECTIONS
    threshold: float = 0.5
    order: list[int] | None = None
    """The tested model's index for each of this model's classes, or -1 if it has no such class."""

    @classmethod
    def detect(cls, backend: Backend, x: Array, nms_iou: float, max_detections: int, threshold: float) -> Self:
        backend.max_detections = max_detections
        raw, (height, width, _) = probe_outputs(backend, x), image_shape(x.shape[1:])
        if raw.ndim != 3 or min(raw.shape[1:]) < 5 or not (height and width):
            raise DntestError(
                f"the model gives shape {raw.shape[1:]} for each input, which is neither detections nor YOLO's output. "
                "Name a function under `load` that returns `boxes`, `scores` and `labels` for each image."
            )
        has_one_class = raw.shape[1] > max_detections and (raw[..., -1] == 1).all()  # YOLOv5 gives each anchor a 1.
        is_final = raw.shape[2] == 6 and not ((raw[..., LABEL] % 1).any() or has_one_class)
        layout: Layout = "detections" if is_final else "yolov8" if raw.shape[1] < raw.shape[2] else "yolov5"
        table = raw.transpose(0, 2, 1) if layout == "yolov8" else raw
        scores = table[..., SCORE : LABEL if is_final else None]
        if scores.min() < -1e-3 or scores.max() > 1 + 1e-3:
            raise DntestError(
                f"a detector's scores lie in 0-1, but these run from {scores.min():g} to {scores.max():g}."
            )
        # Exports to TFLite give fractions. No box in pixels lies wholly in the first two of them.
        in_fractions = 0 < table[..., :4].max() < 2
        sides = (1, 1, 1, 1) if in_fractions else (width, height) * 2
        return cls(layout=layout, sides=sides, nms_iou=nms_iou, max_detections=max_detections, threshold=threshold)

    def class_count(self, raw: Array) -> int | None:
        return {"yolov8": raw.shape[1] - 4, "yolov5": raw.shape[2] - 5}.get(self.layout)

    def reordered(self, own: Sequence[str], wanted: Sequence[str]) -> Self:
        places = {index: place for place, index in enumerate(class_order(own, wanted))}
        return replace(self, order=[places.get(index, -1) for index in range(len(own))])

    def read(self, raw: Array) -> Outputs:
        outputs = no_detections(len(raw), self.max_detections)
        for rows, own in zip(outputs, raw, strict=True):
            if np.isfinite(own).all():
                found = self._decode(own)[0]
                rows[: len(found)] = found
            else:
                rows[:] = np.nan
        return outputs

    def pull(self, raw: Array, cotangent: Outputs) -> Array:
        """Backpropagate the gradient of the scores. Which boxes are kept, and where they lie, counts as constant."""
        gradient = np.zeros(raw.shape, dtype=np.float32)
        for target, own, wanted in zip(gradient, np.nan_to_num(raw), cotangent[..., SCORE], strict=True):
            _, rows, labels = self._decode(own)
            wanted = wanted[: len(rows)]
            if self.layout == "detections":
                target[rows, SCORE] = wanted
            elif self.layout == "yolov8":
                target[4 + labels, rows] = wanted
            else:
                target[rows, 4], target[rows, 5 + labels] = wanted * own[rows, 5 + labels], wanted * own[rows, 4]
        return gradient

    def _decode(self, raw: Array) -> tuple[Array, Rows, Rows]:
        """Return one image's detections, best first, with the row and the class that each has in the raw outputs."""
        if self.layout == "detections":
            corners, scores, labels = raw[:, :4], raw[:, SCORE], raw[:, LABEL].astype(np.intp)
            rows = np.flatnonzero((labels >= 0) & (scores > 0))
        else:
            table = raw.T if self.layout == "yolov8" else raw
            by_class = table[:, 4:] if self.layout == "yolov8" else table[:, 5:] * table[:, 4:5]
            corners = np.hstack([table[:, :2] - table[:, 2:4] / 2, table[:, :2] + table[:, 2:4] / 2]).clip(
                0, self.sides
            )
            scores, labels = by_class.max(axis=1), by_class.argmax(axis=1)
            rows = self._suppress(corners, scores, labels)
        named = self._named(labels[rows])
        best = np.argsort(-scores[rows], kind="stable")
        best = best[named[best] >= 0][: self.max_detections]
        rows = rows[best]
        return np.column_stack([corners[rows] / self.sides, scores[rows], named[best]]), rows, labels[rows]

    def _suppress(self, corners: Array, scores: Array, labels: Rows) -> Rows:
        count = max(CANDIDATES_PER_DETECTION * self.max_detections, int((scores >= self.threshold).sum()))
        rows = np.argsort(-scores, kind="stable")[: min(count, int((scores > MIN_SCORE).sum()))]
        if not len(rows):
            return rows
        boxes = np.hstack([corners[rows, :2], corners[rows, 2:] - corners[rows, :2]]).tolist()
        kept = cv2.dnn.NMSBoxesBatched(boxes, scores[rows].tolist(), labels[rows].tolist(), 0, self.nms_iou)
        return rows[np.asarray(kept, dtype=np.intp)]

    def _named(self, labels: Rows) -> Rows:
        if self.order is None:
            return labels
        if (labels >= len(self.order)).any():
            raise DntestError(
                f"the model gives the label {labels.max()}, but only {len(self.order)} classes are named. Labels are "
                "places in `classes`, from 0. List the model's own there, with its background and any gaps."
            )
        return np.array(self.order, dtype=np.intp)[labels]
