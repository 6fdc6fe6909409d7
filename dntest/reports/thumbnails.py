"""Inputs prepared for an HTML page: an image as a data URI, and a text as pieces that can be highlighted."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

from dntest.core.arrays import Array
from dntest.data.images import to_bytes
from dntest.data.resizing import resized
from dntest.data.texts import TokenizedText

MAX_SIDE = 160
MAX_LOSSLESS_SIDE = 64
MAX_TEXT_LENGTH = 2000
SHADES = 4


@dataclass(frozen=True)
class Picture:
    caption: str
    uri: str = ""
    pieces: Sequence[tuple[str, int]] = ()
    """For a text, its pieces, each with a highlight level from 0 to `SHADES`."""
    layer: str = ""
    """The data URI of the boxes or the mask that lie over the image."""
    classes: tuple[int, ...] = ()
    """The classes whose colours the layer holds."""

    @property
    def size(self) -> int:
        """The approximate number of bytes that this picture adds to the page."""
        text = sum(2 * len(piece) + 25 * bool(shade) for piece, shade in self.pieces)
        return 100 + len(self.uri) + len(self.layer) + text


def data_uri(content: bytes, kind: str = "png") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def picture(caption: str, shown: Array | str, longest_side: int = MAX_SIDE) -> Picture:
    if isinstance(shown, str):
        return _passage(caption, shown, [])
    colours = shown if shown.shape[2] == 3 else shown.mean(axis=2, keepdims=True).repeat(3, axis=2)
    kind, content = "png" if max(shown.shape[:2]) <= MAX_LOSSLESS_SIDE else "jpeg", io.BytesIO()
    pixels = to_bytes(resized(np.clip(colours, 0, 1), *fitted(shown, longest_side), "area"))
    Image.fromarray(pixels).save(content, kind, quality=85)
    return Picture(caption, data_uri(content.getvalue(), kind))


def fitted(image: Array, longest_side: int) -> tuple[int, int]:
    """Return the height and the width of an image's picture."""
    scale = min(1, longest_side / max(image.shape[:2]))
    return max(1, round(image.shape[0] * scale)), max(1, round(image.shape[1] * scale))


def overlay(caption: str, shown: Array | str, heat: Array, side: int = MAX_SIDE) -> Picture:
    """Return an input with a uint8 attribution map drawn over it."""
    caption = caption if heat.any() else f"{caption}, which is blank"
    if isinstance(shown, str):
        return _passage(caption, shown, np.rint(heat / 255 * SHADES).astype(int).tolist())
    if not heat.any():
        return picture(caption, shown * 0.5, side)
    colours = cv2.applyColorMap(resized(heat[..., None], *shown.shape[:2]), cv2.COLORMAP_INFERNO)[..., ::-1] / 255
    return picture(caption, 0.4 * shown.mean(axis=2, keepdims=True) + 0.6 * colours, side)


def beside(caption: str, shown: Array | str, source: Array | str, side: int = MAX_SIDE) -> list[Picture]:
    """Return pictures of a source and of its case. In a text, the changed words are highlighted."""
    if not (isinstance(shown, str) and isinstance(source, str)):
        return [picture("source", source, side), picture(caption, shown, side)]
    changed = [
        2 * (ours != theirs)
        for ours, theirs in zip(TokenizedText(shown).words, TokenizedText(source).words, strict=False)
    ]
    return [_passage("source", source, changed), _passage(caption, shown, changed)]


def _passage(caption: str, text: str, shades: Sequence[int]) -> Picture:
    pieces = TokenizedText(text[:MAX_TEXT_LENGTH] + "\u2026" * (len(text) > MAX_TEXT_LENGTH)).pieces
    by_piece = {2 * word + 1: shade for word, shade in enumerate(shades)}
    return Picture(caption, pieces=tuple((piece, by_piece.get(i, 0)) for i, piece in enumerate(pieces)))
