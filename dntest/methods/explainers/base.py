from abc import abstractmethod
from typing import ClassVar

from pydantic import Field

from dntest.core.arrays import Inputs, Maps
from dntest.methods.base import Method, Need
from dntest.methods.context import Context


class Explainer(Method):
    needs: ClassVar[tuple[Need, ...]] = ("model",)

    top: int = Field(default=20, ge=1, le=1000)
    """Number of errors to explain, taken from the suites in turn, highest-ranked first."""
    by: str | None = None
    """The prioritizer that ranks the errors. By default the spec's first, or the model's confidence if it has none."""

    @abstractmethod
    def explain(self, inputs: Inputs, context: Context) -> Maps:
        """Return a saliency map for each input, showing what supports the model's own prediction."""

    def describe(self, context: Context) -> str:
        """Return a few words for the report on what was explained, such as the layer."""
        return ""
