"""What the tasks share in which an input can hold several classes: multi-label, detection and segmentation."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import PrivateAttr

from dntest.core.arrays import Array, Labels, Mask, Outputs, Scores
from dntest.core.errors import DntestError, format_list, suggest
from dntest.tasks.base import Task
from dntest.tasks.gradients import Gradients
from dntest.tasks.metrics import Metric, Statistics
from dntest.tasks.output_formats import StructuredOutputs
from dntest.tasks.target_formats import StructuredTargets

if TYPE_CHECKING:
    import pandas as pd

MAX_NAMED = 4
MISSED, INVENTED, WRONG_CLASS, MISPLACED = ERROR_KINDS = ("missed", "invented", "wrong_class", "misplaced")


@dataclass(frozen=True)
class AnnotationTargets(StructuredTargets):
    classes: tuple[str, ...]

    def class_indexes(self, names: Iterable[str]) -> dict[str, int]:
        """Return the index of each distinct name. A number that is no class's name is an index itself."""
        from dntest.data.labels import find_class  # It imports pandas, which reading a spec does not need.

        found = {name: find_class(name, self.classes) for name in dict.fromkeys(names)}
        if all(name.isdecimal() and int(name) < len(self.classes) for name in found) and None in found.values():
            return {name: int(name) for name in found}
        if unknown := [name for name, index in found.items() if index is None]:
            raise DntestError(
                f"the model has no class called {format_list(list(map(repr, unknown)))}. "
                f"{suggest(unknown[0], self.classes)} `model.classes` lists the classes in the model's order."
            )
        return {name: index for name, index in found.items() if index is not None}

    def _names(self, labels: Iterable[int]) -> list[str]:
        return [self.classes[label] for label in labels]

    def _listed(self, labels: Iterable[int]) -> str:
        """Return a few words on some classes, the commonest first, as in `3 person, dog`."""
        counts = Counter(self._names(labels)).most_common()
        return format_list([f"{count} {name}" if count > 1 else name for name, count in counts], MAX_NAMED) or "nothing"


class AnnotationOutputs(StructuredOutputs):
    def summarise(self, outputs: Outputs) -> Array:
        return self.comparable(outputs)


class AnnotationGradients(Gradients):
    def harm(self, outputs: Outputs, other: Outputs, clean: Outputs, labels: Labels) -> Scores:
        return self.task.correctness(other, labels) - self.task.correctness(outputs, labels)


class AnnotationTask(Task):
    has_structure = True

    _classes: tuple[str, ...] = PrivateAttr(default=())

    def for_model(self, classes: Sequence[str], decision_rule: Mapping[str, Any] | None = None) -> Self:
        task = self.model_copy(update=decision_rule)
        task._classes = tuple(classes)
        return task

    def abilities(self) -> dict[str, bool]:
        return super().abilities() | {"shifts": True, "export": True, "labelling": True}

    def likely_settings(self, stored: Labels, classes: int) -> dict[str, Any]:
        """Return the settings that these stored targets call for, given the model's number of classes."""
        return {}

    @abstractmethod
    def without_classes(self, outputs: Outputs, labels: Labels, classes: Sequence[int]) -> tuple[Outputs, Labels]:
        """Return the outputs and the labels without the objects, pixels or labels of these classes."""

    @abstractmethod
    def class_counts(self, outputs: Outputs, labels: Labels) -> Array:
        """Return a row for each case: how much of each class is found, then predicted, then labelled."""

    @abstractmethod
    def lost(self, target: Any, earlier: Any, prediction: Any) -> Any:
        """Return the part of a target that an earlier prediction finds and this one does not, or None."""

    def wrong_classes(self, counts: Array) -> Mask:
        """Return which classes each case gets wrong, from its `class_counts`."""
        hits, predicted, labelled = np.split(counts, 3, axis=1)
        return np.asarray(predicted + labelled > 2 * hits)

    def worse_classes(self, counts: Array, earlier: Array) -> Mask:
        """Return the classes of each case of which less is found than in earlier counts, or that have more errors."""
        hits, predicted, _ = np.split(counts - earlier, 3, axis=1)
        return np.asarray((hits < 0) | (predicted > 2 * hits))

    def metrics_without(self, classes: Sequence[int]) -> Mapping[str, Metric]:
        @cache  # Metrics that share their statistics still do.
        def restricted(statistics: Statistics) -> Statistics:
            return lambda outputs, labels: statistics(*self.without_classes(outputs, labels, classes))

        metrics = self.define_metrics().items()
        return {name: one._replace(statistics=restricted(one.statistics)) for name, one in metrics if one.statistics}


def as_targets(targets: Iterable[Any]) -> Labels:
    """Return an array with one object for each case, which `numpy.array` would merge if their lengths were equal."""
    return np.fromiter(targets, dtype=object)


def target_series(targets: Iterable[Any]) -> "pd.Series":
    import pandas as pd

    return pd.Series(as_targets(targets), dtype=object)


def is_unlabelled(stored: Array | Sequence[str | None]) -> bool:
    if isinstance(stored, np.ndarray):
        return stored.ndim == 1 and stored.dtype.kind == "f" and bool(np.isnan(stored).all())
    return not any(stored)


def named_or_numbered(names: Sequence[str], count: int | None) -> list[str]:
    """Return the classes of data that declares none: sorted by name, or where they are numbers, all the model's."""
    if all(name.isdecimal() for name in names):
        return [str(index) for index in range(count or max(map(int, names), default=0) + 1)]
    return sorted(set(names))


def decisiveness(scores: Array, threshold: float) -> Scores:
    """Return the probability that every one of a row's decisions is right, if its scores were probabilities."""
    return np.asarray(np.where(scores >= threshold, scores, 1 - scores).clip(0, 1).prod(axis=1, dtype=np.float64))
