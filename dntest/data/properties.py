"""Simple properties of an input, such as its brightness, by which slices are found and named."""

from typing import NamedTuple

import numpy as np

from dntest.core.arrays import Array, Inputs, flatten
from dntest.data.images import LUMA
from dntest.data.texts import WORD

LEVEL = 1 / 255
"""Added to a divisor, so that the ratios of a black or flat image are 0."""


class Adjectives(NamedTuple):
    low: str
    high: str


ADJECTIVES = {
    "brightness": Adjectives("dark", "bright"),
    "contrast": Adjectives("low-contrast", "high-contrast"),
    "sharpness": Adjectives("blurred", "sharp"),
    "saturation": Adjectives("grey", "colourful"),
    "warmth": Adjectives("bluish", "reddish"),
    "size": Adjectives("small", "large"),
    "objects": Adjectives("uncrowded", "crowded"),
    "object_size": Adjectives("small-object", "large-object"),
    "words": Adjectives("short", "long"),
}
"""What an input with a low or a high value of each property is called.

`size` is the original's, in pixels a side. `objects` and `object_size` come from an image's label.
"""


def measure_properties(inputs: Inputs) -> dict[str, Array]:
    """Return each property of a batch of images or texts. Darkening an image changes only its brightness."""
    if inputs.dtype == object:
        return {"words": np.array([len(WORD.findall(text)) for text in inputs], dtype=np.float32)}
    is_rgb = inputs.shape[3] == 3
    grey = inputs @ LUMA if is_rgb else inputs.mean(axis=3)
    brightness, deviation = flatten(grey).mean(axis=1), flatten(grey).std(axis=1)
    found = {"brightness": brightness, "contrast": deviation / (brightness + LEVEL)}
    if min(grey.shape[1:]) > 2:
        neighbours = grey[:, :-2, 1:-1] + grey[:, 2:, 1:-1] + grey[:, 1:-1, :-2] + grey[:, 1:-1, 2:]
        found["sharpness"] = flatten(4 * grey[:, 1:-1, 1:-1] - neighbours).std(axis=1) / (deviation + LEVEL)
    if is_rgb:
        red, green, blue = (flatten(inputs[..., channel]) for channel in range(3))
        highest, lowest = (pick(pick(red, green), blue).mean(axis=1) for pick in (np.maximum, np.minimum))
        found["saturation"] = (highest - lowest) / (highest + LEVEL)
        found["warmth"] = (red - blue).mean(axis=1) / (highest + LEVEL)
    return found
