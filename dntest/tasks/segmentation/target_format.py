"""Targets that are masks."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from dntest.core.arrays import Array, Labels, Mask
from dntest.core.errors import DntestError, suggest
from dntest.data.formats.image_folder import FileList, ListedTargets
from dntest.data.formats.label_maps import with_colours
from dntest.data.formats.masks import as_mask, encode_mask
from dntest.data.formats.shapes import BACKGROUND
from dntest.data.frames import Placement
from dntest.tasks import annotations, drawing
from dntest.tasks.annotations import AnnotationTargets, as_targets
from dntest.tasks.segmentation import masks
from dntest.tasks.segmentation.masks import IGNORED

if TYPE_CHECKING:
    import pandas as pd

VOID = re.compile(r"_*(void|unlabell?ed|ignored?)_*", re.IGNORECASE)
"""Matches the names that stand for unlabelled pixels, unless the model has such a class."""


@dataclass(frozen=True)
class MaskTargets(AnnotationTargets):
    ignore: list[int]
    reduce_labels: bool | None = None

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
            found = with_colours(found)
            names = list(found.mask_classes)

            def stored(mask: str | Callable[[], Array]) -> dict[str, Any]:
                if isinstance(mask, str):
                    return masks.stored_mask(mask)
                return masks.named_mask(mask(), names) if names else masks.stored_mask(mask())

            return ListedTargets(annotations.target_series(one and stored(one) for one in found.masks or ()), names)
        return ListedTargets(self.read(["-" if needs_labels else None] * len(found.files)), [])

    def faults(self, targets: Labels, sizes: Array) -> Mapping[str, Mask]:
        wrong_size = (np.reshape([one["size"] for one in targets], (-1, 2)) != sizes).any(axis=1)
        return {"wrong_size": wrong_size} | masks.palette_faults(targets)

    def find_classes(self, stored: Labels, declared: Sequence[str], count: int | None) -> list[str]:
        names = list(declared)
        if len(names) != count:
            names = [name for name in names if not VOID.fullmatch(name)]
        if names and len(names) != count and BACKGROUND.fullmatch(names[0]) and self.reduce_labels:
            names = names[1:]
        if names and (count in (None, len(names)) or any("named" in one for one in stored)):
            return names
        classes = self._value_classes(stored, bool(self.reduce_labels))
        highest = max(set(classes[self.values_in(stored)].tolist()) - {IGNORED}, default=1)
        return [str(index) for index in range(count or highest + 1)]

    def place(self, stored: Labels, placement: Placement) -> Labels:
        reduces = placement.reduce_labels if self.reduce_labels is None else self.reduce_labels
        classes, count = self._named_classes(stored, placement.classes, reduces), len(self.classes)
        if classes is None and not placement.is_export:
            classes = self._value_classes(stored, reduces)
        else:
            classes = self._with_ignored(np.arange(256) if classes is None else classes)
        for one, file in zip(stored, placement.files, strict=True):
            if unknown := [value for value in one["values"] if count <= classes[value] != IGNORED]:
                shift = " If the masks count from 1, set `task.reduce_labels: true`." * (unknown[0] == count)
                raise DntestError(
                    f"the mask of {file} holds the value {unknown[0]}, but the model's classes run from 0 to "
                    f"{count - 1}. If it stands for unlabelled pixels, set `task.ignore: {classes[unknown[0]]}`.{shift}"
                )
        windows = placement.frames / np.tile(placement.sizes[:, ::-1], 2)
        return as_targets(
            masks.placed_mask(one, classes, own, placement.shape) for one, own in zip(stored, windows, strict=True)
        )

    @staticmethod
    def values_in(stored: Labels) -> list[int]:
        return sorted({int(value) for one in stored for value in one["values"]})

    def _value_classes(self, stored: Labels, reduces: bool) -> Array:
        """Return the class of each value that a mask of plain numbers can hold."""
        if reduces:
            return self._with_ignored(np.array([IGNORED, *range(IGNORED - 1), IGNORED]))
        classes, values = self._with_ignored(np.arange(256)), self.values_in(stored)
        if IGNORED not in self.ignore and set(values) - set(self.ignore) <= {0, 255} and len(self.classes) <= 2:
            classes[255] = 1
        elif IGNORED not in self.ignore and values == [0, 1, 255] and _are_mixed(stored):
            raise DntestError(
                "some masks hold 0 and 1, and others 0 and 255. If both mean the foreground, save them alike. "
                "If 255 stands for unlabelled pixels, set `task.ignore: 255`."
            )
        return classes

    def _with_ignored(self, classes: Array) -> Array:
        return np.where(np.isin(classes, self.ignore), IGNORED, classes)

    def _named_classes(self, stored: Labels, names: Sequence[str], reduces: bool) -> Array | None:
        """Return the class of each value by its name, or None if the values are to be taken as plain numbers."""
        from dntest.data.labels import are_in_place, find_class  # It imports pandas, which a spec does not need.

        background = next((index for index, name in enumerate(self.classes) if BACKGROUND.fullmatch(name)), None)

        def class_of(name: str) -> int | None:
            if (index := find_class(name, self.classes)) is not None:
                return index
            if BACKGROUND.fullmatch(name):
                return IGNORED if background is None and reduces else background
            return IGNORED if VOID.fullmatch(name) else None

        found = {value: class_of(names[value]) for value in self.values_in(stored) if value < len(names)}
        unknown = [names[value] for value, index in found.items() if index is None]
        has_numbers = not any("named" in one for one in stored)
        if not names or (unknown and has_numbers and are_in_place(names[reduces:], self.classes)):
            return None
        if unknown:
            hint = suggest(unknown[0], self.classes)
            if BACKGROUND.fullmatch(unknown[0]):
                hint = "If those pixels are unlabelled, set `task.reduce_labels: true`."
            raise DntestError(
                f"the model has no class called '{unknown[0]}'. {hint} `model.classes` lists the classes in the "
                "model's order."
            )
        return np.array([found.get(value, value) for value in range(256)])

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

    def draw(self, target: Any, shape: tuple[int, int]) -> drawing.Drawing:
        return drawing.draw_mask(masks.as_array(target, shape), IGNORED)


def _are_mixed(stored: Labels) -> bool:
    """Return whether 1 and 255 never meet in a mask, as when two tools saved the same foreground."""
    return not any({1, 255} <= set(one["values"]) for one in stored)
