"""What reading a data set asks of its task. The tasks lie a layer above."""

from collections.abc import Collection, Mapping, Sequence
from typing import ClassVar, Protocol

import pandas as pd

from dntest.core.arrays import Array, Mask
from dntest.data.formats.image_folder import FileList, ListedTargets
from dntest.data.frames import Placement


class TargetFormat(Protocol):
    def read(self, stored: Array | Sequence[str | None], are_names: bool = False) -> pd.Series: ...
    def read_listed(self, found: FileList, metadata: Collection[str], needs_labels: bool) -> ListedTargets: ...
    def faults(self, targets: Array, sizes: Array) -> Mapping[str, Mask]: ...
    def place(self, stored: Array, placement: Placement) -> Array: ...
    def summarise(self, targets: Array) -> Array: ...


class ReadsTargets(Protocol):
    has_structure: ClassVar[bool]
    has_positions: ClassVar[bool]

    @property
    def target_format(self) -> TargetFormat: ...
