"""Targets that are boxes with classes."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from dntest.core.arrays import Array, Labels, Mask
from dntest.core.errors import DntestError
from dntest.data.formats.image_folder import FileList, ListedTargets
from dntest.data.frames import Placement
from dntest.tasks import annotations, drawing
from dntest.tasks.annotations import (
    AnnotationTargets,
    as_targets,
)
from dntest.tasks.detection import stored_boxes
from dntest.tasks.detection.boxes import Boxes

if TYPE_CHECKING:
    import pandas as pd


class BoxTargets(AnnotationTargets):
    def read(self, stored: Array | Sequence[str | None], are_names: bool = False) -> "pd.Series":
        if annotations.is_unlabelled(stored):
            return annotations.target_series([None] * len(stored))
        return annotations.target_series(
            stored_boxes.read_cell(str(text)) if text is not None else None for text in stored
        )

    def read_listed(self, found: FileList, metadata: Collection[str], needs_labels: bool) -> ListedTargets:
        if found.read_boxes is None:
            is_classified = bool(found.class_folders) and not needs_labels
            return ListedTargets(self.read([None] * len(found.files) if is_classified else found.labels), [])
        stored, classes = found.read_boxes()
        if stored and not any(one["boxes"] for one in stored):
            if needs_labels:
                raise DntestError("no image has a box. If this split has no labels, name another under `split`.")
            return ListedTargets(self.read([None] * len(stored)), [])
        return ListedTargets(annotations.target_series(stored), list(dict.fromkeys(classes.values())))

    def faults(self, targets: Labels, sizes: Array) -> Mapping[str, Mask]:
        found = list(map(stored_boxes.faults, targets, sizes))
        return {fault: np.array([one[fault] for one in found]) for fault in (found[0] if found else ())}

    def find_classes(self, stored: Labels, declared: Sequence[str], count: int | None) -> list[str]:
        return list(declared) or annotations.named_or_numbered(list(self._names_in(stored)), count)

    def place(self, stored: Labels, placement: Placement) -> Labels:
        classes = self.class_indexes(self._names_in(stored))
        rows = zip(stored, placement.sizes, placement.frames, strict=True)
        return as_targets(stored_boxes.placed(*row, classes).as_target() for row in rows)

    @staticmethod
    def _names_in(stored: Labels) -> Iterator[str]:
        return (name for one in stored for name in one["labels"] if name is not None)

    def summarise(self, targets: Labels) -> Array:
        return np.array([len(one["labels"]) for one in targets], dtype=np.float64)

    def properties(self, targets: Labels) -> Mapping[str, Array]:
        areas = [(boxes := Boxes.of(one)).areas[boxes.counted] for one in targets]
        return {
            "objects": np.array([len(one) for one in areas], dtype=np.float32),
            "object_size": np.sqrt([np.median(one) if len(one) else np.nan for one in areas], dtype=np.float32),
        }

    def classes_in(self, targets: Labels) -> Array:
        return np.unique([label for boxes in map(Boxes.of, targets) for label in boxes.labels[boxes.counted]])

    def stored(self, targets: Labels, frames: Sequence[Array]) -> list[Any]:
        def stored(target: Mapping[str, Any], frame: Array) -> dict[str, Any]:
            corners = np.reshape(target["corners"], (-1, 2, 2)) * (frame[2:] - frame[:2]) + frame[:2]
            found = {"boxes": corners.reshape(-1, 4).round(2).tolist(), "labels": self._names(target["labels"])}
            others = ("scores", "crowd", "ignored", "areas")
            return found | {key: np.asarray(target[key]).tolist() for key in others if key in target}

        return list(map(stored, targets, frames))

    def describe(self, target: Any) -> str:
        return self._listed(target["labels"] if "scores" in target else target["labels"][Boxes.of(target).counted])

    def draw(self, target: Any, shape: tuple[int, int]) -> drawing.Drawing:
        classes = np.asarray(target["labels"], dtype=np.intp)
        captions, is_faint = self._names(classes), np.zeros(len(classes), dtype=bool)
        if "scores" in target:
            captions = [f"{name} {score:.0%}" for name, score in zip(captions, target["scores"], strict=True)]
        else:
            is_faint = ~Boxes.of(target).counted
        return drawing.draw_boxes(np.reshape(target["corners"], (-1, 4)), classes, captions, is_faint)
