"""What APGD, Square and their cascade share: the ball around each source, and the record of how near each came."""

from typing import Self

import numpy as np
from pydantic import ValidationInfo, field_validator, model_validator

from dntest.core.arrays import Array, Inputs, Mask, Outputs, Rows, Scores, flatten, per_sample
from dntest.core.config import Size, invalid, within_pixel_range
from dntest.data.images import ImageModality
from dntest.data.modality import Norm
from dntest.methods.context import Context
from dntest.methods.generators.base import Cases, Generator, Sources


class BoundedAttack(Generator):
    """Base class of the attacks that look for any error within `epsilon` of a source, and stop at the first."""

    moves_pixels = False

    norm: Norm = "linf"
    """The norm in which `epsilon` is measured."""
    epsilon: Size = 8 / 255
    """Radius around each source, on pixels in 0-1: for `linf`, the maximum change of a pixel. `l2` has no default."""

    @field_validator("epsilon")
    @classmethod
    def _within_range(cls, epsilon: float, info: ValidationInfo) -> float:
        return within_pixel_range(epsilon) if info.data.get("norm") == "linf" else epsilon

    @model_validator(mode="after")
    def _has_radius(self) -> Self:
        if self.norm == "l2" and "epsilon" not in self.model_fields_set:
            raise invalid("`l2` needs an `epsilon`. Usual ones are 0.5 at 32 x 32, and 3 at 224 x 224.", at=["norm"])
        return self

    @property
    def distance_norm(self) -> Norm:
        return self.norm

    def attack_radius(self) -> float:
        return self.epsilon

    def begin(self, sources: Sources, context: Context) -> "AttackState":
        reachable = context.images.reachable(self.epsilon)  # In either norm, it refuses less than one level.
        radius = reachable if self.norm == "linf" else self.epsilon
        return AttackState(sources, context, Ball(self.norm, radius, context.images))


class Ball:
    """The images within a radius of a centre, with pixels in 0-1."""

    def __init__(self, norm: Norm, radius: float, form: ImageModality) -> None:
        self.norm, self.radius, self.form = norm, np.float32(radius), form

    def project(self, points: Inputs, centres: Inputs) -> Inputs:
        change = points - centres
        if self.norm == "linf":
            np.clip(change, -self.radius, self.radius, out=change)
        else:
            change *= per_sample(self.radius / np.maximum(lengths(change), self.radius), change)
        change += centres
        return np.asarray(np.clip(change, 0, 1, out=change))

    def quantize(self, points: Inputs, centres: Inputs) -> Inputs:
        """Round points of the ball to what can be stored. In L2, one that rounding carries outside is pulled in."""
        rounded = self.form.settle(points)
        rows, scales = np.arange(len(points)), np.ones(len(points), dtype=np.float32)
        while self.norm == "l2" and len(rows):
            excess = lengths(rounded[rows] - centres[rows]) / self.radius
            rows, excess = rows[excess > 1], excess[excess > 1]
            scales[rows] *= np.clip(0.998 / excess, 0.9, None)
            change = per_sample(scales[rows], points) * (points[rows] - centres[rows])
            rounded[rows] = self.form.settle(centres[rows] + change)
        return rounded


def lengths(changes: Array) -> Scores:
    return np.asarray(np.sqrt(np.vecdot(flatten(changes), flatten(changes))))


class AttackState:
    """What the attacks on a batch have found so far.

    A margin is the label's logit minus another class's, so an error has a negative one.
    """

    def __init__(self, sources: Sources, context: Context, ball: Ball) -> None:
        self.sources, self.context, self.ball = sources, context, ball
        self.cases = sources.inputs.copy()
        """Each source's error, or else the point with the smallest margin."""
        outputs = context.model.predict(sources.inputs)
        self.standing = ~context.task.errors(outputs, sources.labels)
        """Whether each source has no error yet."""
        self.clean_margins = self.class_margins(outputs, np.arange(len(sources)))
        """Shape (n, classes), with infinity for the label."""
        self.margins = self.clean_margins.copy()
        """The smallest margin over each class that any attack has reached."""
        self.has_gradient = np.zeros(len(sources), dtype=bool)
        self.responds = np.zeros(len(sources), dtype=bool)
        """Whether any query changed each source's margin. A model that gives only its top class never responds."""
        self.gradient_steps = self.queries = 0

    def class_margins(self, outputs: Outputs, rows: Rows) -> Array:
        scores, own = self.context.task.decision_scores(outputs), (np.arange(len(rows)), self.sources.labels[rows])
        with np.errstate(invalid="ignore"):
            margins = scores[own][:, None] - scores
        margins[own] = np.inf
        return np.asarray(margins)

    def record(self, rows: Rows, points: Inputs, outputs: Outputs) -> Array:
        """Take note of the outputs on one quantized point for each of these sources, and return its margins."""
        margins, errors = (
            self.class_margins(outputs, rows),
            self.context.task.errors(outputs, self.sources.labels[rows]),
        )
        is_best = errors | (margins.min(axis=1) < self.margins[rows].min(axis=1))
        self.cases[rows[is_best]] = points[is_best]
        self.margins[rows] = np.fmin(self.margins[rows], margins)
        self.standing[rows[errors]] = False
        return margins

    def rows(self, wanted: Mask | bool = True) -> Rows:
        """Return the rows of the sources that are wanted and still stand."""
        return np.flatnonzero(self.standing & wanted)

    def result(self, **notes: int) -> Cases:
        notes |= {"gradient_steps": self.gradient_steps, "queries": self.queries}
        had_guidance = self.has_gradient if self.gradient_steps else self.responds
        return Cases(self.cases, zero_gradient=self.standing & ~had_guidance, notes=notes)
