"""The transform or the image processor that timm or Hugging Face makes from a model's folder."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from dntest.core.errors import DntestError, short_message
from dntest.data.image_transform import ImageTransform, Size
from dntest.models.exported import import_runtime
from dntest.models.torch import EXTRA, LOCAL

PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
SIZE_SETTINGS = ("size", "crop_size", "pad_size")


def open_processor(
    folder: Path, config: Mapping[str, Any], size: Size | None, probe_size: Size, takes_grey: bool
) -> ImageTransform | None:
    """Return a folder's processor, set to give images of `size` if that is stated. Return None if it has none."""
    if "pretrained_cfg" in config:
        return ImageTransform(_timm_transform(config, size), "timm's transform", probe_size, takes_grey)
    if not any((folder / name).is_file() for name in PROCESSOR_FILES):
        return None
    load = partial(import_runtime("transformers", *EXTRA).AutoImageProcessor.from_pretrained, folder, **LOCAL)

    def wrapped(processor: Any) -> ImageTransform:
        pads = "ForObjectDetection" in " ".join(config.get("architectures") or ())
        call = partial(processor, return_tensors="pt")
        return ImageTransform(call, f"its {type(processor).__name__}", probe_size, takes_grey, pads)

    try:
        processor = load()
    except Exception as error:
        raise DntestError(f"its image processor cannot be loaded ({short_message(error)}). Save it again.") from error
    if size is None or size == (own := wrapped(processor).shape_for(probe_size))[:2]:
        return wrapped(processor)
    factors = {"height": size[0] / own[0], "width": size[1] / own[1]}
    stated = {name: dict(sides) for name in SIZE_SETTINGS if (sides := getattr(processor, name, None))}
    return wrapped(load(**{name: _scaled(sides, factors) for name, sides in stated.items()}))


def _scaled(sides: Mapping[str, int | None], factors: Mapping[str, float]) -> dict[str, int]:
    def factor(key: str) -> float:
        return factors.get(key.removeprefix("max_"), max(factors.values()))

    return {key: round(side * factor(key)) for key, side in sides.items() if side}


def _timm_transform(config: Mapping[str, Any], size: Size | None) -> Callable[..., Any]:
    timm = import_runtime("timm", *EXTRA)
    data = timm.data.resolve_data_config(pretrained_cfg=config["pretrained_cfg"])
    data |= {"input_size": (data["input_size"][0], *size)} if size else {}
    transform: Callable[..., Any] = timm.data.create_transform(**data)
    return transform
