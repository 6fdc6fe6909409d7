"""The energy score (Liu et al. 2020)."""

from typing import Literal

import numpy as np

from dntest.core.arrays import Inputs, Scores, softmax
from dntest.core.config import Positive
from dntest.methods.base import ANY_KIND
from dntest.methods.context import Context
from dntest.methods.filters.base import Filter
from dntest.models.model import Model


class Energy(Filter):
    """Scores by energy, the negative log-sum-exp of the logits (Liu et al. 2020)."""

    method: Literal["energy"] = "energy"
    needs = ("model", "classes")
    takes = ANY_KIND

    temperature: Positive = 1.0
    """Temperature by which the logits are divided."""

    def check(self, model: Model) -> None:
        model.require_logits()

    def score(self, inputs: Inputs, context: Context) -> Scores:
        logits = context.model.predict(inputs).astype(np.float64)
        return np.asarray(-self.temperature * np.logaddexp.reduce(logits / self.temperature, axis=1))

    def gradient(self, inputs: Inputs, context: Context) -> Inputs:
        return context.model.gradient(inputs, lambda logits: -softmax(logits / self.temperature)).gradient
