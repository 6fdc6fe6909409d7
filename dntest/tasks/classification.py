import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, PrivateAttr, model_validator

from dntest.core.arrays import Array, Labels, Mask, Outputs, Scores, are_whole, softmax
from dntest.core.config import Fraction, invalid
from dntest.core.errors import DntestError, suggest
from dntest.data.suite import Suite
from dntest.models.config import ClassName
from dntest.tasks.base import Task
from dntest.tasks.classification_metrics import RATIOS, classification_metrics
from dntest.tasks.gradients import ClassGradients
from dntest.tasks.logits import LogitAdapter
from dntest.tasks.metrics import Metric
from dntest.tasks.output_formats import Logits
from dntest.tasks.target_formats import ClassTargets

FLOAT32_ROUNDING = 1e-6
"""Added to the log-odds, so that a probability that equals the threshold meets it."""


class ClassifierOutputs(Logits):
    def holds_scores(self, given: Array) -> bool:
        return super().holds_scores(given) and (given[:1].size > 1 or not are_whole(given))

    def read_answers(self, answers: Array, own: Sequence[str], tested: Sequence[str], cases: Suite) -> Outputs:
        from dntest.data.labels import encode, numbers_are_indexes  # It imports pandas too.

        if answers.dtype == object and not all(answer is None or isinstance(answer, str) for answer in answers):
            raise DntestError("a classifier's predictions are scores or classes. For others, name the `task`.")
        named = ClassTargets().read(answers.tolist() if answers.dtype == object else answers)
        indexes = encode(named, own, numbers_are_indexes([named], own)).fillna(-1).to_numpy(dtype=np.intp)
        probabilities = np.asarray(indexes[:, None] == np.arange(max(2, len(own))), dtype=np.float32)
        probabilities[indexes < 0] = np.nan
        return LogitAdapter(kind="probabilities").reordered(own, tested).read(probabilities)


class ClassifierGradients(ClassGradients):
    def worsening(self, outputs: Outputs, labels: Labels) -> Outputs:
        # Cross-entropy's gradient divided by 1 - p(label): the same direction, but it never rounds to zero.
        own = one_hot(labels, outputs)
        return softmax(np.where(own, -np.inf, outputs)) - own

    def undermining(self, outputs: Outputs, labels: Labels) -> Outputs:
        return -_class_weights(labels, outputs)

    def focus(self, outputs: Outputs) -> Outputs:
        return _class_weights(self.task.predictions(outputs), outputs)


class Classification(Task):
    """Each input belongs to one class. A case is an error if the model predicts any other."""

    method: Literal["classification"] = "classification"
    has_classes = True
    decision_settings = ("positive", "threshold")

    positive: ClassName | None = None
    """The class whose precision, recall, F1, AUROC and average precision count. By default, the mean over classes."""
    threshold: Fraction | None = Field(default=None, gt=0, lt=1)
    """Predict `positive` when its probability is at least this. By default, the class with the highest output wins."""

    _has_scores: bool = PrivateAttr(default=True)
    _class_count: int | None = PrivateAttr(default=None)
    _positive_index: int | None = PrivateAttr(default=None)
    _threshold: tuple[int, float] | tuple[()] | None = PrivateAttr(default=None)
    """The index of a class and its threshold, or empty if the highest output wins."""

    @model_validator(mode="after")
    def _threshold_has_a_class(self) -> Self:
        if self.threshold is not None and self.positive is None:
            raise invalid("applies to one class. Name it under `positive`.", at=["threshold"])
        return self

    @property
    def output_format(self) -> ClassifierOutputs:
        return ClassifierOutputs()

    @property
    def gradients(self) -> ClassifierGradients:
        return ClassifierGradients(self)

    def for_model(self, classes: Sequence[str], decision_rule: Mapping[str, Any] | None = None) -> Self:
        from dntest.data.labels import find_class  # It imports pandas, which reading a spec does not need.

        def index(name: str) -> int:
            if (found := find_class(name, classes)) is None:
                raise DntestError(f"task.positive: the model has no class '{name}'. {suggest(name, classes)}")
            return found

        task, rule = self.model_copy(), self.decision_rule() if decision_rule is None else decision_rule
        task._class_count, task._positive_index = len(classes), None if self.positive is None else index(self.positive)
        task._threshold = (index(rule["positive"]), rule["threshold"]) if rule else ()
        return task

    def without_scores(self) -> Self:
        task = self.model_copy()
        task._has_scores = False
        return task

    def decision_rule(self) -> dict[str, Any]:
        return {} if self.threshold is None else super().decision_rule()

    def define_metrics(self) -> Mapping[str, Metric]:
        return self.metrics_without(())

    def metrics_without(self, classes: Sequence[int]) -> Mapping[str, Metric]:
        def predict(outputs: Outputs) -> Labels:
            """A prediction of such a class is wrong, and adds no class to a mean over classes."""
            return np.where(np.isin(predicted := self.predictions(outputs), classes), -1, predicted)

        # Until the classes are known, the metrics serve only to validate gates, and any index will do.
        positive = None if self.positive is None else self._positive_index or 0
        metrics = classification_metrics(predict, self._class_count, positive)
        return {name: metric for name, metric in metrics.items() if self._has_scores or name in RATIOS}

    def predictions(self, outputs: Outputs) -> Labels:
        return np.asarray(self.decision_scores(outputs).argmax(axis=1))

    def decision_scores(self, outputs: Outputs) -> Outputs:
        assert self._threshold is not None or self.threshold is None, "call `for_model` first"
        if not self._threshold:
            return outputs
        index, threshold = self._threshold
        scores, others = outputs.astype(np.float64), np.delete(outputs, index, -1).astype(np.float64)
        with np.errstate(invalid="ignore"):
            log_odds = scores[..., index] - np.logaddexp.reduce(others, axis=-1)
            lead = log_odds - math.log(threshold / (1 - threshold)) + FLOAT32_ROUNDING
            scores[..., index] = others.max(axis=-1) + lead
        return scores

    def errors(self, outputs: Outputs, labels: Labels) -> Mask:
        wrong: Mask = (self.predictions(outputs) != labels) | ~np.isfinite(outputs.max(axis=1))
        return wrong

    def loss_gradient(self, outputs: Outputs, labels: Labels) -> Outputs:
        return softmax(outputs) - one_hot(labels, outputs)

    def confidence(self, outputs: Outputs) -> Scores:
        if not self._has_scores:
            return super().confidence(outputs)
        return np.take_along_axis(softmax(outputs), self.predictions(outputs)[:, None], axis=1)[:, 0]


def one_hot(classes: Labels, like: Outputs) -> Outputs:
    return np.asarray(np.arange(like.shape[1]) == classes[:, None], dtype=np.float32)


def _class_weights(classes: Labels, like: Outputs) -> Outputs:
    """Return output weights that select each class's logit, or with two classes its logit margin.

    The margin is needed because a single output z stands for the logits [0, z], and that 0 has no gradient.
    """
    own = one_hot(classes, like)
    return own - own[:, ::-1] if like.shape[1] == 2 else own
