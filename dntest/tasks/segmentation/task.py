from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from dntest.core.arrays import Array, Inputs, Labels, Mask, Outputs, Scores
from dntest.core.config import Fraction, as_list
from dntest.core.errors import DntestError
from dntest.data.formats.image_folder import FileList, ListedTargets
from dntest.data.formats.masks import as_mask, encode_mask
from dntest.data.frames import Placement
from dntest.data.images import shift_images
from dntest.models.backend import Backend
from dntest.models.config import ModelSettings
from dntest.models.outputs import OutputAdapter
from dntest.tasks import annotations, class_means, drawing
from dntest.tasks.annotations import ERROR_KINDS, INVENTED, MISPLACED, MISSED, WRONG_CLASS, AnnotationTask, as_targets
from dntest.tasks.metrics import Metric, mean
from dntest.tasks.segmentation import masks
from dntest.tasks.segmentation.adapter import PixelAdapter
from dntest.tasks.segmentation.masks import IGNORED

if TYPE_CHECKING:
    import pandas as pd

MIN_REGION = 0.005
"""The fraction of an image from which a class's region is counted among the kinds of error."""
MIN_FOUND = 0.25
"""A region of which less is found is missed, and not just misplaced."""
MaskValue = Annotated[int, Field(ge=0, le=255)]
MaskValues = Annotated[list[MaskValue], BeforeValidator(as_list, json_schema_input_type=MaskValue | list[MaskValue])]


