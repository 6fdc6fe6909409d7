import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import scipy
from pydantic import Field

from dntest.core.arrays import Array, Labels, Mask, Outputs, Scores
from dntest.core.config import Fraction
from dntest.tasks import annotations, class_means
from dntest.tasks.annotations import INVENTED, MISSED, AnnotationGradients, AnnotationTask, as_targets
from dntest.tasks.classification import FLOAT32_ROUNDING
from dntest.tasks.logits import MISSING_LOGIT
from dntest.tasks.metrics import Metric, mean
from dntest.tasks.multilabel import average_precision
from dntest.tasks.multilabel.output_format import ClassScores
from dntest.tasks.multilabel.target_format import LabelSetTargets


class MultilabelGradients(AnnotationGradients):
    task: "Multilabel"

    def worsening(self, outputs: Outputs, labels: Labels) -> Outputs:
        # Cross-entropy's gradient divided by its largest part: the same direction, but it never rounds to zero.
        signs = np.where(self.task.target_format.marks(labels), -1, 1)
        logs = scipy.special.log_expit(signs * outputs.astype(np.float64))
        return np.asarray(signs * np.exp(logs - logs.max(axis=1, keepdims=True)), dtype=np.float32)

    def focus(self, outputs: Outputs) -> Outputs:
        """Return a weight on each predicted class, or without one on the likeliest."""
        return np.asarray(
            self.task.decisions(outputs) | (outputs == outputs.max(axis=1, keepdims=True)), dtype=np.float32
        )


class Multilabel(AnnotationTask):
    """Each input has any number of classes. By default, it is an error if one is missed or invented."""

    method: Literal["multilabel"] = "multilabel"
    decision_settings = ("threshold",)
    main_metric, case_metric = "average_precision", "sample_f1"

    threshold: Fraction = Field(default=0.5, gt=0, lt=1)
    """The probability from which a class is predicted."""
    min_f1: Fraction = Field(default=1.0, gt=0)
    """A case is an error if the F1 of its predicted classes is below this."""

    @property
    def target_format(self) -> LabelSetTargets:
        return LabelSetTargets(self._classes)

    @property
    def output_format(self) -> ClassScores:
        return ClassScores()

    @property
    def gradients(self) -> MultilabelGradients:
        return MultilabelGradients(self)

    def predictions(self, outputs: Outputs) -> Labels:
        return as_targets(map(np.flatnonzero, self.decisions(outputs)))

    def errors(self, outputs: Outputs, labels: Labels) -> Mask:
        return np.asarray(~(self._sample_f1(outputs, labels)[:, 0] >= self.min_f1))

    def correctness(self, outputs: Outputs, labels: Labels) -> Scores:
        """Return the F1 of the probabilities, with one more class that is found, so that an empty label has one too."""
        truth, probabilities = self.target_format.marks(labels), self.output_format.comparable(outputs)
        return np.asarray((1 + 2 * (truth * probabilities).sum(axis=1)) / (1 + (truth + probabilities).sum(axis=1)))

    def confidence(self, outputs: Outputs) -> Scores:
        return annotations.decisiveness(self.output_format.comparable(outputs), self.threshold)

    def count_errors(self, outputs: Outputs, labels: Labels) -> Mapping[str, Array]:
        truth, decided = self.target_format.marks(labels), self.decisions(outputs)
        return {MISSED: (truth & ~decided).sum(axis=1), INVENTED: (decided & ~truth).sum(axis=1)}

    def undefined(self, outputs: Outputs) -> Mask:
        return np.asarray(~np.isfinite(outputs).all(axis=1))

    def without_classes(self, outputs: Outputs, labels: Labels, classes: Sequence[int]) -> tuple[Outputs, Labels]:
        is_left_out = np.isin(np.arange(outputs.shape[1]), classes)
        return np.where(is_left_out, MISSING_LOGIT, outputs), as_targets(np.setdiff1d(one, classes) for one in labels)

    def lost(self, target: Any, earlier: Any, prediction: Any) -> Any:
        return lost if len(lost := np.setdiff1d(np.intersect1d(target, earlier), prediction)) else None

    def disagreement(self, outputs: Outputs, other: Outputs) -> Scores:
        """Return the number of classes on which the other model is expected to contradict these predictions."""
        return np.asarray(np.abs(self.decisions(outputs) - self.output_format.comparable(other)).sum(axis=1))

    def define_metrics(self) -> Mapping[str, Metric]:
        def ratio(name: str, meaning: str) -> Metric:
            return class_means.ratio_metric(
                f"{meaning} at `task.threshold`: the mean over classes.", name, self.class_counts
            )

        ranked = "Area under the precision-recall curve: the mean over classes."
        return {
            "average_precision": class_means.class_mean(
                ranked, self._ranked, average_precision.labels_of, average_precision.prepare
            ),
            "precision": ratio("precision", "Fraction of the predictions that are right"),
            "recall": ratio("recall", "Fraction of the labels that are predicted"),
            "f1": ratio("f1", "Harmonic mean of precision and recall"),
            "micro_f1": class_means.pooled_f1("The F1 of all classes' labels together.", self.class_counts),
            "sample_f1": Metric("Mean over the cases of each one's F1.", mean, self._sample_f1, is_fraction=True),
        }

    def chance_level(self, labels: Labels) -> float:
        return average_precision.by_chance(self.target_format.marks(labels).sum(axis=0), len(labels))

    def decisions(self, outputs: Outputs) -> Mask:
        return np.asarray(outputs >= math.log(self.threshold / (1 - self.threshold)) - FLOAT32_ROUNDING)

    def class_counts(self, outputs: Outputs, labels: Labels) -> Array:
        truth, decided = self.target_format.marks(labels), self.decisions(outputs)
        return class_means.undefined_where_not_finite(np.hstack([truth & decided, decided, truth]), outputs)

    def _sample_f1(self, outputs: Outputs, labels: Labels) -> Array:
        return class_means.overall_f1(self.class_counts(outputs, labels))[:, None]

    def _ranked(self, outputs: Outputs, labels: Labels) -> Array:
        return class_means.undefined_where_not_finite(np.hstack([self.target_format.marks(labels), outputs]), outputs)

    def loss_gradient(self, outputs: Outputs, labels: Labels) -> Outputs:
        return np.asarray(self.output_format.comparable(outputs) - self.target_format.marks(labels), dtype=np.float32)
