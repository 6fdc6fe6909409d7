"""Targets that are sets of classes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from dntest.core.arrays import Array, Labels, Mask
from dntest.core.errors import DntestError
from dntest.data.formats.image_folder import FileList, ListedTargets
from dntest.data.frames import Placement
from dntest.tasks import annotations
from dntest.tasks.annotations import AnnotationTargets, as_targets
from dntest.tasks.multilabel import stored_labels

if TYPE_CHECKING:
    import pandas as pd

SPLITTERS = (str.split, stored_labels.split_at_hashes)
"""The ways in which a name may join several classes. Only the model's classes show whether it does."""


class LabelSetTargets(AnnotationTargets):
    def read(self, stored: Array | Sequence[str | None], are_names: bool = False) -> "pd.Series":
        if annotations.is_unlabelled(stored):
            return annotations.target_series([None] * len(stored))
        if isinstance(stored, np.ndarray) and stored.dtype.kind != "U":
            return annotations.target_series(stored_labels.from_array(stored))
        return annotations.target_series(stored_labels.split_cells(list(stored)))

    def read_listed(self, found: FileList, metadata: Collection[str], needs_labels: bool) -> ListedTargets:
        if found.read_boxes and not any(found.labels):  # An image has the classes of its boxes.
            stored, classes = found.read_boxes()
            names = (sorted(set(filter(None, one["labels"]))) for one in stored)
            return ListedTargets(annotations.target_series(names), list(dict.fromkeys(classes.values())))
        if any(found.labels) or len(marks := stored_labels.class_columns(found.columns, metadata)) < 2:
            if needs_labels and found.columns and not any(found.labels):
                raise DntestError("it needs a column called 'labels', or a column of 0 and 1 for each class.")
            return super().read_listed(
                replace(found, read_boxes=None, masks=None) if found.read_boxes else found, metadata, needs_labels
            )
        return ListedTargets(annotations.target_series(stored_labels.from_columns(marks)), [*marks], [*marks])

    def find_classes(self, stored: Labels, declared: Sequence[str], count: int | None) -> list[str]:
        names = {name for one in stored for name in one}
        parts = [{part for name in names for part in split(name)} for split in SPLITTERS]
        # Where names join classes, they are too many, or too few, to be the model's.
        fitting = (own for own in parts if len(names) != count and (len(own) == count or all(map(str.isdecimal, own))))
        return list(declared) or annotations.named_or_numbered(list(next(fitting, names)), count)

    def place(self, stored: Labels, placement: Placement) -> Labels:
        return self.class_sets(stored)

    def class_sets(self, stored: Labels) -> Labels:
        from dntest.data.labels import find_class  # It imports pandas, which reading a spec does not need.

        def is_class(name: str) -> bool:
            return name.isdecimal() or find_class(name, self.classes) is not None

        def parts(name: str) -> list[str]:
            ways = ([name], *(split(name) for split in SPLITTERS))
            return next((own for own in ways if all(map(is_class, own))), [name])

        names = {name: parts(name) for name in {name for one in stored for name in one}}
        classes = self.class_indexes(sorted(part for own in names.values() for part in own))
        found = ([classes[part] for name in one for part in names[name]] for one in stored)
        return as_targets(np.unique(one).astype(np.intp) for one in found)

    def marks(self, labels: Labels) -> Mask:
        marks = np.zeros((len(labels), len(self.classes)), dtype=bool)
        for row, own in zip(marks, labels, strict=True):
            row[np.asarray(own, dtype=np.intp)] = True
        return marks

    def properties(self, targets: Labels) -> Mapping[str, Array]:
        return {"objects": self.summarise(targets).astype(np.float32)}

    def classes_in(self, targets: Labels) -> Array:
        return np.flatnonzero(self.marks(targets).any(axis=0))

    def stored(self, targets: Labels, frames: Sequence[Array]) -> list[Any]:
        return list(map(self._names, targets))

    def describe(self, target: Any) -> str:
        return ", ".join(self._names(target)) or "nothing"
