"""Image files: decoding to the pixels that Keras or Pillow would get from it, and encoding without loss."""

import io
import math
import struct
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageOps, PngImagePlugin, UnidentifiedImageError

from dntest.core.arrays import Array
from dntest.core.errors import DntestError, refuse_special_file, short_message
from dntest.data.images import is_eight_bit, to_bytes
from dntest.data.resizing import Loader

MAX_PIXELS = 100_000_000
TOO_LARGE = f"larger than the limit of {MAX_PIXELS:,} pixels"
FORMATS = ("AVIF", "BMP", "GIF", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")

PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # Editors write more XMP than Pillow's default of 1 MB.


class Decoded(NamedTuple):
    pixels: Array
    """(height, width, 1 or 3), as uint8, uint16 or float32."""
    turned: bool
    """Whether an EXIF tag asks for a rotation or a flip."""
    is_jpeg: bool = False
    """Whether it is a JPEG, whose pixels depend on the decoder."""


def require_image_shape(shape: tuple[int, ...]) -> None:
    """Refuse a (height, width, channels) that is empty or too large. Every four channels count as one pixel."""
    height, width, channels = shape
    if 0 in shape:
        raise DntestError("empty")
    if height * width * math.ceil(channels / 4) > MAX_PIXELS:
        raise DntestError(TOO_LARGE)


def decode(source: Path | bytes, apply_exif: bool = False, grey: bool = False, loader: Loader = "keras") -> Decoded:
    """Decode an image file by its content, whatever its suffix. Alpha is dropped, and only the first frame is read."""
    path = source if isinstance(source, Path) else None
    if path:
        refuse_special_file(path)
    try:
        if path and path.suffix == ".npy":
            return Decoded(_load_array(path), turned=False)
        file = io.BytesIO(source) if isinstance(source, bytes) else source
        with warnings.catch_warnings(action="ignore"), Image.open(file, formats=FORMATS) as image:
            require_image_shape((image.height, image.width, 1))
            is_16_bit = image.mode in ("RGB", "RGBA") and any(";16" in str(tile.args) for tile in image.tile)
            turned, is_jpeg = _asks_to_be_turned(image), image.format in ("JPEG", "MPO")
            if is_16_bit:  # Pillow keeps only 8 bits of colour.
                pixels = _decode_with_opencv(source, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH, apply_exif)[
                    ..., ::-1
                ].copy()
            elif turned and apply_exif:
                pixels = _convert(ImageOps.exif_transpose(image), grey)
            elif loader == "keras" and is_jpeg and image.mode in ("L", "RGB"):
                pixels = _decode_jpeg(source, image, grey)
            elif loader == "keras" and image.format == "PNG" and grey and image.mode in ("RGB", "RGBA", "P"):
                # TensorFlow and OpenCV both let libpng make it grey, which heeds the file's gamma.
                pixels = _decode_with_opencv(source, cv2.IMREAD_GRAYSCALE, apply_exif)
            else:
                pixels = _convert(image, grey)
    except FileNotFoundError:
        raise DntestError("a link that leads nowhere" if path and path.is_symlink() else "no such file") from None
    except Image.DecompressionBombError:
        raise DntestError(TOO_LARGE) from None
    except UnidentifiedImageError:
        raise DntestError("not an image" if (path.stat().st_size if path else source) else "empty") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise DntestError(short_message(error)) from None
    return Decoded(np.atleast_3d(pixels), turned, is_jpeg)


def encode(image: Array) -> tuple[bytes, str]:
    """Return the file content and suffix for one image in 0-1: PNG if that is lossless, and otherwise `.npy`."""
    content = io.BytesIO()
    if is_eight_bit(image) and image.shape[2] in (1, 3):
        Image.fromarray(to_bytes(image[..., 0] if image.shape[2] == 1 else image)).save(content, "png")
        return content.getvalue(), ".png"
    np.save(content, image.astype("<f4"))
    return content.getvalue(), ".npy"


def _load_array(path: Path) -> Array:
    mapped = np.lib.format.open_memmap(path, mode="r")
    if mapped.ndim not in (2, 3) or mapped.dtype.kind not in "buif":
        raise DntestError(f"not an image, but {mapped.dtype} of shape {mapped.shape}")
    require_image_shape(np.atleast_3d(mapped).shape)
    return np.array(np.atleast_3d(mapped))


def _asks_to_be_turned(image: Image.Image) -> bool:
    """Return whether an EXIF tag asks for a rotation. A damaged tag does not, and Pillow always turns a TIFF itself."""
    try:
        return image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation, 1) in range(2, 9)
    except (SyntaxError, ValueError, struct.error):
        return False


def _content(source: Path | bytes) -> bytes:
    return source if isinstance(source, bytes) else source.read_bytes()


def _decode_jpeg(source: Path | bytes, image: Image.Image, grey: bool) -> Array:
    """Decode with libjpeg's fast transform, as TensorFlow does. Pillow's differs from it by up to four levels."""
    decode = partial(simplejpeg.decode_jpeg, _content(source), "GRAY" if grey or image.mode == "L" else "RGB", True)
    with suppress(ValueError):
        return np.asarray(decode())
    image.load()  # This raises for a truncated file, but not for the harmless faults that libjpeg only warns of.
    with suppress(ValueError):
        return np.asarray(decode(strict=False))
    return _convert(image, grey)  # simplejpeg takes no warning about the header, however lenient it is told to be.


def _decode_with_opencv(source: Path | bytes, flags: int, apply_exif: bool) -> Array:
    flags |= 0 if apply_exif else cv2.IMREAD_IGNORE_ORIENTATION
    if (pixels := cv2.imdecode(np.frombuffer(_content(source), np.uint8), flags)) is None:
        raise DntestError("damaged")
    return pixels


def _convert(image: Image.Image, grey: bool) -> Array:
    if image.mode.startswith("I;16"):  # Pillow's own conversion would clip these at 255.
        return np.asarray(image).astype(np.uint16)
    if image.mode in ("I", "F"):
        return np.asarray(image)
    return np.asarray(image.convert("L" if grey or image.mode in ("1", "L", "LA") else "RGB"))
