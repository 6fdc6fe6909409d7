from abc import abstractmethod
from typing import ClassVar

import numpy as np

from dntest.core.arrays import Labels, Mask, Outputs, Scores
from dntest.core.config import NamedConfig


class Task(NamedConfig):
    """The only place that knows what outputs and labels mean. Everything here is plain NumPy."""

    has_classes: ClassVar[bool] = False
    """If so, outputs are logits and labels are class indexes. If not, both are plain numbers."""
    metrics: ClassVar[tuple[str, ...]] = ()
    """Those that it adds to every suite that has an accuracy."""

    @abstractmethod
    def predictions(self, outputs: Outputs) -> Labels: ...

    @abstractmethod
    def errors(self, outputs: Outputs, labels: Labels) -> Mask: ...

    @abstractmethod
    def loss_gradient(self, outputs: Outputs, labels: Labels) -> Outputs:
        """The training loss of each case, differentiated by its outputs."""

    def worsening(self, outputs: Outputs, labels: Labels) -> Outputs:
        """The direction in which outputs get more wrong, at any length. Attacks follow it."""
        return self.loss_gradient(outputs, labels)

    def undermining(self, outputs: Outputs, labels: Labels) -> Outputs:
        """The direction in which the right answer weakens, with no regard for what replaces it."""
        return self.worsening(outputs, labels)

    def focus(self, outputs: Outputs) -> Outputs:
        """Weights on the outputs that pick the score which an explainer accounts for."""
        return np.ones_like(outputs)

    def confidence(self, outputs: Outputs) -> Scores:
        return np.full(len(outputs), np.nan)
