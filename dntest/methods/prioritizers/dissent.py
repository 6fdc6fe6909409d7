"""Dissent: one minus the probability that ensemble members give to the tested model's prediction.

Scoring an ensemble's own uncertainty, as Demir et al. (2023) do, ignores what the tested model said. An attack leaves
the members sure of the true class, so their uncertainty is low, but their dissent is at its highest.
"""

import math
from typing import Annotated, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from dntest.core.arrays import Scores
from dntest.core.config import Fraction, as_list
from dntest.data.images import ImageModality
from dntest.methods.context import Context
from dntest.methods.prioritizers.base import EnsembleName, Prioritizer, Unlabelled

PredictionSource = Literal["model", EnsembleName]
SHIFT_ORDER = (0, 7, 2, 5, 1, 6, 3, 4)
"""The order in which the shifts are tried: opposite corners first."""
TOLERANCE, SMALL_IMAGE = 0.1, 64 * 64
"""The default tolerance, and the number of pixels up to which it is 0. There passes are cheap, and shifts noisy."""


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

    tolerance: Fraction | None = None
    """With `using: shifts` and a classifier, a case gets no more shifts once its score is known this well.

    It is the standard error of the score's square root. With 0, every case gets all eight.
    The default is 0.1 for images of more than 64 x 64 pixels, and otherwise 0.
    """

    def uses(self) -> tuple[str, ...]:
        return tuple(f"uncertainty.{source}" for source in self.using if source != "model")

    def score(self, cases: Unlabelled, context: Context) -> Scores:
        is_large = isinstance(context.form, ImageModality) and math.prod(context.form.shape[:2]) > SMALL_IMAGE
        tolerance = TOLERANCE * is_large if self.tolerance is None else self.tolerance
        if tolerance and self.using == ["shifts"] and context.task.has_classes:
            return _until_settled(cases, context, tolerance)
        members = np.concatenate([cases.opinions(source) for source in self.using])
        return np.asarray(np.mean([context.task.disagreement(cases.outputs, member) for member in members], axis=0))


def _until_settled(cases: Unlabelled, context: Context, tolerance: float) -> Scores:
    """Try one shift after another, on the cases whose answers so far differ. The unshifted input counts as an answer.

    For each shift that was not tried, the mean of a case's answers stands in.
    """
    total, rows = len(SHIFT_ORDER), np.arange(len(cases.outputs))
    answers = np.full((1 + total, len(rows)), np.nan)
    answers[0] = context.task.disagreement(cases.outputs, cases.outputs)
    for tried, shift in enumerate(SHIFT_ORDER, start=1):
        answers[tried, rows] = context.task.disagreement(cases.outputs[rows], cases.opinion("shifts", shift, rows))
        spread = np.sqrt(answers[: tried + 1, rows]).std(axis=0, ddof=1)
        rows = rows[spread * math.sqrt((total - tried) / (total - 1) / tried) >= tolerance]
        if not len(rows):
            break
    is_known = ~np.isnan(answers)
    mean = np.nansum(answers, axis=0) / np.maximum(is_known.sum(axis=0), 1)
    return np.asarray(np.where(is_known, answers, mean)[1:].mean(axis=0))
