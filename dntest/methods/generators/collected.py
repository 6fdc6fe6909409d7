from collections.abc import Mapping
from typing import Literal

from dntest.data.config import Dataset
from dntest.methods.base import ANY_KIND
from dntest.methods.generators.base import SuiteSource


class Collected(SuiteSource, Dataset):
    """Real inputs, labelled or not, in any format that `data.test` takes."""

    method: Literal["collected"] = "collected"
    takes = ANY_KIND

    @property
    def dataset(self) -> Dataset:
        return Dataset(**{key: getattr(self, key) for key in Dataset.model_fields})

    def datasets(self) -> Mapping[str, Dataset]:
        return {"path": self.dataset}
