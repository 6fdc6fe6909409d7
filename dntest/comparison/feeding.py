"""How the user's images become one model's input: by its own transform, or by dntest's resizing."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dntest.comparison.classes import Scanned
from dntest.comparison.stored_model import usual_size
from dntest.core.arrays import Array
from dntest.core.digests import digest_value
from dntest.core.errors import DntestError, format_list
from dntest.data.check_config import Check
from dntest.data.frames import SIZE_COLUMNS
from dntest.data.image_transform import ImageTransform
from dntest.data.images import ImageModality, TransformRecord
from dntest.data.modality import Modality
from dntest.data.resizing import Loader
from dntest.data.scan import DatasetSource
from dntest.data.suite import Suite
from dntest.models.backend import Backend
from dntest.models.config import RESIZING_KEYS, ModelSettings
from dntest.models.preprocessing import image_shape
from dntest.models.transforms import open_transform
from dntest.spec.schema import Spec

COMPARED_IMAGES = 8
MAX_MISMATCH = 1 / 255
"""The largest mean difference from the pixels of a model's own processor that rounding explains."""


def image_modality(
    backend: Backend, settings: ModelSettings, spec: Spec, test: Scanned, loader: Loader
) -> ImageModality:
    origin, table = test
    # Boxes and masks are drawn on one of the two pictures, so there the data decides.
    exif = None if spec.task.has_positions else settings.exif or ("ignore" if spec.data.exif else None)
    common: dict[str, Any] = {"eight_bit": origin.eight_bit, "exif": exif}
    height, width, channels = image_shape(backend.input_shape)
    size = settings.size or backend.published.resizing.get("size")

    is_grey = origin.channels == 1 and (channels == 1 or not origin.in_files) if settings.transform else channels == 1
    rows, columns = usual_size(table)
    if transform := open_transform(settings, (rows, columns), is_grey):
        shapes = {transform.shape_for(size) for size in _extreme_sizes(table[SIZE_COLUMNS].to_numpy(dtype=int))}
        shape = tuple(np.max([*shapes], axis=0).tolist())
        if settings.transform:
            _require_fit(settings, shape, origin)
        if settings.transform or not (
            _replacing_keys(settings) or (size and {one[:2] for one in shapes} != {(*size,)})
        ):
            record = TransformRecord(
                digest=_digest(transform, settings), probe_size=(rows, columns), takes_grey=is_grey
            )
            return ImageModality(shape=shape, loader="pillow", transform=record, **common).with_transform(
                lambda: transform
            )
        size, channels = size or shape[:2], shape[2]

    size = size or ((height, width) if origin.in_files and height and width else origin.size)
    if size is None:
        raise DntestError("it takes any size, and the test images differ in size. State its `size: [height, width]`.")
    if not (origin.in_files and channels in (1, 3)):
        channels = origin.channels
    resizing = {"loader": backend.loader or loader, **backend.published.resizing}
    resizing |= settings.model_dump(include={*RESIZING_KEYS}, exclude_none=True)
    unused = {"size"} if resizing.get("aspect") == "crop" else {"size", "crop_fraction"}
    resizing = {key: value for key, value in resizing.items() if key not in unused}
    return ImageModality(shape=(size[0], size[1], channels), **resizing, **common)


def _extreme_sizes(sizes: Array) -> list[list[int]]:
    """Return the sizes of the tallest, the widest, the largest and the smallest image."""
    measures = (sizes[:, 0] / sizes[:, 1], sizes.prod(axis=1))
    return [sizes[row].tolist() for row in {pick(measure) for measure in measures for pick in (np.argmin, np.argmax)}]


def _replacing_keys(settings: ModelSettings) -> list[str]:
    """Return the stated keys that ask for dntest's resizing, in place of a processor's. That can take a `size`."""
    return [key for key in RESIZING_KEYS[1:] if getattr(settings, key) not in (None, "pillow")]


def _require_fit(settings: ModelSettings, shape: tuple[int, ...], test: DatasetSource) -> None:
    if not test.eight_bit:
        raise DntestError(
            "`transform` is given 8-bit images, and the test data has finer levels. Use `size` and `pixels`."
        )
    if settings.size and (*settings.size,) != shape[:2]:
        raise DntestError(
            f"{settings.transform} gives images of {shape[0]} x {shape[1]}, but this model's `size` is "
            f"{settings.size[0]} x {settings.size[1]}. If the function was changed for a new model, restore it, and "
            "give the new one another name. Otherwise remove `size`."
        )


def _digest(transform: ImageTransform, settings: ModelSettings) -> str:
    own_code = settings.model_copy(update={"load": None, "imports": []}).code_files()
    return digest_value([transform.fingerprint(), [digest_value(file.read_bytes().hex()) for file in own_code]])


def check_input_shape(origin: DatasetSource, form: Modality, settings: ModelSettings) -> None:
    """Raise if an array's images do not have the model's input shape. Image files are converted instead."""
    if origin.in_files or origin.size is None or not isinstance(form, ImageModality) or form.transform:
        return
    if origin.channels != form.shape[2] or (
        origin.size != form.shape[:2] and not (settings.size or origin.reading.size)
    ):
        raise DntestError(
            f"{origin.dataset.path} holds images of shape {(*origin.size, origin.channels)}, but the model is fed "
            f"{form.shape}. Check that it is the right file; `size` resizes arrays."
        )


def resizing_check(backend: Backend, settings: ModelSettings, test: Suite, is_chosen: bool) -> Check | None:
    """Compare the pixels that the spec gives a model with those that its own files ask for.

    A difference fails unless it `is_chosen` for this very model, since a key under `data` may be meant for another.
    """
    form = test.form
    if not isinstance(form, ImageModality) or form.transform:
        return None
    height, width, channels = form.shape
    published = {key: value for key, value in backend.published.resizing.items() if key != "size"}
    preprocess: Callable[[Array], Array]
    if own := open_transform(settings, (height, width), takes_grey=channels == 1):
        keys, name, preprocess = _replacing_keys(settings) or ["size"], own.name, own.pixels
    elif keys := [key for key in published if getattr(form, key) != published[key]]:
        name, preprocess = "its own metadata", form.model_copy(update=published).preprocess
    else:
        return None
    pairs = ((test.one(row), preprocess(test.original(row))) for row in test.evenly_spaced_rows(COMPARED_IMAGES))
    if all(fed.shape == wanted.shape and np.abs(fed - wanted).mean() <= MAX_MISMATCH for fed, wanted in pairs):
        return None
    listed = format_list([f"`{key}`" for key in keys], separator=" and ")
    reason = f"with the spec's {listed}, it gets other pixels than {name} would give it"
    if is_chosen:
        return Check(verdict="warn", reason=reason)
    remedy = (
        f"Write `{keys[0]}: null` for this model, to feed it in its own way; or if that is meant, state its own value"
    )
    return Check(verdict="fail", reason=f"{reason}. {remedy}")
