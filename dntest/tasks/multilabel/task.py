import math
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import scipy
from pydantic import Field

from dntest.core.arrays import Array, Labels, Mask, Outputs, Scores
from dntest.core.config import Fraction
from dntest.core.errors import DntestError
from dntest.data.formats.image_folder import FileList, ListedTargets
from dntest.data.frames import Placement
from dntest.models.backend import Backend
from dntest.models.config import ModelSettings
from dntest.models.outputs import OutputAdapter
from dntest.tasks import annotations, class_means
from dntest.tasks.annotations import INVENTED, MISSED, AnnotationTask, as_targets
from dntest.tasks.classification import FLOAT32_ROUNDING
from dntest.tasks.logits import MISSING_LOGIT
from dntest.tasks.metrics import Metric, mean
from dntest.tasks.multilabel import average_precision, stored_labels
from dntest.tasks.multilabel.adapter import SigmoidAdapter

if TYPE_CHECKING:
    import pandas as pd


class Multilabel(AnnotationTask):
    """Each input has any number of classes. By default, it is an error if one is missed or invented."""

    method: Literal["multilabel"] = "multilabel"
    decision_settings = ("threshold",)
    main_metric, case_metric = "average_precision", "sample_f1"

    threshold: Fraction = Field(default=0.5, gt=0, lt=1)
    """The probability from which a class is predicted."""
    min_f1: Fraction = Field(default=1.0, gt=0)
    """A case is an error if the F1 of its predicted classes is below this."""

    # Reading the data and the model

    def read_targets(self, stored: Array | Sequence[str | None], are_names: bool = False) -> "pd.Series":
        if annotations.is_unlabelled(stored):
            return annotations.target_series([None] * len(stored))
        if isinstance(stored, np.ndarray) and stored.dtype.kind != "U":
            return annotations.target_series(stored_labels.from_array(stored))
        return annotations.target_series(stored_labels.split_cells(list(stored)))

    def read_listed(self, found: FileList, metadata: Collection[str], needs_labels: bool) -> ListedTargets:
        if found.read_boxes:  # An image has the classes of its boxes.
            stored, classes = found.read_boxes()
            names = (sorted(set(filter(None, one["labels"]))) for one in stored)
            return ListedTargets(annotations.target_series(names), list(dict.fromkeys(classes.values())))
        if any(found.labels) or len(marks := stored_labels.class_columns(found.columns, metadata)) < 2:
            if needs_labels and found.columns and not any(found.labels):
                raise DntestError("it needs a column called 'labels', or a column of 0 and 1 for each class.")
            return super().read_listed(found, metadata, needs_labels)
        return ListedTargets(annotations.target_series(stored_labels.from_columns(marks)), [*marks], [*marks])

    def find_classes(self, stored: Labels, declared: Sequence[str], count: int | None) -> list[str]:
        names = {name for one in stored for name in one}
        words = {word for name in names for word in name.split()}
        # Where spaces separate the classes, whole cells are too many, or too few, to be the model's.
        is_spaced = len(names) != count and (len(words) == count or all(map(str.isdecimal, words)))
        return list(declared) or annotations.named_or_numbered(list(words if is_spaced else names), count)

    def place_targets(self, stored: Labels, placement: Placement) -> Labels:
        from dntest.data.labels import find_class  # It imports pandas, which reading a spec does not need.

        def parts(name: str) -> list[str]:
            is_known = (word.isdecimal() or find_class(word, self._classes) is not None for word in name.split())
            return name.split() if find_class(name, self._classes) is None and all(is_known) else [name]

        names = {name: parts(name) for name in {name for one in stored for name in one}}
        classes = self._class_indexes(sorted(part for own in names.values() for part in own))
        found = ([classes[part] for name in one for part in names[name]] for one in stored)
        return as_targets(np.unique(one).astype(np.intp) for one in found)

    def output_adapter(self, backend: Backend, x: Array, settings: ModelSettings) -> OutputAdapter:
        return SigmoidAdapter.detect(backend, x, settings.outputs)

    # Judging cases

    def predictions(self, outputs: Outputs) -> Labels:
        return as_targets(map(np.flatnonzero, self._decisions(outputs)))

    def errors(self, outputs: Outputs, labels: Labels) -> Mask:
        return np.asarray(~(self._sample_f1(outputs, labels)[:, 0] >= self.min_f1))

    def correctness(self, outputs: Outputs, labels: Labels) -> Scores:
        """Return the F1 of the probabilities, with one more class that is found, so that an empty label has one too."""
        truth, probabilities = self._marks(labels), self.comparable(outputs)
        return np.asarray((1 + 2 * (truth * probabilities).sum(axis=1)) / (1 + (truth + probabilities).sum(axis=1)))

    def confidence(self, outputs: Outputs) -> Scores:
        return annotations.decisiveness(self.comparable(outputs), self.threshold)

    def count_errors(self, outputs: Outputs, labels: Labels) -> Mapping[str, Array]:
        truth, decided = self._marks(labels), self._decisions(outputs)
        return {MISSED: (truth & ~decided).sum(axis=1), INVENTED: (decided & ~truth).sum(axis=1)}

    def undefined(self, outputs: Outputs) -> Mask:
        return np.asarray(~np.isfinite(outputs).all(axis=1))

    def without_classes(self, outputs: Outputs, labels: Labels, classes: Sequence[int]) -> tuple[Outputs, Labels]:
        is_left_out = np.isin(np.arange(outputs.shape[1]), classes)
        return np.where(is_left_out, MISSING_LOGIT, outputs), as_targets(np.setdiff1d(one, classes) for one in labels)

    def define_metrics(self) -> Mapping[str, Metric]:
        def ratio(name: str, meaning: str) -> Metric:
            return class_means.ratio_metric(
                f"{meaning} at `task.threshold`: the mean over classes.", name, self._counts
            )

        ranked = "Area under the precision-recall curve: the mean over classes."
        return {
            "average_precision": class_means.class_mean(
                ranked, self._ranked, average_precision.labels_of, average_precision.prepare
            ),
            "precision": ratio("precision", "Fraction of the predictions that are right"),
            "recall": ratio("recall", "Fraction of the labels that are predicted"),
            "f1": ratio("f1", "Harmonic mean of precision and recall"),
            "micro_f1": class_means.pooled_f1("The F1 of all classes' labels together.", self._counts),
            "sample_f1": Metric("Mean over the cases of each one's F1.", mean, self._sample_f1, is_fraction=True),
        }

    def chance_level(self, labels: Labels) -> float:
        return average_precision.by_chance(self._marks(labels).sum(axis=0), len(labels))

    def _marks(self, labels: Labels) -> Mask:
        marks = np.zeros((len(labels), len(self._classes)), dtype=bool)
        for row, own in zip(marks, labels, strict=True):
            row[np.asarray(own, dtype=np.intp)] = True
        return marks

    def _decisions(self, outputs: Outputs) -> Mask:
        return np.asarray(outputs >= math.log(self.threshold / (1 - self.threshold)) - FLOAT32_ROUNDING)

    def _counts(self, outputs: Outputs, labels: Labels) -> Array:
        truth, decided = self._marks(labels), self._decisions(outputs)
        return class_means.undefined_where_not_finite(np.hstack([truth & decided, decided, truth]), outputs)

    def _sample_f1(self, outputs: Outputs, labels: Labels) -> Array:
        return class_means.overall_f1(self._counts(outputs, labels))[:, None]

    def _ranked(self, outputs: Outputs, labels: Labels) -> Array:
        return class_means.undefined_where_not_finite(np.hstack([self._marks(labels), outputs]), outputs)

    # Showing targets

    def target_properties(self, targets: Labels) -> Mapping[str, Array]:
        return {"objects": self.summarise_targets(targets).astype(np.float32)}

    def classes_in(self, targets: Labels) -> Array:
        return np.flatnonzero(self._marks(targets).any(axis=0))

    def stored_targets(self, targets: Labels, frames: Sequence[Array]) -> list[Any]:
        return list(map(self._names, targets))

    def describe_target(self, target: Any) -> str:
        return ", ".join(self._names(target)) or "nothing"

    # Directions in the space of outputs

    def loss_gradient(self, outputs: Outputs, labels: Labels) -> Outputs:
        return np.asarray(self.comparable(outputs) - self._marks(labels), dtype=np.float32)

    def worsening(self, outputs: Outputs, labels: Labels) -> Outputs:
        # Cross-entropy's gradient divided by its largest part: the same direction, but it never rounds to zero.
        signs = np.where(self._marks(labels), -1, 1)
        logs = scipy.special.log_expit(signs * outputs.astype(np.float64))
        return np.asarray(signs * np.exp(logs - logs.max(axis=1, keepdims=True)), dtype=np.float32)

    def focus(self, outputs: Outputs) -> Outputs:
        """Return a weight on each predicted class, or without one on the likeliest."""
        return np.asarray(self._decisions(outputs) | (outputs == outputs.max(axis=1, keepdims=True)), dtype=np.float32)

    # Comparing outputs

    def comparable(self, outputs: Outputs) -> Outputs:
        return np.asarray(scipy.special.expit(outputs.astype(np.float64)))

    def disagreement(self, outputs: Outputs, other: Outputs) -> Scores:
        """Return the number of classes on which the other model is expected to contradict these predictions."""
        return np.asarray(np.abs(self._decisions(outputs) - self.comparable(other)).sum(axis=1))
