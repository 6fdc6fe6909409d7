from collections.abc import Mapping
from typing import Literal

from dntest.data.datasets import Dataset
from dntest.generators.base import SuiteMaker
from dntest.method import ANY_KIND


class Collected(SuiteMaker, Dataset):
    """Real inputs, labelled or not, in any format that `data.test` takes."""

    method: Literal["collected"] = "collected"
    takes = ANY_KIND

    @property
    def dataset(self) -> Dataset:
        return Dataset(path=self.path, inputs=self.inputs, labels=self.labels, range=self.range)

    def datasets(self) -> Mapping[str, Dataset]:
        return {"path": self.dataset}