class Segmentation(AnnotationTask):
    """Each pixel has a class. An image is an error if the mean IoU of the classes in it is below `min_iou`."""

    method: Literal["segmentation"] = "segmentation"
    has_positions = True
    main_metric, case_metric = "miou", "image_miou"

    ignore: MaskValues = Field(default_factory=list)
    """The values in a mask that stand for unlabelled pixels. 255 always does, unless masks hold only 0 and 255."""
    min_iou: Fraction = Field(default=0.5, gt=0)
    """An image is an error if the mean IoU of the classes in its mask is below this."""

    # Reading the data and the model

    def read_targets(self, stored: Array | Sequence[str | None], are_names: bool = False) -> "pd.Series":
        if annotations.is_unlabelled(stored):
            return annotations.target_series([None] * len(stored))
        if not isinstance(stored, np.ndarray) or stored.ndim < 3 or stored.shape[3:] not in ((), (1,)):
            raise DntestError(
                "the labels are not masks. Give a folder with `images` and `masks`, a CSV with a column `mask`, or an "
                "array of shape (n, height, width). For a VOC folder, add `labels: SegmentationClass`."
            )
        return annotations.target_series(masks.stored_mask(as_mask(one.reshape(one.shape[:2]))) for one in stored)

    def read_listed(self, found: FileList, metadata: Collection[str], needs_labels: bool) -> ListedTargets:
        if found.masks:
            return ListedTargets(annotations.target_series(one and masks.stored_mask(one) for one in found.masks), [])
        return ListedTargets(self.read_targets(["-" if needs_labels else None] * len(found.files)), [])

    def label_faults(self, targets: Labels, sizes: Array) -> Mapping[str, Mask]:
        wrong_size = (np.reshape([one["size"] for one in targets], (-1, 2)) != sizes).any(axis=1)
        return {"wrong_size": wrong_size} | masks.palette_faults(targets)

    def find_classes(self, stored: Labels, declared: Sequence[str], count: int | None) -> list[str]:
        classes = self._value_classes(stored, is_export=False)
        highest = max(set(classes[self._values_in(stored)].tolist()) - {IGNORED}, default=1)
        return [str(index) for index in range(count or highest + 1)]

    def place_targets(self, stored: Labels, placement: Placement) -> Labels:
        classes = self._value_classes(stored, placement.is_export)
        for one, file in zip(stored, placement.files, strict=True):
            if unknown := [value for value in one["values"] if len(self._classes) <= classes[value] != IGNORED]:
                raise DntestError(
                    f"the mask of {file} holds the value {unknown[0]}, but the model's classes run from 0 to "
                    f"{len(self._classes) - 1}. If it stands for unlabelled pixels, set `task.ignore: {unknown[0]}`."
                )
        windows = placement.frames / np.tile(placement.sizes[:, ::-1], 2)
        return as_targets(
            masks.placed_mask(one, classes, own, placement.shape) for one, own in zip(stored, windows, strict=True)
        )

    def likely_settings(self, stored: Labels, classes: int) -> dict[str, Any]:
        """Ignore the one value that is no class of the model's, if there is just one."""
        others = [value for value in self._values_in(stored) if classes <= value < IGNORED]
        return {"ignore": others} if len(others) == 1 and not self.ignore else {}

    def output_adapter(self, backend: Backend, x: Array, settings: ModelSettings) -> OutputAdapter:
        return PixelAdapter.detect(backend, x, settings.outputs)

    @staticmethod
    def _values_in(stored: Labels) -> list[int]:
        return sorted({int(value) for one in stored for value in one["values"]})

    def _value_classes(self, stored: Labels, is_export: bool) -> Array:
        """Return the class of each value that a mask can hold."""
        classes = np.arange(256)
        if not is_export and set(self._values_in(stored)) - set(self.ignore) <= {0, 255} and len(self._classes) <= 2:
            classes[255] = 1
        elif (
            not (is_export or IGNORED in self.ignore) and self._values_in(stored) == [0, 1, 255] and _are_mixed(stored)
        ):
            raise DntestError(
                "some masks hold 0 and 1, and others 0 and 255. If both mean the foreground, save them alike. "
                "If 255 stands for unlabelled pixels, set `task.ignore: 255`."
            )
        classes[self.ignore] = IGNORED
        return classes

    # Judging cases

    def predictions(self, outputs: Outputs) -> Labels:
        return as_targets(masks.from_array(np.ascontiguousarray(one[..., 0])) for one in self.pack_outputs(outputs))

    def errors(self, outputs: Outputs, labels: Labels) -> Mask:
        return np.asarray(~(self.correctness(outputs, labels) >= self.min_iou))

    def correctness(self, outputs: Outputs, labels: Labels) -> Scores:
        return _mean_iou(self._counts(outputs, labels))

    def confidence(self, outputs: Outputs) -> Scores:
        """Return the mean probability of the predicted class, with the same weight for each class that is predicted."""

        def of_image(packed: Array) -> float:
            sizes, sums = (np.bincount(packed[..., 0].ravel(), weights) for weights in (None, packed[..., 1].ravel()))
            return float((sums[sizes > 0] / sizes[sizes > 0]).mean() / 255)

        return np.array(list(map(of_image, self.pack_outputs(outputs))), dtype=np.float64)

    def count_errors(self, outputs: Outputs, labels: Labels) -> Mapping[str, Array]:
        """Count the classes of an image that are wrong in each way."""
        counts = [self._error_kinds(one) for one in self._confusions(outputs, labels)]
        return {kind: np.array([one[kind] for one in counts], dtype=np.int64) for kind in ERROR_KINDS}

    def undefined(self, outputs: Outputs) -> Mask:
        return np.asarray(self.pack_outputs(outputs)[:, 0, 0, 0] == IGNORED)

    def without_classes(self, outputs: Outputs, labels: Labels, classes: Sequence[int]) -> tuple[Outputs, Labels]:
        """Ignore the pixels that are labelled so. Predicting such a class on any other pixel stays a mistake."""
        truths = map(masks.as_array, labels)
        return outputs, as_targets(masks.from_array(np.where(np.isin(one, classes), IGNORED, one)) for one in truths)

    def define_metrics(self) -> Mapping[str, Metric]:
        def ratio(name: str, meaning: str) -> Metric:
            return class_means.ratio_metric(f"{meaning}, over all pixels: the mean over classes.", name, self._counts)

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
        for packed, truth in zip(self.pack_outputs(outputs), map(masks.as_array, labels), strict=True):
            known = truth != IGNORED
            pairs = truth[known].astype(np.intp) * (count + 1) + packed[..., 0][known].clip(max=count)
            confusion = np.bincount(pairs, minlength=count * (count + 1)).reshape(count, count + 1)
            yield confusion * (np.nan if packed[0, 0, 0] == IGNORED else 1.0)

    def _counts(self, outputs: Outputs, labels: Labels) -> Array:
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

    # Moving and showing targets

    def warp_targets(self, targets: Labels, warps: Array) -> Labels:
        return as_targets(map(masks.warped, targets, warps))

    def summarise_targets(self, targets: Labels) -> Array:
        return np.array([len(one["labels" if "labels" in one else "values"]) for one in targets], dtype=np.float64)

    def target_properties(self, targets: Labels) -> Mapping[str, Array]:
        """Return the number of classes in each mask, and the side of a square as large as their median region."""
        sizes = np.sqrt(
            [np.median(one["pixels"]) if len(one["pixels"]) else np.nan for one in targets], dtype=np.float32
        )
        return {"objects": self.summarise_targets(targets).astype(np.float32), "object_size": sizes}

    def classes_in(self, targets: Labels) -> Array:
        return np.unique([*(label for one in targets for label in one["labels"]), *self.ignore])

    def stored_targets(self, targets: Labels, frames: Sequence[Array]) -> list[Any]:
        return [
            {"labels": self._names(one["labels"]), "fractions": (one["pixels"] / max(1, one["pixels"].sum())).tolist()}
            for one in targets
        ]

    def export_target(self, target: Any, frame: Array, size: tuple[int, int]) -> bytes:
        is_input = np.allclose(frame, [0, 0, size[1], size[0]]) and size == tuple(target["shape"])
        return encode_mask(masks.as_array(target) if is_input else masks.whole_mask(target))

    def describe_target(self, target: Any) -> str:
        return self._listed(target["labels"][np.argsort(-target["pixels"], kind="stable")])

    def draw_target(self, image: Inputs, target: Any) -> Inputs:
        mask = masks.as_array(target, image.shape[:2])
        return drawing.draw_mask(image, mask, mask == IGNORED)

    # Directions in the space of outputs

    def loss_gradient(self, outputs: Outputs, labels: Labels) -> Outputs:
        """Return the gradient of the mean cross-entropy of each image's labelled pixels."""
        gradient = np.empty_like(outputs)
        for own, logits, truth in zip(gradient, outputs, map(masks.as_array, labels), strict=True):
            own[:] = _probabilities(logits) - (truth[..., None] == np.arange(logits.shape[2]))
            own *= (truth != IGNORED)[..., None] / np.float32(max(1, (truth != IGNORED).sum()))
        return gradient

    def focus(self, outputs: Outputs) -> Outputs:
        """Return weights on each pixel's lead for its predicted class. Each class that is predicted weighs the same."""
        chosen = (outputs.argmax(axis=3)[..., None] == np.arange(outputs.shape[3])).astype(np.float32)
        weights = chosen / np.maximum(chosen.sum(axis=(1, 2), keepdims=True), MIN_REGION * chosen[0, ..., 0].size)
        return np.asarray(weights - weights.mean(axis=3, keepdims=True))

    # Comparing outputs

    def pack_outputs(self, outputs: Outputs) -> Array:
        """Return two bytes for each pixel: its class, and that class's probability. NaN gives the class 255."""
        if outputs.dtype == np.uint8:
            return outputs
        packed = np.full((*outputs.shape[:-1], 2), (IGNORED, 0), dtype=np.uint8)
        for index in np.ndindex(outputs.shape[:-3]):
            if np.isfinite(logits := outputs[index]).all():
                best = logits.argmax(axis=2)[..., None]
                odds = np.exp(logits - np.take_along_axis(logits, best, axis=2))
                packed[index] = np.dstack([best, np.rint(255 / np.einsum("hwc->hw", odds))])
        return packed

    def comparable(self, outputs: Outputs) -> Outputs:
        """Return the fraction of each image that each class takes."""
        classes, count = self.pack_outputs(outputs)[..., 0], max(len(self._classes), 1)
        images = classes.reshape(-1, classes.shape[-2] * classes.shape[-1])
        return np.reshape(
            [np.bincount(one, minlength=256)[:count] / len(one) for one in images], (*classes.shape[:-2], count)
        )

    def shift_outputs(self, outputs: Outputs, down: float, right: float) -> Outputs:
        return shift_images(
            self.pack_outputs(outputs), (round(down * outputs.shape[1]), round(right * outputs.shape[2]))
        )

    def disagreement(self, outputs: Outputs, other: Outputs) -> Scores:
        """Return one minus the other model's mIoU, with these predictions as the labels."""
        return np.asarray(1 - self.correctness(other, self.predictions(outputs)))


def _are_mixed(stored: Labels) -> bool:
    """Return whether 1 and 255 never meet in a mask, as when two tools saved the same foreground."""
    return not any({1, 255} <= set(one["values"]) for one in stored)


def _mean_iou(counts: Array) -> Scores:
    """Return each row's mean IoU over its labelled classes. It is 1 where every pixel is ignored."""
    hits, predicted, labelled = np.split(counts, 3, axis=1)
    present = (labelled != 0).sum(axis=1)
    return np.where(present, (hits / np.maximum(predicted + labelled - hits, 1)).sum(axis=1) / present.clip(1), 1)


def _probabilities(logits: Array) -> Array:
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=-1, keepdims=True))
