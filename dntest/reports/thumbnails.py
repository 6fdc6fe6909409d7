"""Inputs as a page shows them: an image as an address that it can embed, and a text as its pieces."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from PIL import Image

from dntest.core.arrays import Array
from dntest.data.images import resized, to_bytes
from dntest.data.texts import TokenizedText

LONGEST_SIDE = 160
LONGEST_LOSSLESS_SIDE = 64
LONGEST_TEXT = 2000
SHADES = 4


@dataclass(frozen=True)
class Picture:
    caption: str
    address: str = ""
    pieces: Sequence[tuple[str, int]] = ()
    """Of a text, each with its shade from 0 to `SHADES`."""

    @property
    def size(self) -> int:
        """About so many bytes of the page."""
        return 100 + len(self.address) + sum(2 * len(piece) + 25 * bool(shade) for piece, shade in self.pieces)


def data_uri(content: bytes, kind: str = "png") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def picture(caption: str, shown: Array | str, longest_side: int = LONGEST_SIDE) -> Picture:
    if isinstance(shown, str):
        return _passage(caption, shown, [])
    colours = shown if shown.shape[2] == 3 else shown.mean(axis=2, keepdims=True).repeat(3, axis=2)
    longest = max(shown.shape[:2])
    height, width = (max(1, round(side * min(1, longest_side / longest))) for side in shown.shape[:2])
    kind, content = "png" if longest <= LONGEST_LOSSLESS_SIDE else "jpeg", io.BytesIO()
    Image.fromarray(to_bytes(resized(np.clip(colours, 0, 1), height, width, "area"))).save(content, kind, quality=85)
    return Picture(caption, data_uri(content.getvalue(), kind))


def overlay(caption: str, shown: Array | str, heat: Array) -> Picture:
    """`heat` is a map in bytes."""
    caption = caption if heat.any() else f"{caption}: blank map"
    if isinstance(shown, str):
        return _passage(caption, shown, np.rint(heat / 255 * SHADES).astype(int).tolist())
    if not heat.any():
        return picture(caption, shown * 0.5)
    return picture(caption, 0.4 * shown.mean(axis=2, keepdims=True) + 0.6 * colormaps["inferno"](heat)[..., :3])


def beside(caption: str, shown: Array | str, source: Array | str) -> list[Picture]:
    """A source and its case. In a text, the changed words are marked."""
    if not (isinstance(shown, str) and isinstance(source, str)):
        return [picture("source", source), picture(caption, shown)]
    changed = [
        2 * (ours != theirs)
        for ours, theirs in zip(TokenizedText(shown).words, TokenizedText(source).words, strict=False)
    ]
    return [_passage("source", source, changed), _passage(caption, shown, changed)]


def _passage(caption: str, text: str, shades: Sequence[int]) -> Picture:
    pieces = TokenizedText(text[:LONGEST_TEXT] + "\u2026" * (len(text) > LONGEST_TEXT)).pieces
    by_piece = {2 * place + 1: shade for place, shade in enumerate(shades)}
    return Picture(caption, pieces=[(piece, by_piece.get(at, 0)) for at, piece in enumerate(pieces)])
