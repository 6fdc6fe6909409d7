"""A cascade of APGD and Square, the attacks of AutoAttack (Croce and Hein 2020), at a fraction of its cost.

AutoAttack spends nearly all of its time on sources that never fall. As the Minimum-Margin attack does (Gao et al.
2022), this one tries only the likeliest classes. It also chooses the sources: each stage takes only those that the
earlier ones brought near an error. That choice reads nothing but the source's own margins, so no case depends on
the rest of its batch.
"""

from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field

from dntest.core.arrays import Array, Mask
from dntest.core.config import Steps
from dntest.methods.context import Context
from dntest.methods.generators.attacks.apgd import run_apgd
from dntest.methods.generators.attacks.bounded import AttackState, BoundedAttack
from dntest.methods.generators.attacks.square import run_square
from dntest.methods.generators.base import Cases, GradientAttack, Sources

WITHOUT_GRADIENTS = "without_gradients"
"""The statistic that counts the sources which met Square alone, because the model gives no gradients."""
FIRST_STEPS = 10
SCOUTED_CLASSES, SCOUTED_BELOW = 9, 0.8
SHORT_PROBE, LONG_PROBE = 20, 200
"""The queries of the two runs of Square that test whether a source's gradient misleads."""


class Stage(NamedTuple):
    below: float
    """The stage takes a source only if less than this fraction of its clean margin remains."""
    steps: int
    queries: int = 0
    """The queries of Square before the gradient steps. Both then go on from the best point, and not a random one."""
    rank: int = 0
    """The target: 0 for the class that came nearest, 1 for the next, and so on."""
    first_step: float = 2
    """The first step size, in radii."""


STAGES = (
    Stage(0.5, 10),
    Stage(0.5, 10, rank=1),
    Stage(0.5, 10, rank=2),
    Stage(0.35, 15, 60),
    Stage(0.25, 20, 100, first_step=0.5),
    Stage(0.15, 40),
    Stage(0.15, 25, 100, first_step=0.2),
    Stage(0.1, 25, 100, first_step=0.5),
    Stage(0.07, 25, 150, first_step=0.2),
    Stage(0.05, 25, 200, first_step=0.2),
    Stage(0.03, 25, 200, first_step=0.2),
)


class WorstCase(BoundedAttack, GradientAttack):
    """The strongest attack: a cascade of APGD and Square. For a model without gradients it is Square alone."""

    method: Literal["worst_case"] = "worst_case"
    needs = ("model", "classes")
    strengths = ("epsilon", "effort", "queries")

    effort: int = Field(default=1, ge=1, le=1000)
    """Multiplies the steps and queries of every stage of the cascade."""
    queries: Steps = 5000
    """Maximum number of Square's predictions for a source whose gradient is missing, zero or misleading."""

    def generate(self, sources: Sources, context: Context) -> Cases:
        state = self.begin(sources, context)
        if not context.model.has_gradients:
            run_square(state, state.rows(), self.queries)
            return state.result(**{WITHOUT_GRADIENTS: len(sources)})

        run_apgd(state, state.rows(), self.effort * FIRST_STEPS)
        self._scout(state)
        is_masked = self._is_masked(state)
        for stage in STAGES:
            self._run_stage(state, stage)
        run_square(state, state.rows(is_masked), self.queries)
        return state.result(masked_gradients=int(is_masked.sum()))

    def _is_masked(self, state: AttackState) -> Mask:
        """Return for each source whether its gradient is zero, or has lowered its margin far less than queries do."""
        clean = state.clean_margins.min(axis=1)
        with np.errstate(invalid="ignore"):  # The margin of a source that is an error may be infinite.
            gain = clean - state.margins.min(axis=1)
            short_gain = clean - run_square(state, state.rows(), SHORT_PROBE)
            is_suspect = (short_gain >= 0.5 * gain) | (gain <= 0.1 * clean)
            long_gain = clean - run_square(state, state.rows(is_suspect), LONG_PROBE)
        return np.asarray(state.standing & ((long_gain >= 2.5 * gain) | ~state.has_gradient))

    def _scout(self, state: AttackState) -> None:
        """Step toward each likely class, since the one that is easiest to reach is often not the runner-up."""
        is_near = remaining(state).min(axis=1) < SCOUTED_BELOW
        for targets in np.argsort(state.margins, axis=1, kind="stable")[:, :-1].T[:SCOUTED_CLASSES]:
            rows = state.rows(is_near)
            run_apgd(state, rows, self.effort, targets[rows], state.cases[rows])

    def _run_stage(self, state: AttackState, stage: Stage) -> None:
        fractions = remaining(state)
        if stage.rank >= fractions.shape[1] - 1:
            return
        is_near = np.sort(fractions, axis=1)[:, stage.rank] < stage.below
        if stage.queries:
            rows = state.rows(is_near)
            run_square(state, rows, self.effort * stage.queries, state.cases[rows])
        rows = state.rows(is_near)
        targets = np.argsort(remaining(state)[rows], axis=1, kind="stable")[:, stage.rank]
        start = state.cases[rows] if stage.queries else None
        run_apgd(state, rows, self.effort * stage.steps, targets, start, stage.first_step)


def remaining(state: AttackState) -> Array:
    """Return the fraction of each source's clean margin over each class that no attack has removed yet."""
    with np.errstate(invalid="ignore", divide="ignore"):
        fractions = np.nan_to_num(state.margins / state.clean_margins, nan=0)  # A tie has nothing left.
    return np.where(np.isfinite(state.clean_margins), fractions, np.inf)
