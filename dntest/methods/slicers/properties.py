from collections.abc import Iterator
from typing import Literal

from dntest.methods.context import Context
from dntest.methods.slicers.base import Slice, SliceData, Slicer
from dntest.methods.slicers.conditions import Attribute, in_ranges, tails


class Properties(Slicer):
    """The images at either end of brightness, contrast, sharpness, colour and size; or the short and the long texts."""

    method: Literal["properties"] = "properties"

    def slices(self, data: SliceData, context: Context) -> Iterator[Slice]:
        for name, column in data.properties.items():
            values = column.to_numpy(dtype=float)
            for condition, rows in in_ranges(values, tails(Attribute("property", name), values)):
                yield Slice(rows, conditions=(condition,))
