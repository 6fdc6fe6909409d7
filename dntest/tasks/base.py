"""How a model's outputs are judged, and by which metrics."""

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from dntest.core.arrays import Array, Inputs, Labels, Mask, Outputs, Scores, flatten, log_softmax, softmax
from dntest.core.config import NamedConfig
from dntest.data.check_config import Check
from dntest.tasks.gradients import ClassGradients, Gradients
from dntest.tasks.logits import without_underflow
from dntest.tasks.metrics import Metric
from dntest.tasks.output_formats import Logits, OutputFormat, StructuredOutputs
from dntest.tasks.target_formats import ClassTargets, StructuredTargets, TargetFormat

if TYPE_CHECKING:
    import pandas as pd


class Task(NamedConfig):
    """Base class of tasks. A subclass must define `predictions`, `errors` and `loss_gradient`.

    All else has defaults, which follow from the three `has_` flags. That includes its three parts: `target_format`,
    `output_format` and `gradients`. Everything here is plain NumPy.
    """

    has_classes: ClassVar[bool] = False
    """If true, outputs are logits and each label is a class index. If false, both are plain numbers."""
    has_structure: ClassVar[bool] = False
    """If true, a target or a prediction is a list or a map, such as an image's boxes, and outputs keep their shape."""
    has_positions: ClassVar[bool] = False
    """If true, targets have positions in the image, and `warp_targets` must move them with it."""
    decision_settings: ClassVar[tuple[str, ...]] = ()
    """Settings that turn outputs into predictions. They ship with a model, so a baseline keeps those it had."""

    may_have_unused_classes: ClassVar[bool] = False
    """Whether a model's classes may include some that the data does not declare, such as a detector's background."""

    main_metric: ClassVar[str] = "accuracy"
    """The metric by which reports compare suites and classes. It must be a fraction, for which higher is better."""
    case_metric: ClassVar[str] = "accuracy"
    """A fraction that is a mean over cases, by which slices are compared where no gate names another."""

    @property
    def target_format(self) -> TargetFormat:
        return StructuredTargets() if self.has_structure else ClassTargets() if self.has_classes else TargetFormat()

    @property
    def output_format(self) -> OutputFormat:
        return Logits() if self.has_classes else StructuredOutputs() if self.has_structure else OutputFormat()

    @property
    def gradients(self) -> Gradients:
        return ClassGradients(self) if self.has_classes else Gradients(self)

    def without_scores(self) -> Self:
        """Return the task for a model of which only final answers are known, without the metrics that need more."""
        return self

    def for_model(self, classes: Sequence[str], decision_rule: Mapping[str, Any] | None = None) -> Self:
        """Return the task for a model with these class names. Override it if a setting names a class.

        `decision_rule` is the one with which an earlier model was promoted, and replaces the task's own.
        """
        return self.model_copy(update=decision_rule) if decision_rule else self

    def decision_rule(self) -> dict[str, Any]:
        """Return the values of the `decision_settings`, for a promotion record."""
        return self.model_dump(mode="json", include=set(self.decision_settings))

    def error_rule(self) -> dict[str, Any]:
        """Return the other settings, which say what counts as an error for any model."""
        return self.model_dump(mode="json", exclude=set(self.decision_settings))

    def meets(self, needs: Collection[str]) -> bool:
        """Return whether a method, a gate or a command with these needs can be used.

        A need that `abilities` does not list is one of the model or the data, and is ignored.
        """
        abilities = self.abilities()
        return all(abilities.get(need, True) for need in needs)

    def abilities(self) -> dict[str, bool]:
        """Return which of the needs that concern a task this one meets."""
        return {
            "classes": self.has_classes,  # Each target is one class.
            "scalars": not self.has_structure,  # Each target is one class or one number.
            "no positions": not self.has_positions,
            "confidence": self.has_classes or type(self).confidence is not Task.confidence,
            "shifts": not self.has_positions,  # Outputs on a shifted image compare with those on the image.
            "reflection": True,  # Targets stay right if a warp fills its gaps with a mirror image.
            "loss": True,  # `loss_gradient` can train the model.
            "export": not self.has_structure,  # Targets can be written to a suite of the user's.
            "labelling": not self.has_structure,  # Targets can be stored in the labels file.
        }

    @abstractmethod
    def predictions(self, outputs: Outputs) -> Labels:
        """Return the model's answer for each input, in the form of a target."""

    @abstractmethod
    def errors(self, outputs: Outputs, labels: Labels) -> Mask:
        """Return for each input whether the model is wrong."""

    def confidence(self, outputs: Outputs) -> Scores:
        """Return how sure the model is of each prediction, in 0-1, or NaN if it cannot say."""
        return np.full(len(outputs), np.nan)

    def correctness(self, outputs: Outputs, labels: Labels) -> Scores:
        """Return how right the model is on each input, in 0-1. The finer it is, the smaller the slices found.

        For a classifier it is the square root of the label's probability, and otherwise 0 for an error and 1 for none.
        """
        if not self.has_classes:
            return np.asarray(~self.errors(outputs, labels), dtype=np.float64)
        return np.asarray(np.sqrt(softmax(self.decision_scores(outputs))[np.arange(len(labels)), labels]))

    def count_errors(self, outputs: Outputs, labels: Labels) -> Mapping[str, Array]:
        """Return how many errors of each kind each case has, for a task in which a case can have several."""
        return {}

    def undefined(self, outputs: Outputs) -> Mask:
        """Return for each input whether its outputs hold NaN, or the largest is infinite."""
        return np.asarray(~np.isfinite(flatten(outputs).max(axis=1)))

    def truncated(self, outputs: Outputs, labels: Labels) -> Mask:
        """Return for each input whether a limit on the number of answers left some unjudged."""
        return np.zeros(len(outputs), dtype=bool)

    def disagreement(self, outputs: Outputs, other: Outputs) -> Scores:
        """Return how much another model's outputs disagree with these.

        For a classifier, this is the probability that `other` gives to all classes but the one predicted here.
        Otherwise it is the mean absolute difference.
        """
        if not self.has_classes:
            return np.asarray(flatten(np.abs(other - outputs)).mean(axis=1))
        # Summing the other classes keeps the order of cases on which one minus the probability would be 0.
        logs = log_softmax(other)
        logs[np.arange(len(logs)), self.predictions(outputs)] = -np.inf
        return without_underflow(-np.logaddexp.reduce(logs, axis=1))

    def define_metrics(self) -> Mapping[str, Metric]:
        """Return the metrics that this task adds to every suite with an accuracy, by name."""
        return {}

    def metrics_without(self, classes: Sequence[int]) -> Mapping[str, Metric]:
        """Return `define_metrics` for the comparison with an earlier model that lacks these classes."""
        return self.define_metrics()

    def sanity_check(self, key: str, test: "pd.DataFrame", classes: Sequence[str]) -> Check | None:
        """Check on its test cases that the model under this spec key beats one that ignores its input."""
        from dntest.tasks import sanity_checks  # It imports pandas, which reading a spec does not need.

        return sanity_checks.chance_check(key, test, len(classes)) if self.has_classes else None

    def chance_level(self, labels: Labels) -> float | None:
        """Return the `main_metric` of a model that ignores its input, for a task without a `sanity_check`."""
        return None

    def class_order_check(self, test: "pd.DataFrame") -> Check | None:
        """Return a failed check if an earlier model's predictions show that its classes are in another order."""
        from dntest.tasks import sanity_checks

        return sanity_checks.class_order_check(test) if self.has_classes else None

    def warp_targets(self, targets: Labels, warps: Array) -> Labels:
        """Return the targets after an affine map of each image.

        `warps` is (n, 2, 3), and maps (x, y, 1) to (x, y), both as fractions of the width and the height.
        """
        return targets

    def draw_case(self, image: Inputs, target: Any, prediction: Any) -> Inputs:
        """Return one image as the report shows it. `target` is None for a case without a label."""
        return image

    @abstractmethod
    def loss_gradient(self, outputs: Outputs, labels: Labels) -> Outputs:
        """Return the gradient of each case's training loss with respect to its outputs."""

    def decision_scores(self, outputs: Outputs) -> Outputs:
        """Return a classifier's logits, shifted so that the highest is its prediction even under a threshold."""
        return outputs
