"""The interface through which the pipeline handles each kind of input."""

import hashlib
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Literal

from dntest.core.arrays import Inputs, Scores
from dntest.core.records import FrozenModel

Kind = Literal["images", "texts", "none"]
Norm = Literal["l2", "linf"]

MAX_INPUT_PIXELS = 25_000_000
"""The largest image that a model is fed, after any resizing. Several are held at once, as floats."""


class Modality(FrozenModel):
    kind: ClassVar[Kind]

    @property
    @abstractmethod
    def batch_size(self) -> int: ...

    @property
    @abstractmethod
    def map_shape(self) -> tuple[int, ...]:
        """The shape of an explainer's saliency map for one input."""

    @abstractmethod
    def empty(self, count: int) -> Inputs: ...

    @abstractmethod
    def accept(self, made: Inputs, count: int) -> Inputs:
        """Validate that a generator made `count` inputs of this modality, and return them as a batch."""

    @abstractmethod
    def settle(self, inputs: Inputs) -> Inputs:
        """Quantize or normalise the inputs, so that storing them and reading them back changes nothing."""

    @abstractmethod
    def identify(self, original: Any) -> str:
        """Return a content hash of one input, which is the same whichever file format held it."""

    def ids(self, settled: Inputs) -> list[str]:
        return [self.identify(one) for one in settled]

    @abstractmethod
    def distance(self, first: Inputs, second: Inputs, norm: Norm) -> Scores: ...

    @abstractmethod
    def nudges(self, amount: float) -> list[Callable[[Inputs], Inputs]]:
        """Return eight small perturbations for test-time augmentation, none of which should change a prediction."""


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
