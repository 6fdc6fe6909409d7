"""Dissent: one minus the probability that ensemble members give to the tested model's prediction.

Scoring an ensemble's own uncertainty, as Demir et al. (2023) do, ignores what the tested model said. An attack leaves
the members sure of the true class, so their uncertainty is low, but their dissent is at its highest.
"""

from typing import Annotated, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from dntest.core.arrays import Scores
from dntest.core.config import as_list
from dntest.methods.context import Context
from dntest.methods.prioritizers.base import EnsembleName, Prioritizer, Unlabelled

PredictionSource = Literal["model", EnsembleName]


class Dissent(Prioritizer):
    """How much ensemble members disagree with the tested model. For a regression, the mean absolute difference."""

    method: Literal["dissent"] = "dissent"

    using: Annotated[
        Annotated[list[PredictionSource], Field(min_length=1)],
        BeforeValidator(as_list, json_schema_input_type=PredictionSource | list[PredictionSource]),
    ] = Field(default=["shifts"])
    """The sources of predictions, with every member weighted equally.

    With an ensemble, `[ensemble, model]` does best.
    """

    def uses(self) -> tuple[str, ...]:
        return tuple(f"uncertainty.{source}" for source in self.using if source != "model")

    def score(self, cases: Unlabelled, context: Context) -> Scores:
        members = np.concatenate([cases.opinions(source) for source in self.using])
        return np.asarray(np.mean([context.task.disagreement(cases.outputs, member) for member in members], axis=0))
