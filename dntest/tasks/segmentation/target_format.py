"""Targets that are masks."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from dntest.core.arrays import Array, Inputs, Labels, Mask
from dntest.core.errors import DntestError
from dntest.data.formats.image_folder import FileList, ListedTargets
from dntest.data.formats.masks import as_mask, encode_mask
from dntest.data.frames import Placement
from dntest.tasks import annotations, drawing
from dntest.tasks.annotations import AnnotationTargets, as_targets
from dntest.tasks.segmentation import masks
from dntest.tasks.segmentation.masks import IGNORED

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class MaskTargets(AnnotationTargets):
    ignore: list[int]

    def read(self, stored: Array | Sequence[str | None], are_names: bool = False) -> "pd.Series":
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
        return ListedTargets(self.read(["-" if needs_labels else None] * len(found.files)), [])

    def faults(self, targets: Labels, sizes: Array) -> Mapping[str, Mask]:
        wrong_size = (np.reshape([one["size"] for one in targets], (-1, 2)) != sizes).any(axis=1)
        return {"wrong_size": wrong_size} | masks.palette_faults(targets)

    def find_classes(self, stored: Labels, declared: Sequence[str], count: int | None) -> list[str]:
        classes = self._value_classes(stored, is_export=False)
        highest = max(set(classes[self.values_in(stored)].tolist()) - {IGNORED}, default=1)
        return [str(index) for index in range(count or highest + 1)]

    def place(self, stored: Labels, placement: Placement) -> Labels:
        classes, count = self._value_classes(stored, placement.is_export), len(self.classes)
        for one, file in zip(stored, placement.files, strict=True):
            if unknown := [value for value in one["values"] if count <= classes[value] != IGNORED]:
                raise DntestError(
                    f"the mask of {file} holds the value {unknown[0]}, but the model's classes run from 0 to "
                    f"{count - 1}. If it stands for unlabelled pixels, set `task.ignore: {unknown[0]}`."
                )
        windows = placement.frames / np.tile(placement.sizes[:, ::-1], 2)
        return as_targets(
            masks.placed_mask(one, classes, own, placement.shape) for one, own in zip(stored, windows, strict=True)
        )

    @staticmethod
    def values_in(stored: Labels) -> list[int]:
        return sorted({int(value) for one in stored for value in one["values"]})

    def _value_classes(self, stored: Labels, is_export: bool) -> Array:
        """Return the class of each value that a mask can hold."""
        classes = np.arange(256)
        if not is_export and set(self.values_in(stored)) - set(self.ignore) <= {0, 255} and len(self.classes) <= 2:
            classes[255] = 1
        elif not (is_export or IGNORED in self.ignore) and self.values_in(stored) == [0, 1, 255] and _are_mixed(stored):
            raise DntestError(
                "some masks hold 0 and 1, and others 0 and 255. If both mean the foreground, save them alike. "
                "If 255 stands for unlabelled pixels, set `task.ignore: 255`."
            )
        classes[self.ignore] = IGNORED
        return classes

    def summarise(self, targets: Labels) -> Array:
        return np.array([len(one["labels" if "labels" in one else "values"]) for one in targets], dtype=np.float64)

    def properties(self, targets: Labels) -> Mapping[str, Array]:
        """Return the number of classes in each mask, and the side of a square as large as their median region."""
        sizes = np.sqrt(
            [np.median(one["pixels"]) if len(one["pixels"]) else np.nan for one in targets], dtype=np.float32
        )
        return {"objects": self.summarise(targets).astype(np.float32), "object_size": sizes}

    def classes_in(self, targets: Labels) -> Array:
        return np.unique([*(label for one in targets for label in one["labels"]), *self.ignore])

    def stored(self, targets: Labels, frames: Sequence[Array]) -> list[Any]:
        return [
            {"labels": self._names(one["labels"]), "fractions": (one["pixels"] / max(1, one["pixels"].sum())).tolist()}
            for one in targets
        ]

    def export(self, target: Any, frame: Array, size: tuple[int, int]) -> bytes:
        is_input = np.allclose(frame, [0, 0, size[1], size[0]]) and size == tuple(target["shape"])
        return encode_mask(masks.as_array(target) if is_input else masks.whole_mask(target))

    def describe(self, target: Any) -> str:
        return self._listed(target["labels"][np.argsort(-target["pixels"], kind="stable")])

    def draw(self, image: Inputs, target: Any) -> Inputs:
        mask = masks.as_array(target, image.shape[:2])
        return drawing.draw_mask(image, mask, mask == IGNORED)


def _are_mixed(stored: Labels) -> bool:
    """Return whether 1 and 255 never meet in a mask, as when two tools saved the same foreground."""
    return not any({1, 255} <= set(one["values"]) for one in stored)
