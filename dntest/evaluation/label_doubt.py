"""Which labels are likeliest to be wrong, by the outputs of all the models at hand.

It is the self-confidence of confident learning (Northcutt et al. 2021). The models are pooled by their
log-probabilities, with weights fitted to the labels, so that a weak or overconfident model does not drown a good one.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.optimize import minimize

from dntest.core.arrays import Array, ArrayFile, Labels, Mask, Outputs, Rows, Scores, batch_slices, log_softmax, softmax
from dntest.tasks import Task

LABEL_DOUBT = "label_doubt"
REVIEWED = "reviewed"
"""The column that marks the cases whose label a person has reviewed."""
MIN_DOUBT = 0.99
"""A label is doubted from this score on, if every model also gets the case wrong."""
MAX_VALUES = 2_000_000
LABEL_NOISE = 0.01
"""The fraction of labels that the fit takes to be wrong, so that these do not decide the weights."""
MIN_LOG_PROBABILITY = -30.0


def label_doubt(task: Task, outputs: Sequence[Outputs | ArrayFile], rows: Rows, labels: Labels) -> Scores:
    """Return a score in 0-1 for the labels of these rows, which is higher where a label is likelier to be wrong."""
    size = max(1, MAX_VALUES // sum(int(np.prod(one.shape[1:])) for one in outputs))
    batches = [(rows[part], labels[part]) for part in batch_slices(len(rows), size)]
    if not task.has_classes:
        return np.concatenate(
            [1 - np.mean([task.correctness(one[own], given) for one in outputs], axis=0) for own, given in batches]
        )

    def log_probabilities(own: Rows) -> Array:
        logs = np.stack([log_softmax(one[own]) for one in outputs], axis=-1)
        return np.asarray(np.fmax(logs, MIN_LOG_PROBABILITY))

    sample = np.linspace(0, len(rows) - 1, min(size, len(rows)), dtype=np.intp)
    weights = _pooling_weights(log_probabilities(rows[sample]), labels[sample])
    return np.concatenate(
        [-np.expm1(log_softmax(log_probabilities(own) @ weights)[np.arange(len(own)), given]) for own, given in batches]
    )


def _pooling_weights(logs: Array, labels: Labels) -> Array:
    """Return the weight of each model under which the labels are likeliest. `logs` is (cases, classes, models)."""
    cases, classes, models = logs.shape
    start = np.full(models, 1 / models)

    def loss(weights: Array) -> tuple[float, Array]:
        pooled = softmax(logs @ weights)
        of_label = pooled[np.arange(cases), labels]
        likelihood = of_label + LABEL_NOISE / classes
        slopes = logs[np.arange(cases), labels] - np.einsum("nc,ncm->nm", pooled, logs)
        # The last terms are a weak pull toward equal weights, which decides where the cases are few.
        value = -np.log(likelihood).sum() + models * np.square(weights - start).sum()
        return float(value), -(of_label / likelihood) @ slopes + 2 * models * (weights - start)

    return np.asarray(minimize(loss, start, jac=True, bounds=[(0, None)] * models).x)


def doubted(cases: pd.DataFrame) -> Mask:
    """Return the rows of the test cases whose label every model rejects, and that nobody has reviewed."""
    if LABEL_DOUBT not in cases:
        return np.zeros(len(cases), dtype=bool)
    high = cases[(cases[LABEL_DOUBT] >= MIN_DOUBT) & ~cases.get(REVIEWED, pd.Series(False, cases.index))]
    return np.asarray(cases.index.isin(high.index[high.groupby("case")["error"].transform("all").astype(bool)]))
