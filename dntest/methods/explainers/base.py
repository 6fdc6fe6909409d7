from abc import abstractmethod
from typing import ClassVar

from pydantic import Field

from dntest.core.arrays import Inputs, Maps
from dntest.methods.base import Method, Need
from dntest.methods.context import Context


class Explainer(Method):
    needs: ClassVar[tuple[Need, ...]] = ("model",)

    top: int = Field(default=20, ge=1, le=1000)
    """The number of errors to explain. The suites take turns to give their top-ranked one."""
    by: str | None = None
    """The prioritizer that ranks the errors. By default the first, or with none, the model's confidence."""

    @abstractmethod
    def explain(self, inputs: Inputs, context: Context) -> Maps:
        """Where the model found support for its own prediction."""

    def describe(self, context: Context) -> str:
        """A few words for the report on what was explained, such as the layer."""
        return ""
