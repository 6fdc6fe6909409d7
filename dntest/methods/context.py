"""What a method is handed to work with."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dntest.core.arrays import Inputs, Labels, Mask, Outputs, Scores
from dntest.core.errors import DntestError
from dntest.core.seeding import rng_for
from dntest.data.images import ImageModality
from dntest.data.modality import Modality
from dntest.data.suite import Suite
from dntest.models.model import Model
from dntest.tasks import Task


class Evaluation(NamedTuple):
    inputs: Inputs
    """Clipped and rounded, as they would be stored."""
    outputs: Outputs
    errors: Mask


@dataclass(frozen=True)
class CalibratedFilter:
    score: Callable[[Inputs], Scores]
    threshold: float
    gradient: Callable[[Inputs], Inputs] = np.zeros_like
    """Of the score."""

    def keeps(self, inputs: Inputs) -> Mask:
        return self.score(inputs) <= self.threshold


@dataclass(frozen=True)
class Context:
    """Holds only what the method declared, so that no stage can read something that DVC does not track."""

    task: Task
    form: Modality
    """What the inputs are, and how they are stored."""
    seed: int
    """Keyed by the spec's seed and the user's name for the method."""
    fitted: Any = None
    filters: Mapping[str, CalibratedFilter] = field(default_factory=dict)
    """Those that `uses` names."""
    others: Sequence[Model] = ()
    """For a generator: the baseline, or the ensemble's members, if `uses` names them."""
    outliers: Suite | None = None
    """In `fit`, for a filter that learns from them."""
    classes: Sequence[str] = ()
    declared_model: Model | None = None
    declared_train: Suite | None = None

    @property
    def model(self) -> Model:
        if self.declared_model is None:
            raise DntestError('it reads the model, so its class must say `needs = ("model",)`.')
        return self.declared_model

    @property
    def train(self) -> Suite:
        if self.declared_train is None:
            raise DntestError('it reads training data, so its class must say `needs = ("training data",)`.')
        return self.declared_train

    @property
    def images(self) -> ImageModality:
        """The form, for a method that takes only images."""
        assert isinstance(self.form, ImageModality)
        return self.form

    def random(self, *keys: object) -> np.random.Generator:
        return rng_for(self.seed, *keys)

    def judge(self, inputs: Inputs, labels: Labels) -> Evaluation:
        """Judge as the runner will. Rounding undoes many a find that sits on the boundary."""
        inputs = self.form.settle(inputs)
        outputs = self.model.predict(inputs)
        return Evaluation(inputs, outputs, self.task.errors(outputs, labels))
