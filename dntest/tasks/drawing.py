"""Drawing boxes and masks. A class has the same colour in every picture."""

import html
import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from dntest.core.arrays import Array, Mask
from dntest.core.console import printable

# Kelly's colours of maximum contrast, without black and white.
KELLY = (
    "f3c300 875692 f38400 a1caf1 be0032 c2b280 008856 e68fac 0067a5 f99379 604e97 8db600 b3446c dcd300 882d17 e25822 "
    "2b3d26 848482"
)
COLOURS = [f"#{digits}" for digits in KELLY.split()]
BOX_STYLE = (
    "path{fill:none;stroke-width:2;vector-effect:non-scaling-stroke}.faint{stroke-width:1;stroke-dasharray:3}"
    "text{font:11px sans-serif;fill:#fff;stroke:#000;stroke-width:2.5;paint-order:stroke;stroke-linejoin:round;"
    "transform:translate(0,-3px)}@media (max-width:229px){text{display:none}}"
)
"""Captions keep their size however large the image is shown. They would hide a thumbnail, which has a legend."""


class Drawing(NamedTuple):
    """A transparent image, to be laid over an input at any size."""

    content: bytes
    kind: str
    """Its media subtype, such as `png`."""
    classes: tuple[int, ...]
    """The classes whose colours it holds."""


def draw_boxes(corners: Array, labels: Array, captions: Sequence[str], is_faint: Mask) -> Drawing:
    """Draw boxes, whose corners are fractions of the image's sides."""
    paths, texts = dict[tuple[int, bool], str](), ""
    boxes = np.nan_to_num(1000 * corners).clip(2, 998).round().astype(int).tolist()
    for (left, top, right, bottom), label, faint, caption in zip(boxes, labels, is_faint, captions, strict=True):
        paths[label, faint] = paths.get((label, faint), "") + f"M{left} {top}H{right}V{bottom}H{left}z"
        start = f'x="{left / 10}%"' if left < 700 else f'x="{right / 10}%" text-anchor="end"'
        texts += f'<text {start} y="{max(top, 80) / 10}%">{html.escape(printable(caption))}</text>'
    outlines = "".join(
        f'<path class="{"faint" if faint else ""}" stroke="{COLOURS[label % len(COLOURS)]}" d="{path}"/>'
        for (label, faint), path in paths.items()
    )
    content = f'<style>{BOX_STYLE}</style><svg viewBox="0 0 1000 1000" preserveAspectRatio="none">{outlines}</svg>'
    svg = f'<svg xmlns="http://www.w3.org/2000/svg">{content}{texts}</svg>'
    return Drawing(svg.encode(), "svg+xml", tuple(np.unique(labels).tolist()))


def draw_mask(mask: Array, ignored: int) -> Drawing:
    """Tint each pixel with its class's colour, and darken the ignored ones."""
    image, content = Image.fromarray((mask % len(COLOURS) + 1).astype(np.uint8) * (mask != ignored)), io.BytesIO()
    image.putpalette(bytes.fromhex(f"000000 {KELLY}"))
    image.save(content, "png", transparency=bytes([150] * (len(COLOURS) + 1)))
    return Drawing(content.getvalue(), "png", tuple(np.unique(mask[mask != ignored]).tolist()))
