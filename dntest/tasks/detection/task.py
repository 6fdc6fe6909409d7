from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from pydantic import Field

from dntest.core.arrays import Array, Labels, Mask, Outputs, Scores
from dntest.core.config import Fraction
from dntest.models.detections import LABEL, MAX_DETECTIONS, SCORE
from dntest.tasks import annotations, class_means
from dntest.tasks.annotations import ERROR_KINDS, AnnotationGradients, AnnotationTask, as_targets
from dntest.tasks.detection import average_precision
from dntest.tasks.detection.boxes import Boxes, overlaps
from dntest.tasks.detection.matching import Matches, detections_in, match
from dntest.tasks.detection.output_format import Detections
from dntest.tasks.detection.target_format import BoxTargets
from dntest.tasks.metrics import Metric, mean


class DetectionGradients(AnnotationGradients):
    task: "Detection"

    def focus(self, outputs: Outputs) -> Outputs:
        """Return a weight on the score of each shipped detection, or without one on the best."""
        weights, scores = np.zeros_like(outputs), outputs[..., SCORE]
        weights[..., SCORE] = scores >= np.minimum(self.task.threshold, scores[:, :1])
        return weights


class Detection(AnnotationTask):
    """Each image holds any number of objects, each with a box and a class. By default, any mistake is an error."""

    method: Literal["detection"] = "detection"
    has_positions = may_have_unused_classes = True
    decision_settings = ("threshold",)
    main_metric, case_metric = "map", "image_f1"

    threshold: Fraction = Field(default=0.5, gt=0, lt=1)
    """The score from which a detection is shipped. It decides errors, precision and recall, but not `map`."""
    iou: Fraction = Field(default=0.5, gt=0.1)
    """The IoU with an object of its class from which a shipped detection is right."""
    min_f1: Fraction = Field(default=1.0, gt=0)
    """An image is an error if the F1 of its shipped detections is below this."""
    nms_iou: Fraction = Field(default=0.7, gt=0)
    """For YOLO's raw output, the IoU above which a detection is suppressed by a better one of its class."""
    max_detections: int = Field(default=MAX_DETECTIONS, ge=MAX_DETECTIONS, le=30_000)
    """How many detections are kept for an image. `map` counts a third as many of each class. Too few fails a check."""

    def error_rule(self) -> dict[str, Any]:
        return {key: value for key, value in super().error_rule().items() if key != "max_detections"}

    def abilities(self) -> dict[str, bool]:
        return super().abilities() | {"reflection": False, "loss": False}

    @property
    def target_format(self) -> BoxTargets:
        return BoxTargets(self._classes)

    @property
    def output_format(self) -> Detections:
        return Detections(len(self._classes), self.threshold, self.iou, self.nms_iou, self.max_detections)

    @property
    def gradients(self) -> DetectionGradients:
        return DetectionGradients(self)

    def likely_settings(self, stored: Labels, classes: int) -> dict[str, Any]:
        """Keep enough detections for twice the objects of the most crowded image."""
        most = max(len(one["labels"]) for one in stored)
        is_enough = 2 * most <= average_precision.per_class_limit(self.max_detections)
        return (
            {} if is_enough or "max_detections" in self.model_fields_set else {"max_detections": min(6 * most, 30_000)}
        )

    def predictions(self, outputs: Outputs) -> Labels:
        return as_targets(
            {"corners": one[:, :4].ravel(), "labels": one[:, LABEL].astype(np.intp), "scores": one[:, SCORE]}
            for one in map(self.output_format.shipped, outputs)
        )

    def errors(self, outputs: Outputs, labels: Labels) -> Mask:
        return np.asarray(~(self.correctness(outputs, labels) >= self.min_f1))

    def correctness(self, outputs: Outputs, labels: Labels) -> Scores:
        return class_means.overall_f1(self.class_counts(outputs, labels))

    def confidence(self, outputs: Outputs) -> Scores:
        return annotations.decisiveness(outputs[..., SCORE], self.threshold)

    def count_errors(self, outputs: Outputs, labels: Labels) -> Mapping[str, Array]:
        counts = [one.errors(self.iou) for one in self._matches(outputs, labels)]
        return {kind: np.array([one[kind] for one in counts], dtype=np.int64) for kind in ERROR_KINDS}

    def undefined(self, outputs: Outputs) -> Mask:
        return np.asarray(~np.isfinite(outputs).all(axis=(1, 2)))

    def truncated(self, outputs: Outputs, labels: Labels) -> Mask:
        def is_crowded(rows: Array, truth: Boxes) -> bool:
            shipped, objects = self.output_format.shipped(rows)[:, LABEL].astype(np.intp), truth.labels[truth.counted]
            of_one_class = max(np.bincount(classes, minlength=1).max() for classes in (shipped, objects))
            is_full = len(shipped) >= self.max_detections or len(objects) > self.max_detections
            return is_full or of_one_class > average_precision.per_class_limit(self.max_detections)

        return np.array(list(map(is_crowded, outputs, map(Boxes.of, labels))), dtype=bool)

    def without_classes(self, outputs: Outputs, labels: Labels, classes: Sequence[int]) -> tuple[Outputs, Labels]:
        outputs = outputs.copy()
        outputs[np.isin(outputs[..., LABEL], classes), LABEL] = -1
        return outputs, as_targets(one.take(~np.isin(one.labels, classes)).as_target() for one in map(Boxes.of, labels))

    def lost(self, target: Any, earlier: Any, prediction: Any) -> Any:
        def matches(found: Mapping[str, Array]) -> Matches:
            rows = np.column_stack([found["corners"].reshape(-1, 4), found["scores"], found["labels"]])
            return Matches.of(rows, Boxes.of(target), self.iou)

        before, now = matches(earlier), matches(prediction)
        return now.objects.take(is_lost).as_target() if (is_lost := before.is_found & ~now.is_found).any() else None

    def disagreement(self, outputs: Outputs, other: Outputs) -> Scores:
        """Return the sum of the differences in score. A detection that the other model lacks counts in full."""

        def difference(ours: Array, theirs: Array) -> float:
            ours, theirs = (detections_in(one, len(self._classes), self.threshold / 2) for one in (ours, theirs))
            none = np.zeros(len(ours), dtype=bool)
            boxes = Boxes(ours[:, :4], ours[:, LABEL], ours[:, SCORE], none, none, 1)
            (taken,) = match(theirs, boxes, np.array([self.iou]), none[None])
            shared = np.minimum(theirs[taken >= 0, SCORE], ours[taken[taken >= 0], SCORE]).sum()
            return float(ours[:, SCORE].sum() + theirs[:, SCORE].sum() - 2 * shared)

        return np.array(list(map(difference, outputs, other)), dtype=np.float64)

    def define_metrics(self) -> Mapping[str, Metric]:
        def ratio(name: str, meaning: str) -> Metric:
            return class_means.ratio_metric(
                f"{meaning} at `task.threshold`: the mean over classes.", name, self.class_counts
            )

        return average_precision.map_metrics(self._ranked, self.max_detections) | {
            "precision": ratio("precision", "Fraction of the detections that are right"),
            "recall": ratio("recall", "Fraction of the objects that are found"),
            "f1": ratio("f1", "Harmonic mean of precision and recall"),
            "micro_f1": class_means.pooled_f1("The F1 of all classes' objects together.", self.class_counts),
            "image_f1": Metric("Mean over the images of each one's F1.", mean, self._image_f1, is_fraction=True),
        }

    def chance_level(self, labels: Labels) -> float:
        return 0

    def _matches(self, outputs: Outputs, labels: Labels) -> Iterator[Matches]:
        return (
            Matches.of(self.output_format.shipped(rows), Boxes.of(one), self.iou)
            for rows, one in zip(outputs, labels, strict=True)
        )

    def class_counts(self, outputs: Outputs, labels: Labels) -> Array:
        counts = [one.counts(len(self._classes)) for one in self._matches(outputs, labels)]
        return class_means.undefined_where_not_finite(
            np.reshape(counts, (len(labels), 3 * len(self._classes))), outputs
        )

    def _image_f1(self, outputs: Outputs, labels: Labels) -> Array:
        return self.correctness(outputs, labels)[:, None]

    def _ranked(self, outputs: Outputs, labels: Labels) -> Array:
        count, limit = len(self._classes), self.max_detections
        statistics = np.empty((len(labels), average_precision.statistics_width(count, limit)))
        for row, found, target in zip(statistics, outputs, labels, strict=True):
            row[:] = average_precision.image_statistics(detections_in(found, count), Boxes.of(target), count, limit)
        return class_means.undefined_where_not_finite(statistics, outputs)

    def warp_targets(self, targets: Labels, warps: Array) -> Labels:
        return as_targets(Boxes.of(one).warped(warp).as_target() for one, warp in zip(targets, warps, strict=True))

    def loss_gradient(self, outputs: Outputs, labels: Labels) -> Outputs:
        """Return the gradient of each score's cross-entropy, which pulls it to 1 on an object and otherwise to 0."""
        gradient = np.zeros_like(outputs)
        for weights, rows, truth in zip(gradient, outputs, map(Boxes.of, labels), strict=True):
            # Every box on an object counts as right. Otherwise an attack would raise the one that replaces the best.
            ious = overlaps(rows, truth.corners, truth.crowd) * (rows[:, LABEL, None] == truth.labels)
            scores = rows[:, SCORE].clip(1e-6, 1 - 1e-6)
            slopes = np.where((ious >= self.iou).any(axis=1), -1 / scores, 1 / (1 - scores))
            weights[:, SCORE] = slopes * (rows[:, LABEL] >= 0)
        return gradient
