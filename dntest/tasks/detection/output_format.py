"""Outputs that hold a row for each detection: its box, its score and its class."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dntest.core.arrays import Array, Outputs
from dntest.core.errors import DntestError
from dntest.data.frames import FRAME
from dntest.data.suite import Suite
from dntest.models.backend import Backend
from dntest.models.config import ModelSettings
from dntest.models.detections import LABEL, SCORE, are_detections, pack_detections
from dntest.models.outputs import OutputAdapter
from dntest.tasks.annotations import (
    AnnotationOutputs,
    AnnotationTargets,
    as_targets,
)
from dntest.tasks.detection.adapter import DetectionAdapter
from dntest.tasks.detection.boxes import overlaps
from dntest.tasks.detection.matching import detections_in


@dataclass(frozen=True)
class Detections(AnnotationOutputs):
    class_count: int
    threshold: float
    iou: float
    nms_iou: float
    max_detections: int

    def adapter(self, backend: Backend, x: Array, settings: ModelSettings) -> OutputAdapter:
        return DetectionAdapter.detect(backend, x, settings.layout, self.nms_iou, self.max_detections, self.threshold)

    def holds_scores(self, given: Array) -> bool:
        return super().holds_scores(given) and given.shape[2:] != (6,)

    def read_answers(self, answers: Array, own: Sequence[str], tested: Sequence[str], cases: Suite) -> Outputs:
        """Read each image's `boxes`, in its own pixels, with their `scores` and `labels`; or (k, 6) rows of those."""
        if answers.dtype != object:
            shown = (rows[~(rows[:, LABEL] < 0)] for rows in answers)
            answers = as_targets(
                {"boxes": rows[:, :4], "scores": rows[:, SCORE], "labels": rows[:, LABEL]} for rows in shown
            )
        if not are_detections(answers.tolist()):
            raise DntestError("a detector's predictions are a map of `boxes`, `scores` and `labels` for each image.")
        names = {name for found in answers for name in found.get("labels", ()) if isinstance(name, str)}
        indexes = AnnotationTargets(tuple(own)).class_indexes(sorted(names))
        numbered = (
            {**found, "labels": [indexes.get(name, name) for name in np.asarray(found.get("labels", ())).tolist()]}
            for found in answers
        )
        rows = pack_detections(list(numbered), self.max_detections)
        if (rows[..., SCORE] < -1e-3).any() or (rows[..., SCORE] > 1 + 1e-3).any():
            raise DntestError(f"a detector's scores lie in 0-1, but these reach {np.nanmax(rows[..., SCORE]):g}.")
        is_relative = np.array([found.get("relative", False) for found in answers])[:, None]
        sides = np.where(is_relative, cases.table[["width", "height"]].fillna(1).to_numpy(dtype=float), 1)
        frames = np.stack(cases.table[FRAME].tolist())
        scale, start, extent = (
            np.tile(pair, 2)[:, None] for pair in (sides, frames[:, :2], frames[:, 2:] - frames[:, :2])
        )
        rows[..., :4] = (rows[..., :4] * scale - start) / extent
        return DetectionAdapter(max_detections=self.max_detections).reordered(own, tested).read(rows)

    def shipped(self, rows: Array) -> Array:
        return detections_in(rows, self.class_count, self.threshold)

    def aligned(self, outputs: Outputs, references: Outputs) -> Outputs:
        """Give each reference detection the score of the detection that takes its place, or 0."""
        result = references.copy()
        for rows, found in zip(result, outputs, strict=True):
            own, found = rows[: max(1, len(self.shipped(rows)))], detections_in(found, self.class_count)
            fits = (overlaps(own, found) >= self.iou) & (own[:, LABEL, None] == found[:, LABEL])
            own[:, SCORE] = (fits * found[:, SCORE]).max(axis=1, initial=0)
        return result

    def comparable(self, outputs: Outputs) -> Outputs:
        """Return about how many objects of each class are found: the sum of its squared scores."""
        sums = np.zeros((*outputs.shape[:-2], max(self.class_count, 1)))
        places = np.nonzero((outputs[..., LABEL] >= 0) & (outputs[..., LABEL] < sums.shape[-1]))
        np.add.at(sums, (*places[:-1], outputs[places][:, LABEL].astype(np.intp)), outputs[places][:, SCORE] ** 2)
        return sums

    def shift(self, outputs: Outputs, down: float, right: float) -> Outputs:
        return np.asarray(outputs + np.array([right, down, right, down, 0, 0], dtype=np.float32))

    def reframed(self, outputs: Outputs, own: Array, frames: Array, size: tuple[int, ...]) -> Outputs:
        def start_and_sides(frame: Array) -> tuple[Array, Array]:
            return np.tile(frame[:, None, :2], 2), np.tile((frame[:, 2:] - frame[:, :2])[:, None], 2)

        (own_start, own_sides), (start, sides), moved = start_and_sides(own), start_and_sides(frames), outputs.copy()
        moved[..., :4] = (outputs[..., :4] * own_sides + own_start - start) / sides
        return moved
