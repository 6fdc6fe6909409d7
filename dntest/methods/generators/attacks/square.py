"""The Square attack (Andriushchenko et al. 2020): change one random square at a time, and keep what lowers the margin.

The squares shrink as the queries are spent. A change that leaves the margin as it was is kept too, so that the search
can cross the plateaus of a quantised model.
"""

import math
from bisect import bisect_left
from functools import lru_cache
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dntest.core.arrays import Array, Inputs, Rows, Scores, per_sample
from dntest.core.config import Steps
from dntest.methods.context import Context
from dntest.methods.generators.attacks.bounded import AttackState, Ball, BoundedAttack, lengths
from dntest.methods.generators.base import Cases, Sources

FIRST_AREA = 0.8
"""The fraction of the image that the first squares cover."""
HALVINGS = (0.001, 0.005, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8)
"""The fractions of the queries after which that area is halved."""
DRAWS_AT_ONCE = 100
TINY = 1e-12


class Square(BoundedAttack):
    """The Square attack: a random search that needs only the model's outputs. Each source stops at its first error."""

    method: Literal["square"] = "square"
    needs = ("model", "classes")
    strengths = ("epsilon", "queries")

    queries: Steps = 5000
    """Maximum number of predictions for each source."""

    def generate(self, sources: Sources, context: Context) -> Cases:
        state = self.begin(sources, context)
        run_square(state, state.rows(), self.queries)
        return state.result()


def square_side(shape: tuple[int, ...], spent: float, first_area: float = FIRST_AREA) -> int:
    """Return the side of the squares, once this fraction of the queries is spent."""
    area = first_area / 2 ** bisect_left(HALVINGS, spent) * shape[0] * shape[1]
    return min(max(round(math.sqrt(area)), 1), *shape[:2])


def run_square(
    state: AttackState, rows: Rows, queries: int, start: Inputs | None = None, first_area: float = FIRST_AREA
) -> Scores:
    """Attack these sources once, and return the smallest margin that this run reached for every source of the batch."""
    reached = np.full(len(state.sources), np.inf)
    if not len(rows):
        return reached
    ball, centres, shape = state.ball, state.sources.inputs[rows], state.ball.form.shape
    propose = _linf_proposal if ball.norm == "linf" else _l2_proposal
    clean = state.clean_margins.min(axis=1)
    x = proposed = _first_points(state, rows) if start is None else start

    for query in range(queries):
        if not query % DRAWS_AT_ONCE:
            # For each query: two windows' positions, and a sign for each channel.
            draws = np.array([state.sources.random[row].random((DRAWS_AT_ONCE, 4 + shape[2])) for row in rows])
        if query:
            side = square_side(shape, query / queries, first_area)
            proposed = propose(ball, x, centres, side, draws[:, query % DRAWS_AT_ONCE])
        points = proposed if ball.norm == "linf" else ball.quantize(proposed, centres)
        margins = state.record(rows, points, state.context.model.predict(points)).min(axis=1)
        state.queries += len(rows)
        state.responds[rows] |= margins != clean[rows]
        accepted = margins <= reached[rows]
        x[accepted], reached[rows[accepted]] = proposed[accepted], margins[accepted]
        if not (keep := state.standing[rows]).any():
            break
        if not keep.all():
            rows, centres, x, draws = (one[keep] for one in (rows, centres, x, draws))
    return reached


def _first_points(state: AttackState, rows: Rows) -> Inputs:
    """Return points on the ball's surface: with vertical stripes for L-infinity, and a grid of bumps for L2."""
    ball, centres, streams = state.ball, state.sources.inputs[rows], [state.sources.random[row] for row in rows]
    height, width, channels = ball.form.shape
    if ball.norm == "linf":
        stripes = np.array([random.random((1, width, channels)) for random in streams])
        return ball.form.settle(centres + ball.radius * _signs(stripes))
    side = max(min(height, width) // 5, 1)
    grid = math.ceil(height / side), math.ceil(width / side)
    tiles = _signs(np.array([random.random((*grid, channels)) for random in streams]))
    change = (tiles.repeat(side, 1).repeat(side, 2) * np.tile(_bumps(side), grid)[..., None])[:, :height, :width]
    return ball.project(centres + change * per_sample(ball.radius / lengths(change), change), centres)


def _linf_proposal(ball: Ball, x: Inputs, centres: Inputs, side: int, draws: Array) -> Inputs:
    """Set one square of each channel to either end of its range."""
    place, change = _places(x, side, draws[:, :2]), ball.radius * _signs(draws[:, 4:])[..., None, None]
    original, proposed = _windows(centres, side)[place], x.copy()
    window = ball.form.settle(original + change)
    # A square that is there already would waste the query.
    same = (window == _windows(x, side)[place]).all(axis=(1, 2, 3))
    window[same] = ball.form.settle(original[same] - change[same])
    _windows(proposed, side)[place] = window
    return proposed


def _l2_proposal(ball: Ball, x: Inputs, centres: Inputs, side: int, draws: Array) -> Inputs:
    """Clear one square, and spend what that frees, and whatever clipping has left unspent, on bumps in another."""
    side, change = min(max(side, 3), *x.shape[1:3]), x - centres
    windows, gains, loses = _windows(change, side), _places(x, side, draws[:, :2]), _places(x, side, draws[:, 2:4])
    old = windows[gains]
    windows[gains] = windows[loses] = 0
    is_upright = per_sample(draws[:, 0] * 1e6 % 1 < 0.5, old)  # The low digits of a draw are as good as another.
    bumps = np.where(is_upright, _bumps(side), _bumps(side).T) * _signs(draws[:, 4:])[..., None, None]
    new = bumps + old / (np.linalg.norm(old, axis=(2, 3), keepdims=True) + TINY)
    free = np.sqrt(np.maximum(ball.radius**2 - lengths(change) ** 2, 0))
    windows[gains] = new * per_sample(free / (lengths(new) + TINY), new)
    return ball.project(centres + change, centres)


def _signs(uniform: Array) -> Array:
    return np.where(uniform < 0.5, np.float32(-1), np.float32(1))


def _windows(images: Inputs, side: int) -> Array:
    """Return a view of every square, as (n, top, left, channels, side, side)."""
    return sliding_window_view(images, (side, side), axis=(1, 2), writeable=True)


def _places(images: Inputs, side: int, uniform: Array) -> tuple[Rows, Rows, Rows]:
    """Return the index into `_windows` of one square for each image."""
    top, left = (uniform * (np.array(images.shape[1:3]) - side + 1)).astype(np.intp).T
    return np.arange(len(images)), top, left


@lru_cache(maxsize=32)
def _bumps(side: int) -> Array:
    """Return a square of length one, with a peak in its upper half and a trough in its lower."""

    def peak(height: int) -> Array:
        rings = np.maximum.outer(np.abs(np.arange(height) - height // 2), np.abs(np.arange(side) - side // 2))
        heights = np.cumsum(1 / np.arange(side // 2 + 1, 0, -1) ** 2)[::-1][rings]
        return np.asarray(heights / (np.linalg.norm(heights) + TINY))

    both = np.vstack([peak(side // 2), -peak(side - side // 2)])
    return np.asarray(both / np.linalg.norm(both), dtype=np.float32)
