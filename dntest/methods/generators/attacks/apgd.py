"""Auto-PGD (Croce and Hein 2020): PGD with momentum, which halves its step size whenever progress stalls.

The targeted loss is the margin between two logits, as in the Minimum-Margin attack (Gao et al. 2022). The paper's DLR
loss divides that margin by a term that needs four classes. Each step is taken from a point that is already rounded, so
one pass both tests the point and gives its gradient.
"""

import math
from functools import partial
from typing import Literal

import numpy as np

from dntest.core.arrays import Inputs, Labels, Outputs, Rows, flatten, per_sample
from dntest.core.config import Count, Repeats, Steps
from dntest.methods.context import Context
from dntest.methods.generators.attacks.bounded import AttackState, Ball, BoundedAttack, lengths
from dntest.methods.generators.attacks.pgd import signs
from dntest.methods.generators.base import Cases, GradientAttack, Sources

MOMENTUM = 0.25
MIN_RISES = 0.75
"""The step size is halved unless the loss rose in more than this fraction of the steps since the last checkpoint."""


class Apgd(BoundedAttack, GradientAttack):
    """Auto-PGD: projected gradient descent that needs no step size. Each source stops at its first error."""

    method: Literal["apgd"] = "apgd"
    needs = ("gradients", "classes")
    strengths = ("epsilon", "steps", "restarts", "targets")

    loss: Literal["cross_entropy", "targeted"] = "cross_entropy"
    """What is maximised: the label's cross-entropy, or each likely wrong class's lead over the label in turn."""
    targets: Count = 9
    """With the targeted loss, the number of wrong classes that are tried, the likeliest first."""
    steps: Steps = 100
    """Number of gradient steps of each run."""
    restarts: Repeats = 1
    """Number of runs for each source and target, each from a new random point."""

    def generate(self, sources: Sources, context: Context) -> Cases:
        state = self.begin(sources, context)
        likeliest = np.argsort(state.clean_margins, axis=1, kind="stable")[:, :-1].T[: self.targets]
        for _ in range(self.restarts):
            for targets in likeliest if self.loss == "targeted" else [None]:
                rows = state.rows()
                run_apgd(state, rows, self.steps, None if targets is None else targets[rows])
        return state.result()


def checkpoints(steps: int) -> dict[int, int]:
    """Return the steps after which the step size may be halved, each with the number of steps since the last."""
    found, step, gap = {}, 0, max(int(0.22 * steps), 1)
    while (step := step + gap) < steps:
        found[step] = gap
        gap = max(gap - max(int(0.03 * steps), 1), int(0.06 * steps), 1)
    return found


def run_apgd(
    state: AttackState,
    rows: Rows,
    steps: int,
    targets: Labels | None = None,
    start: Inputs | None = None,
    first_step: float = 2,
) -> None:
    """Attack these sources once: toward `targets`, or with the cross-entropy. By default, from a random point.

    `first_step` is the first step size, in radii.
    """
    if not len(rows):
        return
    ball, centres, halvings = state.ball, state.sources.inputs[rows], checkpoints(steps)
    x = ball.project(centres + _random_changes(state, rows) if start is None else start, centres)
    previous, best, best_direction = x, x.copy(), np.zeros(x.shape, np.int8 if ball.norm == "linf" else np.float32)
    sizes, rises = np.full(len(rows), np.float32(first_step) * ball.radius), np.zeros(len(rows), dtype=int)
    # `bar` is the best loss at the last checkpoint, if the step size was kept there.
    last_loss, best_loss, bar = np.full((3, len(rows)), -np.inf)

    for step in range(steps):
        points = ball.quantize(x, centres)
        objective = partial(_loss_gradient, state.context, state.sources.labels[rows], targets)
        outputs, gradient = state.context.model.gradient(points, objective)
        margins, direction = state.record(rows, points, outputs), _steepest(ball, gradient)
        state.gradient_steps += len(rows)
        state.has_gradient[rows] |= flatten(direction).any(axis=1)

        with np.errstate(invalid="ignore"):
            loss = np.logaddexp.reduce(-margins, axis=1) if targets is None else -margins[np.arange(len(rows)), targets]
        rises += loss > last_loss
        better, last_loss = loss > best_loss, loss
        best[better], best_direction[better], best_loss[better] = x[better], direction[better], loss[better]
        if step in halvings:
            stalled = (rises <= MIN_RISES * halvings[step]) | (best_loss <= bar)
            sizes[stalled] /= 2
            x[stalled], direction[stalled] = best[stalled], best_direction[stalled]
            rises[:], bar = 0, np.where(stalled, -np.inf, best_loss)

        if not (keep := state.standing[rows]).any():
            return
        if not keep.all():
            rows, centres, x, previous, best = (one[keep] for one in (rows, centres, x, previous, best))
            direction, best_direction, sizes, rises = (one[keep] for one in (direction, best_direction, sizes, rises))
            last_loss, best_loss, bar = (one[keep] for one in (last_loss, best_loss, bar))
            targets = None if targets is None else targets[keep]
        ahead = ball.project(x + per_sample(sizes, x) * direction, centres)
        if step:
            ahead = ball.project(x + (1 - MOMENTUM) * (ahead - x) + MOMENTUM * (x - previous), centres)
        previous, x = x, ahead
    points = ball.quantize(x, centres)
    state.record(rows, points, state.context.model.predict(points))
    state.queries += len(rows)


def _loss_gradient(context: Context, labels: Labels, targets: Labels | None, outputs: Outputs) -> Outputs:
    if targets is None:
        return context.task.gradients.worsening(outputs, labels)
    weights, rows = np.zeros_like(outputs), np.arange(len(outputs))
    weights[rows, targets], weights[rows, labels] = 1, -1
    return weights


def _steepest(ball: Ball, gradient: Inputs) -> Inputs:
    """Return the step of length one, in the ball's norm, that follows the gradient best."""
    if ball.norm == "linf":
        return signs(gradient)
    gradient = np.nan_to_num(gradient, posinf=0, neginf=0)
    return np.asarray(gradient / per_sample(np.maximum(lengths(gradient), 1e-20), gradient))


def _random_changes(state: AttackState, rows: Rows) -> Inputs:
    ball, streams = state.ball, [state.sources.random[row] for row in rows]
    if ball.norm == "linf":
        uniform = np.array([random.random(ball.form.shape, np.float32) for random in streams])
        return np.asarray(ball.radius * (2 * uniform - 1))
    noise = np.array([random.standard_normal(ball.form.shape, np.float32) for random in streams])
    return np.asarray(noise * (ball.radius / math.sqrt(noise[0].size)))
