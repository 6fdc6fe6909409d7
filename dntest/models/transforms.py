"""From a model's settings to its own transform: the user's function, or the processor in its folder."""

from pathlib import Path

from dntest.core import user_code
from dntest.core.errors import DntestError
from dntest.data.image_transform import ImageTransform, Size
from dntest.models import torch
from dntest.models.config import ModelSettings


def open_transform(settings: ModelSettings, probe_size: Size, takes_grey: bool) -> ImageTransform | None:
    """Return the model's own transform, if it has one. It is tried on images of `probe_size`."""
    if settings.transform is None:
        size = (settings.size[0], settings.size[1]) if settings.size else None
        return None if settings.load else torch.open_processor(Path(settings.name), size, probe_size, takes_grey)
    with user_code.imported_from(settings.code_root):
        function = user_code.resolve(settings.transform)
    if not callable(function):
        raise DntestError(f"{settings.transform} must be a function, but is a {type(function).__name__}.")
    return ImageTransform(function, settings.transform, probe_size, takes_grey)
