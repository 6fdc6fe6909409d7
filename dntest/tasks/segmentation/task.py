from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from dntest.core.arrays import Array, Labels, Mask, Outputs, Scores
from dntest.core.config import Fraction, as_list
from dntest.tasks import class_means
from dntest.tasks.annotations import (
    ERROR_KINDS,
    INVENTED,
    MISPLACED,
    MISSED,
    WRONG_CLASS,
    AnnotationGradients,
    AnnotationTask,
    as_targets,
)
from dntest.tasks.metrics import Metric, mean
from dntest.tasks.segmentation import masks
from dntest.tasks.segmentation.masks import IGNORED
from dntest.tasks.segmentation.output_format import PixelScores
from dntest.tasks.segmentation.target_format import MaskTargets

MIN_REGION = 0.005
"""The fraction of an image from which a class's region is counted among the kinds of error."""
MIN_FOUND = 0.25
"""A region of which less is found is missed, and not just misplaced."""
MIN_LOST = 0.1
"""The fall in a class's IoU in one image, or the fraction of its pixels, from which the report shows it as lost."""
MaskValue = Annotated[int, Field(ge=0, le=255)]
MaskValues = Annotated[list[MaskValue], BeforeValidator(as_list, json_schema_input_type=MaskValue | list[MaskValue])]


class SegmentationGradients(AnnotationGradients):
    task: "Segmentation"

    def focus(self, outputs: Outputs) -> Outputs:
        """Return weights on each pixel's lead for its predicted class. Each class that is predicted weighs the same."""
        chosen = (outputs.argmax(axis=3)[..., None] == np.arange(outputs.shape[3])).astype(np.float32)
        weights = chosen / np.maximum(chosen.sum(axis=(1, 2), keepdims=True), MIN_REGION * chosen[0, ..., 0].size)
        return np.asarray(weights - weights.mean(axis=3, keepdims=True))


