"""Turning whatever a multi-label model returns into one logit for each class."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dntest.core.arrays import Array, Outputs, flatten
from dntest.core.errors import DntestError
from dntest.models.backend import Backend
from dntest.models.config import OutputKind
from dntest.models.outputs import OutputAdapter, probe_outputs
from dntest.tasks.logits import MISSING_LOGIT, SET_TASK, SMALLEST_PROBABILITY, class_order


@dataclass(frozen=True)
class SigmoidAdapter(OutputAdapter):
    order: list[int] | None = None

    @classmethod
    def detect(cls, backend: Backend, x: Array, declared: OutputKind | None) -> Self:
        head, raw = backend.expose_logits(x), probe_outputs(backend, x)
        if sum(side > 1 for side in raw.shape[1:]) > 1:
            raise DntestError(
                f"the model gives shape {raw.shape[1:]} for each input, not one score for each class. {SET_TASK}"
            )
        if head == "softmax":
            raise DntestError(
                "the model ends in a softmax, so it gives each input one class. Remove `task: multilabel`."
            )
        declared = declared or ("logits" if backend.published.task else None)  # Hugging Face's models give those.
        is_bounded = head is None and raw.min() >= 0 and raw.max() <= 1 + 1e-3
        if declared == "probabilities" and head is None and not is_bounded:
            raise DntestError(f"`outputs` says probabilities, but they run from {raw.min():g} to {raw.max():g}.")
        return cls(kind="probabilities" if is_bounded and declared != "logits" else "logits", head=head)

    def reordered(self, own: Sequence[str], wanted: Sequence[str]) -> Self:
        return replace(self, order=None if list(own) == list(wanted) else class_order(own, wanted))

    def read(self, raw: Array) -> Outputs:
        logits = flatten(raw)
        if self.kind == "probabilities":
            logits = np.log(np.maximum(logits, SMALLEST_PROBABILITY)) - np.log(
                np.maximum(1 - logits, SMALLEST_PROBABILITY)
            )
        return (
            logits
            if self.order is None
            else np.pad(logits, ((0, 0), (0, 1)), constant_values=MISSING_LOGIT)[:, self.order]
        )

    def pull(self, raw: Array, cotangent: Outputs) -> Array:
        values = flatten(raw)
        if self.order is not None:
            own = np.zeros((len(raw), values.shape[1] + 1))
            own[:, self.order] = cotangent
            cotangent = own[:, :-1]
        if self.kind == "probabilities":
            cotangent = cotangent / np.maximum(values * (1 - values), SMALLEST_PROBABILITY)
        return cotangent.reshape(raw.shape).astype(np.float32)
