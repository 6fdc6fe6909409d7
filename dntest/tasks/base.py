"""The one class that knows what a model's outputs and the data's targets mean."""

import json
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from dntest.core.arrays import Array, Inputs, Labels, Mask, Outputs, Scores, flatten, log_softmax, softmax
from dntest.core.config import NamedConfig
from dntest.core.errors import DntestError
from dntest.data.check_config import Check
from dntest.data.formats.image_folder import FileList, ListedTargets
from dntest.data.frames import Placement
from dntest.models.backend import Backend
from dntest.models.config import ModelSettings
from dntest.models.outputs import OutputAdapter
from dntest.tasks.logits import LogitAdapter, without_underflow
from dntest.tasks.metrics import Metric

if TYPE_CHECKING:
    import pandas as pd


class Task(NamedConfig):
    """Base class of tasks. A subclass must define `predictions`, `errors` and `loss_gradient`.

    The other methods have defaults, which follow from the three `has_` flags. Code outside this package calls the
    methods and never reads the flags. Everything here is plain NumPy.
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

    # Reading the data and the model

    def read_targets(self, stored: Array | Sequence[str | None], are_names: bool = False) -> "pd.Series":
        """Return the target of each input, from an array or from the texts of a table's column.

        `are_names` says that a text such as 7 is a class name, not an index.
        """
        from dntest.tasks import targets  # It imports pandas, which reading a spec does not need.

        if self.has_structure:
            return targets.read_structures(stored)
        return targets.read_classes(stored, are_names) if self.has_classes else targets.read_numbers(stored)

    def read_listed(self, found: FileList, metadata: Collection[str], needs_labels: bool) -> ListedTargets:
        """Return the targets of a folder or a manifest. `metadata` are the columns that the spec says are no labels."""
        if needs_labels and (found.read_boxes or found.masks):
            labels, task = ("boxes", "detection") if found.read_boxes else ("masks", "segmentation")
            raise DntestError(f"its labels are {labels}. Set `task: {task}`.")
        # Keras sorts the folders 1, 10, 2 as text.
        return ListedTargets(self.read_targets(found.labels, are_names=found.by_name), found.class_folders)

    def label_faults(self, targets: Labels, sizes: Array) -> Mapping[str, Mask]:
        """Return which structured targets have each fault of `LABEL_FAULTS`. `sizes` are their images'."""
        return {}

    def find_classes(self, stored: Labels, declared: Sequence[str], count: int | None) -> list[str] | None:
        """Return the classes that occur inside structured targets, or None if the task has no such classes.

        `declared` are those that the data lists, and `count` is the model's number of classes, if that shows.
        """
        return None

    def place_targets(self, stored: Labels, placement: Placement) -> Labels:
        """Return structured targets as the other methods take them, from what `read_targets` gave."""
        return stored

    def output_adapter(self, backend: Backend, x: Array, settings: ModelSettings) -> OutputAdapter:
        """Return the adapter from a backend's raw outputs to this task's. `x` is a few real inputs."""
        if self.has_classes:
            return LogitAdapter.detect(backend, x, settings.outputs)
        return OutputAdapter(flattens=not self.has_structure)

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
        }

    # Judging cases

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

    def define_metrics(self) -> Mapping[str, Metric]:
        """Return the metrics that this task adds to every suite with an accuracy, by name."""
        return {}

    def metrics_without(self, classes: Sequence[int]) -> Mapping[str, Metric]:
        """Return `define_metrics` for the comparison with an earlier model that lacks these classes."""
        return self.define_metrics()

    def sanity_check(self, key: str, test: "pd.DataFrame", classes: Sequence[str]) -> Check | None:
        """Check on its test cases that the model under this spec key beats one that ignores its input."""
        from dntest.tasks import sanity_checks  # It imports pandas too.

        return sanity_checks.chance_check(key, test, len(classes)) if self.has_classes else None

    def chance_level(self, labels: Labels) -> float | None:
        """Return the `main_metric` of a model that ignores its input, for a task without a `sanity_check`."""
        return None

    def class_order_check(self, test: "pd.DataFrame") -> Check | None:
        """Return a failed check if an earlier model's predictions show that its classes are in another order."""
        from dntest.tasks import sanity_checks

        return sanity_checks.class_order_check(test) if self.has_classes else None

    def strata(self, targets: Labels) -> Array:
        """Return a group number for each target or prediction: its class, or the same number for all."""
        return np.asarray(targets if self.has_classes else np.zeros(len(targets)), dtype=np.int64)

    # Moving and showing targets

    def warp_targets(self, targets: Labels, warps: Array) -> Labels:
        """Return the targets after an affine map of each image.

        `warps` is (n, 2, 3), and maps (x, y, 1) to (x, y), both as fractions of the width and the height.
        """
        return targets

    def summarise_targets(self, targets: Labels) -> Array:
        """Return one number for each target or prediction, for tables and captions. For a structure, its length."""
        return np.array([len(target) for target in targets], dtype=np.float64) if self.has_structure else targets

    def target_properties(self, targets: Labels) -> Mapping[str, Array]:
        """Return numbers that describe each target, by which slices are found. Each is named in `ADJECTIVES`."""
        return {}

    def classes_in(self, targets: Labels) -> Array:
        """Return the indexes of the classes that occur in these targets."""
        return np.unique(targets) if self.has_classes else np.arange(0)

    def stored_targets(self, targets: Labels, frames: Sequence[Array]) -> list[Any]:
        """Return structured targets or predictions as users read them: in their own pixels, and with class names."""
        return list(targets)

    def export_target(self, target: Any, frame: Array, size: tuple[int, int]) -> str | bytes:
        """Return a structured target as the text of a manifest's cell, or as a PNG file, for an image of this size."""
        return json.dumps(self.stored_targets(np.fromiter([target], object), [frame])[0], ensure_ascii=False)

    def describe_target(self, target: Any) -> str | None:
        """Return a structured target or prediction in a few words, or None to show its `summarise_targets`."""
        return None

    def draw_target(self, image: Inputs, target: Any) -> Inputs | None:
        """Return an image of any size with one target or prediction drawn on it, or None to use `draw_case`."""
        return None

    def draw_case(self, image: Inputs, target: Any, prediction: Any) -> Inputs:
        """Return one image as the report shows it. `target` is None for a case without a label."""
        return image

    # Directions in the space of outputs, for attacks, training and explainers

    @abstractmethod
    def loss_gradient(self, outputs: Outputs, labels: Labels) -> Outputs:
        """Return the gradient of each case's training loss with respect to its outputs."""

    def worsening(self, outputs: Outputs, labels: Labels) -> Outputs:
        """Return the gradient that attacks ascend: the direction, at any scale, in which the outputs get more wrong."""
        return self.loss_gradient(outputs, labels)

    def undermining(self, outputs: Outputs, labels: Labels) -> Outputs:
        """Return the direction in the outputs that suppresses the true label, without favouring any wrong answer."""
        return self.worsening(outputs, labels)

    def focus(self, outputs: Outputs) -> Outputs:
        """Return weights on the outputs, whose weighted sum is the score that an explainer explains."""
        return np.ones_like(outputs)

    def aligned(self, outputs: Outputs, references: Outputs) -> Outputs:
        """Return the outputs on changed inputs, ordered so that the `focus` of `references` applies to them."""
        return outputs

    def harm(self, outputs: Outputs, other: Outputs, clean: Outputs, labels: Labels) -> Scores:
        """Return how much nearer to an error `outputs` are than `other`. Both are on changes of the `clean` inputs."""
        return np.asarray(flatten(self.worsening(clean, labels) * (outputs - other)).sum(axis=1))

    def decision_scores(self, outputs: Outputs) -> Outputs:
        """Return a classifier's logits, shifted so that the highest is its prediction even under a threshold."""
        return outputs

    def runners_up(self, outputs: Outputs, labels: Labels, count: int) -> Array:
        """Return the indexes of up to `count` likeliest wrong classes of each input. Without classes there are none."""
        if not self.has_classes:
            return np.empty((len(outputs), 0), dtype=np.intp)
        is_label = np.arange(outputs.shape[1]) == labels[:, None]
        order = np.argsort(np.where(is_label, np.inf, -self.decision_scores(outputs)), axis=1, kind="stable")
        return order[:, : min(count, outputs.shape[1] - 1)]

    # Comparing outputs

    def comparable(self, outputs: Outputs) -> Outputs:
        """Return outputs on a scale that all models share. For a classifier, that is its probabilities."""
        return softmax(outputs) if self.has_classes else outputs

    def pack_outputs(self, outputs: Outputs) -> Array:
        """Return outputs as they are stored. Every method that judges or compares outputs must take both forms."""
        return outputs

    def summarise_outputs(self, outputs: Outputs) -> Array:
        """Return numbers that rounding hardly changes, by which two passes over the same inputs are compared."""
        return outputs

    def shift_outputs(self, outputs: Outputs, down: float, right: float) -> Outputs:
        """Return the outputs as they would be if the image were shifted by these fractions of its sides."""
        return outputs

    def centred(self, outputs: Outputs) -> Outputs:
        """Return outputs without the part that changes no prediction. For a classifier, that is the mean logit."""
        return outputs - outputs.mean(axis=-1, keepdims=True) if self.has_classes else outputs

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
