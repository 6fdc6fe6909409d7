"""Drawing boxes and masks. A class has the same colour in every picture."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from dntest.core.arrays import Array
from dntest.data.images import to_bytes

# Kelly's colours of maximum contrast, without black and white.
KELLY = (
    "f3c300 875692 f38400 a1caf1 be0032 c2b280 008856 e68fac 0067a5 f99379 604e97 8db600 b3446c dcd300 882d17 e25822 "
    "2b3d26 848482"
)
COLOURS = np.frombuffer(bytes.fromhex(KELLY), dtype=np.uint8).reshape(-1, 3)
MAX_CAPTIONS = 8
"""With more boxes, their captions would hide the image, and only the colours say what they are."""


def draw_boxes(image: Array, corners: Array, labels: Array, captions: Sequence[str], is_faint: Array) -> Array:
    """Draw boxes, whose corners are fractions of the image's sides."""
    canvas = Image.fromarray(to_bytes(_in_colour(image)))
    pen, (width, height) = ImageDraw.Draw(canvas), canvas.size
    pixels = (corners * [width, height, width, height]).clip(0, [width - 1, height - 1] * 2).round()
    colours = [tuple(one) for one in COLOURS[labels % len(COLOURS)].tolist()]
    for (left, top, right, bottom), colour, faint in zip(pixels, colours, is_faint, strict=True):
        pen.rectangle((left, top, max(left, right), max(top, bottom)), outline=colour, width=1 if faint else 2)
    for (left, top, *_), colour, caption in zip(pixels, colours, captions, strict=True):
        if len(pixels) <= MAX_CAPTIONS:
            place = min(left, width - pen.textlength(caption) - 2), max(0, top - 12)
            pen.rectangle((*place, place[0] + pen.textlength(caption) + 2, place[1] + 12), fill=colour)
            pen.text((place[0] + 1, place[1]), caption, fill="black" if sum(colour) > 380 else "white")
    return np.asarray(canvas, dtype=np.float32) / 255


def draw_mask(image: Array, mask: Array, is_ignored: Array) -> Array:
    """Tint each pixel with its class's colour, and darken the ignored ones."""
    tint = np.where(is_ignored[..., None], 0, COLOURS[mask % len(COLOURS)] / 255)
    return np.asarray(0.45 * _in_colour(image) + 0.55 * tint, dtype=np.float32)


def _in_colour(image: Array) -> Array:
    return np.asarray(
        np.clip(image if image.shape[2] == 3 else image.mean(axis=2, keepdims=True).repeat(3, axis=2), 0, 1)
    )
