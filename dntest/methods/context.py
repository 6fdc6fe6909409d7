"""The context that is passed to every method."""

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
    """The inputs after clipping and rounding, as they would be stored."""
    outputs: Outputs
    errors: Mask


@dataclass(frozen=True)
class CalibratedFilter:
    score: Callable[[Inputs], Scores]
    threshold: float
    gradient: Callable[[Inputs], Inputs] = np.zeros_like
    """Returns the gradient of the score with respect to the inputs."""

    def keeps(self, inputs: Inputs) -> Mask:
        return self.score(inputs) <= self.threshold


@dataclass(frozen=True)
class Context:
    """The task, model, data and seed that a method works with.

    It holds only what the method declared, so that no step can read something that the cache does not track.
    """

    task: Task
    form: Modality
    """The modality: the kind and shape of the inputs, and how they are stored."""
    seed: int
    """A seed derived from the spec's seed and the user's name for the method."""
    fitted: Any = None
    """The value that the method's `restore` returned."""
    filters: Mapping[str, CalibratedFilter] = field(default_factory=dict)
    """The calibrated filters that the method's `uses` lists, by name."""
    others: Sequence[Model] = ()
    """A generator's reference models: the baseline or the ensemble's members, if its `uses` lists them."""
    outliers: Suite | None = None
    """The outlier data set. It is given only to `fit`, and only if the filter sets `learns_outliers`."""
    classes: Sequence[str] = ()
    declared_model: Model | None = None
    declared_train: Suite | None = None
    clean: Suite | None = None
    """Real inputs for a method that reads the model: the training data if it declared that, or else the test data."""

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
        """The modality, typed as `ImageModality`, for a method that supports only images."""
        assert isinstance(self.form, ImageModality)
        return self.form

    def random(self, *keys: object) -> np.random.Generator:
        """Return a random generator that depends only on `seed` and these keys."""
        return rng_for(self.seed, *keys)

    def judge(self, inputs: Inputs, labels: Labels) -> Evaluation:
        """Quantize the inputs, predict, and flag the errors, as the runner will.

        Rounding often undoes an adversarial example that lies on the decision boundary.
        """
        inputs = self.form.settle(inputs)
        outputs = self.model.predict(inputs)
        return Evaluation(inputs, outputs, self.task.errors(outputs, labels))
