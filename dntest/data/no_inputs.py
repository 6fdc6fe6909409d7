"""Test data of which only the labels and the metadata are known, because the predictions were made elsewhere."""

from collections.abc import Callable
from typing import Any, Literal, NoReturn

from dntest.core.arrays import Inputs
from dntest.core.errors import DntestError
from dntest.data.modality import Modality


def refuse(*_: Any) -> NoReturn:
    raise DntestError("this needs the inputs themselves, and the test data has only their labels.")


class NoInputs(Modality):
    kind = "none"

    has_inputs: Literal[False]
    """Tells this modality from the others in a stored file."""
    size: tuple[int, int] = (1, 1)
    """The height and width at which masks are compared."""

    @property
    def batch_size(self) -> int:
        return 1024

    @property
    def map_shape(self) -> tuple[int, ...]:
        return self.size

    def empty(self, count: int) -> Inputs:
        refuse()

    def accept(self, made: Inputs, count: int) -> Inputs:
        refuse()

    def settle(self, inputs: Inputs) -> Inputs:
        refuse()

    def identify(self, original: Any) -> str:
        refuse()

    def distance(self, first: Inputs, second: Inputs, norm: str) -> NoReturn:
        refuse()

    def nudges(self, amount: float) -> list[Callable[[Inputs], Inputs]]:
        refuse()
