"""How a task's targets are read, summarised and shown. A plugin task gets one of these three from its flags."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from dntest.core.arrays import Array, Labels, Mask
from dntest.core.errors import DntestError
from dntest.data.formats.image_folder import FileList, ListedTargets
from dntest.data.frames import Placement
from dntest.tasks.drawing import Drawing

if TYPE_CHECKING:
    import pandas as pd


class TargetFormat:
    """Each target is a number."""

    def read(self, stored: Array | Sequence[str | None], are_names: bool = False) -> "pd.Series":
        """Return the target of each input, from an array or from the texts of a table's column.

        `are_names` says that a text such as 7 is a class name, not an index.
        """
        from dntest.tasks.stored_targets import read_numbers  # It imports pandas, which reading a spec does not need.

        return read_numbers(stored)

    def read_listed(self, found: FileList, metadata: Collection[str], needs_labels: bool) -> ListedTargets:
        """Return the targets of a folder or a manifest. `metadata` are the columns that the spec says are no labels."""
        if needs_labels and (found.read_boxes or found.masks):
            labels, task = ("boxes", "detection") if found.read_boxes else ("masks", "segmentation")
            raise DntestError(f"its labels are {labels}. Set `task: {task}`.")
        # Keras sorts the folders 1, 10, 2 as text.
        return ListedTargets(self.read(found.labels, are_names=found.by_name), found.class_folders)

    def faults(self, targets: Labels, sizes: Array) -> Mapping[str, Mask]:
        """Return which structured targets have each fault of `LABEL_FAULTS`. `sizes` are their images'."""
        return {}

    def find_classes(self, stored: Labels, declared: Sequence[str], count: int | None) -> list[str] | None:
        """Return the classes that occur inside structured targets, or None if the task has no such classes.

        `declared` are those that the data lists, and `count` is the model's number of classes, if that shows.
        """
        return None

    def place(self, stored: Labels, placement: Placement) -> Labels:
        """Return structured targets as the task takes them, from what `read` gave."""
        return stored

    def summarise(self, targets: Labels) -> Array:
        """Return one number for each target or prediction, for tables and captions."""
        return targets

    def strata(self, targets: Labels) -> Array:
        """Return a group number for each target or prediction: its class, or the same number for all."""
        return np.zeros(len(targets), dtype=np.int64)

    def properties(self, targets: Labels) -> Mapping[str, Array]:
        """Return numbers that describe each target, by which slices are found. Each is named in `ADJECTIVES`."""
        return {}

    def classes_in(self, targets: Labels) -> Array:
        """Return the indexes of the classes that occur in these targets."""
        return np.arange(0)

    def stored(self, targets: Labels, frames: Sequence[Array]) -> list[Any]:
        """Return structured targets or predictions as users read them: in their own pixels, and with class names."""
        return list(targets)

    def export(self, target: Any, frame: Array, size: tuple[int, int]) -> str | bytes:
        """Return a structured target as the text of a manifest's cell, or as a PNG file, for an image of this size."""
        return json.dumps(self.stored(np.fromiter([target], object), [frame])[0], ensure_ascii=False)

    def describe(self, target: Any) -> str | None:
        """Return a structured target or prediction in a few words, or None to show what `summarise` gives."""
        return None

    def draw(self, target: Any, shape: tuple[int, int]) -> Drawing | None:
        """Return a target or a prediction, drawn for a picture of this size; or None to use `Task.draw_case`."""
        return None


class ClassTargets(TargetFormat):
    """Each target is the index of a class."""

    def read(self, stored: Array | Sequence[str | None], are_names: bool = False) -> "pd.Series":
        from dntest.tasks.stored_targets import read_classes

        return read_classes(stored, are_names)

    def strata(self, targets: Labels) -> Array:
        return np.asarray(targets, dtype=np.int64)

    def classes_in(self, targets: Labels) -> Array:
        return np.unique(targets)


class StructuredTargets(TargetFormat):
    """Each target is a list or a map."""

    def read(self, stored: Array | Sequence[str | None], are_names: bool = False) -> "pd.Series":
        from dntest.tasks.stored_targets import read_structures

        return read_structures(stored)

    def summarise(self, targets: Labels) -> Array:
        return np.array([len(target) for target in targets], dtype=np.float64)