class Segmentation(AnnotationTask):
    """Each pixel has a class. An image is an error if the mean IoU of the classes in it is below `min_iou`."""

    method: Literal["segmentation"] = "segmentation"
    has_positions = True
    main_metric, case_metric = "miou", "image_miou"

    ignore: MaskValues = Field(default_factory=list)
    """The values in a mask that stand for unlabelled pixels. 255 always does, unless masks hold only 0 and 255."""
    reduce_labels: bool | None = None
    """Whether masks count from 1, so that 0 is unlabelled and 1 is the first class. `ignore` then counts from 0.

    By default, as `do_reduce_labels` in the tested model's Hugging Face folder says.
    """
    min_iou: Fraction = Field(default=0.5, gt=0)
    """An image is an error if the mean IoU of the classes in its mask is below this."""

    def error_rule(self) -> dict[str, Any]:
        return {key: value for key, value in super().error_rule().items() if value is not None}

    @property
    def target_format(self) -> MaskTargets:
        return MaskTargets(self._classes, self.ignore, self.reduce_labels)

    @property
    def output_format(self) -> PixelScores:
        return PixelScores(len(self._classes))

    @property
    def gradients(self) -> SegmentationGradients:
        return SegmentationGradients(self)

    def likely_settings(self, stored: Labels, classes: int) -> dict[str, Any]:
        """Ignore the one value that is no class of the model's, if there is just one."""
        others = [value for value in self.target_format.values_in(stored) if classes <= value < IGNORED]
        is_open = not (self.ignore or self.reduce_labels or any("named" in one for one in stored))
        return {"ignore": others} if len(others) == 1 and is_open else {}

    def predictions(self, outputs: Outputs) -> Labels:
        return as_targets(
            masks.from_array(np.ascontiguousarray(one[..., 0])) for one in self.output_format.pack(outputs)
        )

    def errors(self, outputs: Outputs, labels: Labels) -> Mask:
        return np.asarray(~(self.correctness(outputs, labels) >= self.min_iou))

    def correctness(self, outputs: Outputs, labels: Labels) -> Scores:
        return _mean_iou(self.class_counts(outputs, labels))

    def confidence(self, outputs: Outputs) -> Scores:
        """Return the mean probability of the predicted class, with the same weight for each class that is predicted."""

        def of_image(packed: Array) -> float:
            sizes, sums = (np.bincount(packed[..., 0].ravel(), weights) for weights in (None, packed[..., 1].ravel()))
            predicted = np.flatnonzero(sizes[:IGNORED])
            return float((sums[predicted] / sizes[predicted]).mean() / 255) if len(predicted) else 0

        return np.array(list(map(of_image, self.output_format.pack(outputs))), dtype=np.float64)

    def count_errors(self, outputs: Outputs, labels: Labels) -> Mapping[str, Array]:
        """Count the classes of an image that are wrong in each way."""
        counts = [self._error_kinds(one) for one in self._confusions(outputs, labels)]
        return {kind: np.array([one[kind] for one in counts], dtype=np.int64) for kind in ERROR_KINDS}

    def undefined(self, outputs: Outputs) -> Mask:
        return np.asarray((self.output_format.pack(outputs)[..., 0] == IGNORED).all(axis=(1, 2)))

    def without_classes(self, outputs: Outputs, labels: Labels, classes: Sequence[int]) -> tuple[Outputs, Labels]:
        """Ignore the pixels that are labelled so. Predicting such a class on any other pixel stays a mistake."""
        truths = map(masks.as_array, labels)
        return outputs, as_targets(masks.from_array(np.where(np.isin(one, classes), IGNORED, one)) for one in truths)

    def lost(self, target: Any, earlier: Any, prediction: Any) -> Any:
        truth, before, now = map(masks.as_array, (target, earlier, prediction))
        is_lost = (before == truth) & (now != truth) & (truth != IGNORED)
        lost, labelled = (np.bincount(one.ravel(), minlength=256) for one in (truth[is_lost], truth))
        is_lost &= (lost >= MIN_LOST * labelled)[truth]
        return masks.from_array(np.where(is_lost, truth, IGNORED)) if is_lost.any() else None

    def wrong_classes(self, counts: Array) -> Mask:
        return np.asarray(_region_ious(counts) < self.min_iou)

    def worse_classes(self, counts: Array, earlier: Array) -> Mask:
        return np.asarray(_region_ious(counts) <= _region_ious(earlier) - MIN_LOST)

    def disagreement(self, outputs: Outputs, other: Outputs) -> Scores:
        """Return one minus the other model's mIoU, with these predictions as the labels."""
        return np.asarray(1 - self.correctness(other, self.predictions(outputs)))

    def define_metrics(self) -> Mapping[str, Metric]:
        def ratio(name: str, meaning: str) -> Metric:
            return class_means.ratio_metric(
                f"{meaning}, over all pixels: the mean over classes.", name, self.class_counts
            )

        return {
            "miou": ratio("iou", "Intersection over union"),
            "precision": ratio("precision", "Fraction of the predictions of a class that are right"),
            "recall": ratio("recall", "Fraction of a class that is found"),
            "f1": ratio("f1", "The Dice coefficient"),
            "image_miou": Metric("Mean over the images of each one's mIoU.", mean, self._image_miou, is_fraction=True),
        }

    def chance_level(self, labels: Labels) -> float:
        """Return the mIoU of giving every pixel the commonest class."""
        pixels = np.bincount(
            *(np.concatenate([one[key] for one in labels]).astype(np.intp) for key in ("labels", "pixels"))
        )
        return float(pixels.max() / pixels.sum() / np.count_nonzero(pixels)) if pixels.any() else 0

    def _confusions(self, outputs: Outputs, labels: Labels) -> Iterator[Array]:
        """Yield each image's pixels by label and prediction. The last column is for classes that the labels lack."""
        count = len(self._classes)
        for packed, truth in zip(self.output_format.pack(outputs), map(masks.as_array, labels), strict=True):
            known = truth != IGNORED
            pairs = truth[known].astype(np.intp) * (count + 1) + packed[..., 0][known].clip(max=count)
            confusion = np.bincount(pairs, minlength=count * (count + 1)).reshape(count, count + 1)
            yield confusion * (np.nan if (packed[..., 0] == IGNORED).all() else 1.0)

    def class_counts(self, outputs: Outputs, labels: Labels) -> Array:
        rows = [[one.diagonal(), one.sum(axis=0)[:-1], one.sum(axis=1)] for one in self._confusions(outputs, labels)]
        return np.reshape(rows, (len(labels), 3 * len(self._classes)))

    def _image_miou(self, outputs: Outputs, labels: Labels) -> Array:
        return self.correctness(outputs, labels)[:, None]

    def _error_kinds(self, confusion: Array) -> dict[str, int]:
        hits, predicted, labelled = confusion.diagonal(), confusion.sum(axis=0), confusion.sum(axis=1)
        least, is_absent = max(1, MIN_REGION * labelled.sum()), np.append(labelled == 0, True)
        is_poor = (labelled >= least) & (hits < self.min_iou * (predicted[:-1] + labelled - hits))
        is_lost, taken_for = is_poor & (hits < MIN_FOUND * labelled), confusion.argmax(axis=1)
        is_renamed = is_lost & is_absent[taken_for]
        is_invented = is_absent & (predicted >= least)
        is_invented[taken_for[is_renamed]] = False
        kinds = {
            MISSED: is_lost & ~is_renamed,
            INVENTED: is_invented,
            WRONG_CLASS: is_renamed,
            MISPLACED: is_poor & ~is_lost,
        }
        return {kind: int(classes.sum()) for kind, classes in kinds.items()}

    def warp_targets(self, targets: Labels, warps: Array) -> Labels:
        return as_targets(map(masks.warped, targets, warps))

    def loss_gradient(self, outputs: Outputs, labels: Labels) -> Outputs:
        """Return the gradient of the mean cross-entropy of each image's labelled pixels."""
        gradient = np.empty_like(outputs)
        for own, logits, truth in zip(gradient, outputs, map(masks.as_array, labels), strict=True):
            own[:] = _probabilities(logits) - (truth[..., None] == np.arange(logits.shape[2]))
            own *= (truth != IGNORED)[..., None] / np.float32(max(1, (truth != IGNORED).sum()))
        return gradient


def _mean_iou(counts: Array) -> Scores:
    """Return each row's mean IoU over its labelled classes. It is 1 where every pixel is ignored."""
    hits, predicted, labelled = np.split(counts, 3, axis=1)
    present = (labelled != 0).sum(axis=1)
    return np.where(present, (hits / np.maximum(predicted + labelled - hits, 1)).sum(axis=1) / present.clip(1), 1)


def _region_ious(counts: Array) -> Array:
    """Return each class's IoU in each image. It is 1 where the class covers too little to count."""
    hits, predicted, labelled = np.split(counts, 3, axis=1)
    union, least = predicted + labelled - hits, MIN_REGION * labelled.sum(axis=1, keepdims=True)
    return np.where(union > least, hits / union.clip(1), 1)


def _probabilities(logits: Array) -> Array:
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=-1, keepdims=True))
