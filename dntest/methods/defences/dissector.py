"""Dissector (Wang et al. 2020): linear heads on hidden layers guess the class, and a sound input's heads agree."""

import warnings
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from dntest.core.arrays import Array, Fitted, Inputs, Labels, Mask, Outputs, Scores
from dntest.core.config import Count, Share
from dntest.methods.base import ANY_KIND
from dntest.methods.context import Context
from dntest.methods.defences.base import Defence, correct_samples
from dntest.models.model import Model

MAX_HEADS = 5
MIN_CHANNELS = 32
"""A head on a narrower layer's channel means does little better than guess."""
UNSEEN = -30.0
"""A head's logit for a class that it never saw."""


class Dissector(Defence):
    """Flags an input whose hidden layers do not back the model's prediction."""

    method: Literal["dissector"] = "dissector"
    needs = ("activations", "training data", "classes")
    takes = ANY_KIND
    after_fit = ("sample", "false_alarms")

    layers: Annotated[list[str], Field(min_length=1)] | None = None
    """From shallow to deep. By default up to five hidden layers, of those with at least 32 channels."""
    examples: Count = 10_000
    """The training inputs for the heads. A fifth of them set the threshold instead."""
    false_alarms: Share = 0.05
    """The share of those that it flags."""

    def check(self, model: Model) -> None:
        self._watched(model)

    def fit(self, context: Context) -> Fitted:
        inputs, layers = correct_samples(self.examples, context), self._watched(context.model)
        found = [context.model.traces(batch, *layers) for batch in inputs.batches()]
        outputs, traces = (np.concatenate(parts) for parts in zip(*found, strict=True))
        held_out = context.random("held out").permutation(len(inputs)) % 5 == 0
        heads = {
            f"head_{at}": _head(own, inputs.labels[~held_out], context.model.width)
            for at, own in enumerate(_by_layer(traces[~held_out], layers))
        }
        return heads | {"clean": _suspicion(outputs[held_out], _by_layer(traces[held_out], layers), heads)}

    def restore(self, fitted: Fitted, context: Context) -> tuple[dict[str, int], Fitted]:
        return self._watched(context.model), fitted

    def score(self, inputs: Inputs, context: Context) -> Scores:
        layers, heads = context.fitted
        outputs, traces = context.model.traces(inputs, *layers)
        return _suspicion(outputs, _by_layer(traces, layers), heads)

    def flags(self, scores: Scores, context: Context) -> Mask:
        return np.asarray(scores > np.quantile(context.fitted[1]["clean"], 1 - self.false_alarms))

    def _watched(self, model: Model) -> dict[str, int]:
        widths = model.widths(self.layers)
        if self.layers:
            return widths
        wide = [name for name, width in widths.items() if width >= MIN_CHANNELS] or [model.trace_layer()]
        places = np.unique(np.linspace(len(wide) - 1, 0, MAX_HEADS).round().astype(int))
        return model.widths([wide[at] for at in places])


def anomaly_score(guesses: Sequence[Outputs]) -> Scores:
    """From each head's logits, with the model's own last. Deeper ones weigh more."""
    own = np.arange(guesses[-1].shape[1]) == guesses[-1].argmax(axis=1)[:, None]
    leads = [logits[own].astype(np.float64) - np.where(own, -np.inf, logits).max(axis=1) for logits in guesses]
    # One minus q / (q + the best rival's q), which would round to zero for most inputs.
    return np.asarray(np.average(np.exp(-np.logaddexp(0, leads)), axis=0, weights=np.arange(len(leads)) + 1))


def _suspicion(outputs: Outputs, traces: list[Array], heads: Fitted) -> Scores:
    guesses = [own @ heads[f"head_{at}"][:-1] + heads[f"head_{at}"][-1] for at, own in enumerate(traces)]
    return anomaly_score([*guesses, outputs])


def _by_layer(traces: Array, layers: dict[str, int]) -> list[Array]:
    return np.split(traces, np.cumsum(list(layers.values()))[:-1], axis=1)


def _head(traces: Array, labels: Labels, width: int) -> Array:
    """Weights, with the biases as a last row."""
    from sklearn.linear_model import LogisticRegression

    head, classes = np.zeros((traces.shape[1] + 1, width)), np.unique(labels)
    head[-1, ~np.isin(np.arange(width), classes)] = UNSEEN
    if len(classes) > 1:
        mean, scale = traces.mean(axis=0), traces.std() or 1
        with warnings.catch_warnings(action="ignore"):  # A head need not have converged to be of use.
            learnt = LogisticRegression(max_iter=200).fit((traces - mean) / scale, labels)
        weights = learnt.coef_.T / scale
        head[:, classes[-weights.shape[1] :]] = np.vstack([weights, learnt.intercept_ - mean @ weights])
    return head
