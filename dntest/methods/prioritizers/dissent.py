"""Dissent: one minus the probability that other opinions give to the tested model's prediction.

Scoring an ensemble's own doubt, as Demir et al. (2023) do, ignores what the tested model said. An attack leaves
the members sure of the true class, and so looks safe to them; to dissent, it is the plainest error of all.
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
    """How much other opinions disagree with the tested model. In a regression, by how far they miss its value."""

    method: Literal["dissent"] = "dissent"

    using: Annotated[
        Annotated[list[PredictionSource], Field(min_length=1)],
        BeforeValidator(as_list, json_schema_input_type=PredictionSource | list[PredictionSource]),
    ] = Field(default=["shifts"])
    """Whose opinions count, each member as one. With an ensemble, `[ensemble, model]` does best."""

    def uses(self) -> tuple[str, ...]:
        return tuple(f"uncertainty.{voice}" for voice in self.using if voice != "model")

    def score(self, cases: Unlabelled, context: Context) -> Scores:
        others = np.concatenate([cases.opinions(source) for source in self.using])
        return np.asarray(np.mean([context.task.disagreement(cases.outputs, other) for other in others], axis=0))
