"""Following an image's rows, columns and channels through the operations of a network, in any framework."""

from collections.abc import Hashable, Iterable, Sequence

Axes = tuple[int, ...]
"""Where the batch, the image's rows, its columns and the channels lie in a tensor. Transposing by it sorts them so."""


class AxisTracker:
    """Holds the axes of each tensor that they can be followed to. A reshape loses them until the next convolution."""

    def __init__(self, images: Hashable, channel_axis: int) -> None:
        self._is_transposed = False
        self._known = {images: (0, self._with_channels(channel_axis))}

    def axes(self, tensor: Hashable, usual_channel_axis: int) -> Axes:
        return self._known[tensor][1] if tensor in self._known else self._with_channels(usual_channel_axis)

    def keep(self, inputs: Iterable[Hashable], output: Hashable) -> None:
        """Note an operation that moves no axis. If its inputs differ, the earliest counts, which is the trunk."""
        if known := [self._known[tensor] for tensor in inputs if tensor in self._known]:
            self._add(output, min(known)[1])

    def transpose(self, source: Hashable, output: Hashable, order: Sequence[int]) -> None:
        if source in self._known and len(order) == 4 and order[0] == 0:
            self._add(output, tuple(map(list(order).index, self._known[source][1])))

    def convolve(self, source: Hashable, output: Hashable, channel_axis: int) -> None:
        _, rows, columns, _ = self.axes(source, channel_axis)
        self._is_transposed = rows > columns
        self._add(output, self._with_channels(channel_axis))

    def _add(self, tensor: Hashable, axes: Axes) -> None:
        self._known.setdefault(tensor, (len(self._known), axes))

    def _with_channels(self, axis: int) -> Axes:
        return (0, *sorted({1, 2, 3} - {axis}, reverse=self._is_transposed), axis)
