"""Images as addresses that a page can embed."""

import base64
import io
from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from PIL import Image

from dntest.arrays import Array
from dntest.data.images import resized, to_bytes

LONGEST_SIDE = 160
LONGEST_LOSSLESS_SIDE = 64


@dataclass(frozen=True)
class Picture:
    caption: str
    address: str


def data_address(content: bytes, kind: str = "png") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def picture(caption: str, image: Array, longest_side: int = LONGEST_SIDE) -> Picture:
    colours = image if image.shape[2] == 3 else image.mean(axis=2, keepdims=True).repeat(3, axis=2)
    longest = max(image.shape[:2])
    height, width = (max(1, round(side * min(1, longest_side / longest))) for side in image.shape[:2])
    kind, content = "png" if longest <= LONGEST_LOSSLESS_SIDE else "jpeg", io.BytesIO()
    Image.fromarray(to_bytes(resized(np.clip(colours, 0, 1), height, width, "area"))).save(content, kind, quality=85)
    return Picture(caption, data_address(content.getvalue(), kind))


def overlay(caption: str, image: Array, heat: Array) -> Picture:
    if not heat.any():
        return picture(f"{caption}: blank map", image * 0.5)
    return picture(caption, 0.4 * image.mean(axis=2, keepdims=True) + 0.6 * colormaps["inferno"](heat)[..., :3])
