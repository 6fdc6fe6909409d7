from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import Field, model_validator

from dntest.core.arrays import Array, Labels, Mask, Outputs, Scores
from dntest.core.config import invalid
from dntest.core.errors import DntestError
from dntest.data.check_config import Check
from dntest.tasks.base import Task
from dntest.tasks.gradients import Gradients
from dntest.tasks.metrics import Metric, mean, root_mean_square

if TYPE_CHECKING:
    import pandas as pd


def usual_tolerance(labels: "pd.Series") -> float:
    """Return half the labels' standard deviation, for a task that states no tolerance."""
    deviation = labels.astype(float).std()
    return float(f"{deviation / 2:.2g}") if deviation > 0 else 1


class RegressionGradients(Gradients):
    def worsening(self, outputs: Outputs, labels: Labels) -> Outputs:
        return np.where(outputs < labels[:, None], -1, 1).astype(np.float32)

    def focus(self, outputs: Outputs) -> Outputs:
        """Return the output's sign, so that explainers show what pushed it away from zero."""
        return np.where(outputs < 0, -1, 1).astype(np.float32)


class Regression(Task):
    """Each input has one target, such as a steering angle. A case is an error if it misses by over `tolerance`."""

    method: Literal["regression"] = "regression"

    tolerance: float = Field(gt=0)
    """Largest absolute error that still counts as correct, in the unit of the labels."""

    @model_validator(mode="before")
    @classmethod
    def _has_tolerance(cls, written: Any) -> Any:
        if isinstance(written, dict) and set(written) == {"method"}:
            raise invalid("needs the miss that counts as an error, as in {method: regression, tolerance: 0.1}.")
        return written

    @property
    def gradients(self) -> RegressionGradients:
        return RegressionGradients(self)

    def predictions(self, outputs: Outputs) -> Labels:
        if outputs.shape[1] != 1:
            raise DntestError(f"the model gives {outputs.shape[1]} values for each input, and a regression takes one.")
        return outputs[:, 0]

    def errors(self, outputs: Outputs, labels: Labels) -> Mask:
        return np.asarray(~(np.abs(self.predictions(outputs) - labels) <= self.tolerance))

    def correctness(self, outputs: Outputs, labels: Labels) -> Scores:
        return np.asarray(1 / (1 + np.square((self.predictions(outputs) - labels) / self.tolerance)))

    def define_metrics(self) -> Mapping[str, Metric]:
        def distances(outputs: Outputs, labels: Labels) -> Array:
            return np.asarray(np.abs(self.predictions(outputs).astype(np.float64) - labels)[:, None])

        return {
            "mae": Metric("For a regression, the mean absolute error.", mean, distances, False),
            "rmse": Metric("For a regression, the root mean square error.", root_mean_square, distances, False),
        }

    def sanity_check(self, key: str, test: "pd.DataFrame", classes: Sequence[str]) -> Check:
        from dntest.tasks import sanity_checks  # It imports pandas, which reading a spec does not need.

        return sanity_checks.constant_check(key, test)

    def loss_gradient(self, outputs: Outputs, labels: Labels) -> Outputs:
        return outputs - labels[:, None]
