"""Turning whatever a detector returns into (n, k, 6) detections, with corners as fractions of the input's sides."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np

from dntest.core.arrays import Array, Outputs, Rows
from dntest.core.errors import DntestError
from dntest.models.backend import Backend
from dntest.models.config import BoxLayout
from dntest.models.detections import LABEL, MAX_DETECTIONS, SCORE, no_detections
from dntest.models.outputs import OutputAdapter, probe_outputs
from dntest.models.preprocessing import image_shape
from dntest.tasks.logits import class_order

MIN_SCORE, CANDIDATES_PER_DETECTION = 0.001, 10
"""Which of YOLO's anchors go into non-maximum suppression, besides all those that reach the threshold."""
STATE_LAYOUT = "State its `layout`, or name a function under `load` that returns `boxes`, `scores` and `labels`."


@dataclass(frozen=True)
class DetectionAdapter(OutputAdapter):
    is_dense = True

    rows: str = "final"
    """As in a spec's `layout`."""
    has_centres: bool = False
    in_fractions: bool | None = True
    """None if no input has shown it so far. Each image's own boxes then do."""
    sides: tuple[float, ...] = (1, 1, 1, 1)
    """What corners in pixels are divided by."""
    columns: int | None = None
    """How many values of an anchor or a row are read. A mask's weights or keypoints may follow them."""
    nms_iou: float = 0.7
    max_detections: int = MAX_DETECTIONS
    threshold: float = 0.5
    order: list[int] | None = None
    """The tested model's index for each of this model's classes, or -1 if it has no such class."""

    @classmethod
    def detect(
        cls, backend: Backend, x: Array, stated: BoxLayout | None, nms_iou: float, max_detections: int, threshold: float
    ) -> Self:
        backend.max_detections = max_detections
        raw, (height, width, _) = probe_outputs(backend, x), image_shape(x.shape[1:])
        if raw.ndim != 3 or raw.shape[2] < 5 or not (height and width):
            raise DntestError(
                f"the model gives shape {raw.shape[1:]} for each input, which is neither detections nor YOLO's output. "
                "Name a function under `load` that returns `boxes`, `scores` and `labels` for each image."
            )
        layout = {**backend.layout, **(stated.model_dump(exclude_none=True) if stated else {})}
        rows = layout.get("rows") or _likely_rows(raw, backend)
        has_extras = rows == backend.layout.get("rows") == "yolov8"
        adapter = cls(
            rows=rows,
            has_centres=layout.get("boxes", "corners" if rows == "final" else "centres") == "centres",
            sides=(width, height) * 2,
            columns=6 if rows == "final" else 4 + len(backend.published.classes) if has_extras else None,
            nms_iou=nms_iou,
            max_detections=max_detections,
            threshold=threshold,
        )
        table, slack = np.concatenate([adapter._table(own) for own in raw]), 1e-3 + backend.output_step
        if table.shape[1] < (6 if rows in ("final", "yolov5") else 5) or (
            rows == "final" and not _are_whole(table[:, LABEL], backend.output_step)
        ):
            raise DntestError(f"its output of shape {raw.shape[1:]} holds no `{rows}` rows. {STATE_LAYOUT}")
        scores = table[:, SCORE : LABEL if rows == "final" else None]
        if scores.min() < -slack or scores.max() > 1 + slack:
            raise DntestError(
                f"a detector's scores lie in 0-1, but read as `{rows}` rows, these run from {scores.min():g} to "
                f"{scores.max():g}. {STATE_LAYOUT}"
            )
        units = layout.get("units")
        in_fractions = units == "fractions" if units else _are_fractions(table, adapter._best_classes(table)[0])
        return replace(adapter, in_fractions=in_fractions)

    def class_count(self, raw: Array) -> int | None:
        return None if self.rows == "final" else self._table(raw[0]).shape[1] - (5 if self.rows == "yolov5" else 4)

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
            if self.rows == "final":
                target[rows, SCORE] = wanted
            elif self.rows == "yolov5":
                target[rows, 4], target[rows, 5 + labels] = wanted * own[rows, 5 + labels], wanted * own[rows, 4]
            else:
                self._table(target)[rows, 4 + labels] = wanted
        return gradient

    def _table(self, raw: Array) -> Array:
        """Return a view of one image's raw output, with a row for each box."""
        return (raw.T if self.rows == "yolov8" else raw)[:, : self.columns]

    def _best_classes(self, table: Array) -> tuple[Array, Rows]:
        """Return each row's highest score, and its class."""
        if self.rows == "final":
            return table[:, SCORE], np.rint(table[:, LABEL]).astype(np.intp)
        by_class = table[:, 5:] * table[:, 4:5] if self.rows == "yolov5" else table[:, 4:]
        return by_class.max(axis=1), by_class.argmax(axis=1)

    def _decode(self, raw: Array) -> tuple[Array, Rows, Rows]:
        """Return one image's detections, best first, with the row and the class that each has in the raw outputs."""
        table = self._table(raw)
        (scores, labels), corners = self._best_classes(table), table[:, :4]
        if self.has_centres:
            corners = np.hstack([corners[:, :2] - corners[:, 2:] / 2, corners[:, :2] + corners[:, 2:] / 2])
        if not (_are_fractions(table, scores) if self.in_fractions is None else self.in_fractions):
            corners = corners / self.sides
        if self.rows in ("final", "detr"):
            rows = np.flatnonzero((labels >= 0) & (scores > 0))
        else:
            rows = self._suppress(corners, scores, labels)
        corners = corners.clip(0, 1) if self.has_centres else corners
        named = self._named(labels[rows])
        best = np.argsort(-scores[rows], kind="stable")
        best = best[named[best] >= 0][: self.max_detections]
        rows = rows[best]
        return np.column_stack([corners[rows], scores[rows], named[best]]), rows, labels[rows]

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


def _likely_rows(raw: Array, backend: Backend) -> str:
    _, first, second = raw.shape
    # YOLOv5 with one class gives each anchor a 1.
    has_one_class = first > backend.max_detections and (np.rint(raw[..., -1]) == 1).all()
    if second == 6 and _are_whole(raw[..., LABEL], backend.output_step) and not has_one_class:
        return "final"
    if backend.layout.get("boxes") == "centres":
        return "detr"
    return "yolov8" if first < second or first == 4 + len(backend.published.classes) else "yolov5"


def _are_whole(values: Array, step: float) -> bool:
    """Return whether these are whole numbers, but for rounding each to a multiple of `step`."""
    return bool((np.abs(values - np.rint(values)) <= 0.51 * step).all())


def _are_fractions(table: Array, scores: Array) -> bool | None:
    """Return whether boxes are in fractions, by a vote that their scores weigh, or None if there is no box.

    No box in pixels lies wholly in the first two of them, but an anchor on the background may be any size.
    """
    reach = table[:, :4].max(axis=1)
    votes = np.where(reach < 2, scores, -scores)[(scores > MIN_SCORE) & (reach > 0)]
    return bool(votes.sum() > 0) if len(votes) else None
