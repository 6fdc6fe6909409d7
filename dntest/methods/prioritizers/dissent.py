"""Dissent: one minus the probability that other opinions give to the tested model's prediction.

Scoring an ensemble's own doubt, as Demir et al. (2023) do, ignores what the tested model said. An attack leaves
the members sure of the true class, and so looks safe to them; to dissent, it is the plainest error of all.
"""

from typing import Annotated, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from dntest.core.arrays import Scores, log_softmax
from dntest.core.config import as_list
from dntest.methods.context import Context
from dntest.methods.prioritizers.base import EnsembleName, Prioritizer, Unlabelled
from dntest.methods.prioritizers.uncertainty import without_underflow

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
        if not context.task.has_classes:
            opinions = np.concatenate([cases.opinions(voice) for voice in self.using])
            return np.asarray(np.abs(opinions - cases.outputs).mean(axis=(0, 2)))
        predicted, against = context.task.predictions(cases.outputs), []
        for voice in self.using:
            # Summing the other classes keeps the order of cases on which one minus the probability would be 0.
            logs = log_softmax(cases.opinions(voice))
            logs[:, np.arange(len(predicted)), predicted] = -np.inf
            against.append(np.logaddexp.reduce(logs, axis=-1))
        return np.asarray(without_underflow(-np.concatenate(against)).mean(axis=0))
