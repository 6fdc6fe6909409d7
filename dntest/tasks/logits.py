"""Turning whatever a classifier returns into logits, in the class order of the test data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self
from unicodedata import normalize

import numpy as np

from dntest.core.arrays import Array, Outputs, flatten
from dntest.core.errors import DntestError
from dntest.models.backend import Backend, Head
from dntest.models.config import OutputKind
from dntest.models.outputs import OutputAdapter, probe_outputs, remove_head, sums_to_one

SMALLEST_PROBABILITY = 1e-30
MISSING_LOGIT = -1e9
"""The logit of a class that a model does not have."""
UNDERFLOW_GAP = 600
SET_TASK = "For a detector or a segmenter, set `task: detection` or `task: segmentation`."


def detect_output_kind(raw: Array, head: Head | None, declared: OutputKind | None, step: float = 0) -> OutputKind:
    """Return whether the outputs are logits or probabilities.

    `head` is the activation that was removed, if any, and `step` the spacing of quantised outputs.
    """
    if sum(side > 1 for side in raw.shape[1:]) > 1:
        raise DntestError(
            f"the model gives shape {raw.shape[1:]} for each input, not one score for each class. {SET_TASK}"
        )
    raw = flatten(raw)
    bounded = head is None and raw.min() >= 0 and raw.max() <= 1 + 1e-3
    if declared is None and raw.shape[1] > 1 and (head == "sigmoid" or (bounded and not sums_to_one(raw, step))):
        raise DntestError(
            f"the model's {raw.shape[1]} outputs lie in 0-1 but do not sum to one, so it looks multi-label, "
            "and needs `task: multilabel`. If the highest output is the one class, set `outputs: logits`."
        )
    if head is not None:
        return "logits"
    if declared == "probabilities" and not bounded:
        raise DntestError(f"`outputs` says probabilities, but they run from {raw.min():g} to {raw.max():g}.")
    return declared or ("probabilities" if bounded else "logits")


def class_order(own: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """Return the index of each wanted class among the model's own, or -1. Its other classes are never predicted."""
    indexes = {normalize("NFC", name): index for index, name in enumerate(own)}
    order = [indexes.get(normalize("NFC", name), -1) for name in wanted]
    if max(order) < 0:
        raise DntestError("it shares no class name with the tested model. List its classes in `classes`.")
    return order


@dataclass(frozen=True)
class LogitAdapter(OutputAdapter):
    order: list[int] | None = None

    @classmethod
    def detect(cls, backend: Backend, x: Array, declared: OutputKind | None) -> Self:
        if backend.published.task == "multilabel" and declared is None:
            raise DntestError("the model is multi-label. Set `task: multilabel`.")
        head = remove_head(backend, x)
        return cls(kind=detect_output_kind(probe_outputs(backend, x), head, declared, backend.output_step), head=head)

    def reordered(self, own: Sequence[str], wanted: Sequence[str]) -> Self:
        return replace(self, order=None if list(own) == list(wanted) else class_order(own, wanted))

    def read(self, raw: Array) -> Outputs:
        outputs = flatten(raw)
        if outputs.shape[1] == 1:
            # One output z stands for the logits [0, z].
            score = outputs if self.kind == "logits" else _log(outputs) - _log(1 - outputs)
            outputs = np.concatenate([np.zeros_like(score), score], axis=1)
        elif self.kind == "probabilities":
            outputs = _log(outputs)
        if self.order is not None:
            outputs = np.pad(outputs, ((0, 0), (0, 1)), constant_values=MISSING_LOGIT)[:, self.order]
        return outputs

    def pull(self, raw: Array, cotangent: Outputs) -> Array:
        values = flatten(raw)
        if self.order is not None:
            own = np.zeros((len(raw), max(2, values.shape[1]) + 1))
            own[:, self.order] = cotangent
            cotangent = own[:, :-1]
        if values.shape[1] == 1:
            cotangent, values = cotangent[:, 1:], values * (1 - values)
        if self.kind == "probabilities":
            cotangent = cotangent / np.maximum(values, SMALLEST_PROBABILITY)
        return cotangent.reshape(raw.shape).astype(np.float32)


def without_underflow(gaps: Array) -> Array:
    """Return exp(-gaps). Gaps that would round it to zero are compressed, so that they keep their order."""
    excess = np.clip(gaps - UNDERFLOW_GAP, 0, 1e30)
    return np.asarray(np.exp(-np.minimum(gaps, UNDERFLOW_GAP) - np.log1p(excess)))


def _log(probabilities: Array) -> Array:
    return np.asarray(np.log(np.maximum(probabilities, SMALLEST_PROBABILITY)))
