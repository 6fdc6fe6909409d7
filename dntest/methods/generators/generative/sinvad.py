"""SINVAD (Kang et al. 2020): a genetic search, in a VAE's latent space, for the error nearest to the source.

It needs no gradients. Its authors' code returns an image even on failure; we yield errors alone. A case may no
longer show its source's class, so review a sample of them before you gate on it.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from dntest.core.arrays import Array, Fitted, Inputs, Mask, Rows, batch_rows
from dntest.core.config import LatentSize, Repeats
from dntest.methods import nets
from dntest.methods.context import Context
from dntest.methods.generators.base import Cases, Generator, Sources

POPULATION, PARENTS = 50, 20
INITIAL_STD, MUTATION, DECAY, MIN_MUTATION = 0.7, 0.1, 0.7, 0.001
SIDE, MIN_STD = 64, 0.1


class Sinvad(Generator):
    """Searches a VAE's latent space with a genetic algorithm, and yields the error nearest to each source."""

    method: Literal["sinvad"] = "sinvad"
    needs = ("model", "training data")
    strengths = ("generations",)
    after_fit = ("count", "generations")
    fits_on_model = False
    finds_only = True

    generations: Repeats = 100
    """Maximum number of generations per source."""
    latent: LatentSize = 64
    """Dimension of the VAE's latent space."""
    epochs: Repeats | None = None
    """Number of epochs for which the VAE is trained. By default, enough for 1,500 batches of 128, and at most 100."""

    def fit(self, context: Context) -> Fitted:
        fitted: Fitted = self._build(context).fit(context.train, self.epochs, context.random("training"))
        return fitted

    def restore(self, fitted: Fitted, context: Context) -> Any:
        return self._build(context).load_state_dict(fitted)

    def generate(self, sources: Sources, context: Context) -> Cases:
        def decoded(latents: Array) -> Inputs:
            return np.array([context.images.conform(image) for image in context.fitted.decode(latents)])

        def are_errors(rows: Rows, latents: Array) -> Mask:
            labels, flat = sources.labels[rows].repeat(latents.shape[1]), latents.reshape(-1, self.latent)
            parts = batch_rows(len(flat), context.form.batch_size)
            errors = [context.judge(decoded(flat[part]), labels[part]).errors for part in parts]
            return np.concatenate(errors).reshape(latents.shape[:2])

        rows = np.flatnonzero(~context.judge(sources.inputs, sources.labels).errors)
        if not len(rows):
            return Cases(sources.inputs[:0], rows)
        origins, streams = context.fitted.encode(sources.inputs[rows]), [sources.random[row] for row in rows.tolist()]
        best, distance = evolve(
            origins, lambda some, latents: are_errors(rows[some], latents), streams, self.generations
        )
        found = np.isfinite(distance)
        return Cases(decoded(best[found]) if found.any() else sources.inputs[:0], rows[found])

    def _build(self, context: Context) -> Any:
        return nets.load("vae").Autoencoder(context.images.shape, None, SIDE, self.latent, MIN_STD, context.seed)


def evolve(
    origins: Array, are_errors: Callable[[Rows, Array], Mask], streams: Sequence[np.random.Generator], generations: int
) -> tuple[Array, Array]:
    """Return the nearest latent vector to each origin that is an error, and its L1 distance (infinite if none)."""

    def fitness(rows: Rows, offsets: Array) -> Array:
        return np.where(are_errors(rows, origins[rows, None] + offsets), np.abs(offsets).sum(axis=2), np.inf)

    active, mutation = np.arange(len(origins)), np.full(len(origins), MUTATION)
    offsets = INITIAL_STD * np.array(
        [one.standard_normal((POPULATION, origins.shape[1]), np.float32) for one in streams]
    )
    distances = fitness(active, offsets)
    for _ in range(generations):
        order = np.argsort(distances, axis=1, kind="stable")
        offsets, distances = np.take_along_axis(offsets, order[..., None], 1), np.take_along_axis(distances, order, 1)
        if not len(active := np.flatnonzero(mutation >= MIN_MUTATION)):
            break
        offsets[active, PARENTS:] = [
            _offspring(offsets[row, :PARENTS], mutation[row], streams[row]) for row in active.tolist()
        ]
        distances[active, PARENTS:] = fitness(active, offsets[active, PARENTS:])
        improved = distances[active].min(axis=1) < distances[active, 0]
        mutation[active] = np.where(improved, MUTATION, mutation[active] * DECAY)
    return origins + offsets[np.arange(len(origins)), distances.argmin(axis=1)], distances.min(axis=1)


def _offspring(parents: Array, mutation: float, random: np.random.Generator) -> Array:
    """Return children by one-point crossover, noise on the nonzero offsets, and a reset of half the offsets to 0."""
    count, width = POPULATION - PARENTS, parents.shape[1]
    mothers, fathers = parents[random.integers(len(parents), size=(2, count))]
    children = np.where(np.arange(width) < random.integers(width, size=(count, 1)), mothers, fathers)
    children += (children != 0) * random.normal(0, mutation, children.shape)
    return np.asarray(children * (random.random(children.shape) < 0.5))
