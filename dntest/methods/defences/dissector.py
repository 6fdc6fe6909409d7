"""Dissector (Wang et al. 2020): linear heads on hidden layers predict the class, and agree on a benign input."""

import warnings
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from dntest.core.arrays import Array, Fitted, Inputs, Labels, Mask, Outputs, Scores
from dntest.core.config import Count, Fraction
from dntest.methods.base import ANY_KIND
from dntest.methods.context import Context
from dntest.methods.defences.base import Defence, correct_samples
from dntest.models.model import Model

MAX_HEADS = 5
MIN_CHANNELS = 32
"""Minimum width of a default layer. A head on fewer channel means does little better than chance."""
UNSEEN_LOGIT = -30.0
"""A head's logit for a class that it never saw."""


class Dissector(Defence):
    """Flags an input whose hidden layers do not back the model's prediction."""

    method: Literal["dissector"] = "dissector"
    needs = ("activations", "training data", "classes")
    takes = ANY_KIND
    after_fit = ("sample", "false_alarms")

    layers: Annotated[list[str], Field(min_length=1)] | None = None
    """The layers that get a head, from shallow to deep. By default, up to five hidden layers of 32 or more channels."""
    examples: Count = 10_000
    """Number of training inputs to fit on. A fifth of them are held out to set the threshold."""
    false_alarms: Fraction = 0.05
    """Target false positive rate: the fraction of the held-out clean inputs that is flagged."""

    def check(self, model: Model) -> None:
        self._layer_widths(model)

    def fit(self, context: Context) -> Fitted:
        inputs, layers = correct_samples(self.examples, context), self._layer_widths(context.model)
        found = [context.model.traces(batch, *layers) for batch in inputs.batches()]
        outputs, activations = (np.concatenate(parts) for parts in zip(*found, strict=True))
        held_out = context.random("held out").permutation(len(inputs)) % 5 == 0
        heads = {
            f"head_{i}": _fit_head(own, inputs.labels[~held_out], context.model.width)
            for i, own in enumerate(_by_layer(activations[~held_out], layers))
        }
        outputs = context.task.decision_scores(outputs)
        return heads | {"clean": _score(outputs[held_out], _by_layer(activations[held_out], layers), heads)}

    def restore(self, fitted: Fitted, context: Context) -> tuple[dict[str, int], Fitted]:
        return self._layer_widths(context.model), fitted

    def score(self, inputs: Inputs, context: Context) -> Scores:
        layers, heads = context.fitted
        outputs, activations = context.model.traces(inputs, *layers)
        return _score(context.task.decision_scores(outputs), _by_layer(activations, layers), heads)

    def flags(self, scores: Scores, context: Context) -> Mask:
        return np.asarray(scores > np.quantile(context.fitted[1]["clean"], 1 - self.false_alarms))

    def _layer_widths(self, model: Model) -> dict[str, int]:
        widths = model.widths(self.layers)
        if self.layers:
            return widths
        wide = [name for name, width in widths.items() if width >= MIN_CHANNELS] or [model.trace_layer()]
        indexes = np.unique(np.linspace(len(wide) - 1, 0, MAX_HEADS).round().astype(int))
        return model.widths([wide[i] for i in indexes])


def anomaly_score(head_logits: Sequence[Outputs]) -> Scores:
    """Return the score of each input from every head's logits, the model's own last. Deeper heads weigh more."""
    own = np.arange(head_logits[-1].shape[1]) == head_logits[-1].argmax(axis=1)[:, None]
    margins = [logits[own].astype(np.float64) - np.where(own, -np.inf, logits).max(axis=1) for logits in head_logits]
    # One minus q / (q + the runner-up's q), in log space, since it would round to zero for most inputs.
    return np.asarray(np.average(np.exp(-np.logaddexp(0, margins)), axis=0, weights=np.arange(len(margins)) + 1))


def _score(outputs: Outputs, activations: list[Array], heads: Fitted) -> Scores:
    head_logits = [own @ heads[f"head_{i}"][:-1] + heads[f"head_{i}"][-1] for i, own in enumerate(activations)]
    return anomaly_score([*head_logits, outputs])


def _by_layer(activations: Array, layers: dict[str, int]) -> list[Array]:
    return np.split(activations, np.cumsum(list(layers.values()))[:-1], axis=1)


def _fit_head(activations: Array, labels: Labels, width: int) -> Array:
    """Fit a logistic regression, and return its weights with the biases as the last row."""
    from sklearn.linear_model import LogisticRegression

    head, classes = np.zeros((activations.shape[1] + 1, width)), np.unique(labels)
    head[-1, ~np.isin(np.arange(width), classes)] = UNSEEN_LOGIT
    if len(classes) > 1:
        mean, scale = activations.mean(axis=0), activations.std() or 1
        with warnings.catch_warnings(action="ignore"):  # A head need not have converged to be of use.
            regression = LogisticRegression(max_iter=200).fit((activations - mean) / scale, labels)
        weights = regression.coef_.T / scale
        head[:, classes[-weights.shape[1] :]] = np.vstack([weights, regression.intercept_ - mean @ weights])
    return head
