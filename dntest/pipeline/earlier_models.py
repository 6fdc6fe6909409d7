"""The settings of a baseline or an anchor: what the spec writes, completed from its record or from the later model."""

from pathlib import Path
from typing import Any

from dntest.data.config import ReadOptions
from dntest.models.config import MODEL_CONFIG_KEYS, RESIZING_KEYS, ModelSettings, looks_like_predictions


def has_own_config(settings: ModelSettings) -> bool:
    """Return whether a model is a timm or Hugging Face folder that dntest loads itself, and so describes itself."""
    return settings.load is None and any(Path(settings.name).glob("*.safetensors"))


def could_run_alone(settings: ModelSettings) -> bool:
    """Return whether a model's settings say nothing of a loader, and dntest can open a file of its kind."""
    return "load" not in settings.model_fields_set and (has_own_config(settings) or not settings.may_be_a_folder)


def written_keys(settings: ModelSettings) -> dict[str, Any]:
    return {key: getattr(settings, key) for key in settings.model_fields_set & MODEL_CONFIG_KEYS}


def borrowed(settings: ModelSettings, later: ModelSettings, data: ReadOptions) -> ModelSettings:
    """Return what a model without a record takes from the model after it. The keys under `data` come before those."""
    written, dropped = written_keys(settings), set(data.model_fields_set & {*RESIZING_KEYS, "exif"})
    if has_own_config(later.model_copy(update={**written, "path": settings.path})):
        dropped |= {"pixels", "classes", "transform", *RESIZING_KEYS}
    elif written.get("pixels") and not later.pixels:  # The later model's transform does the scaling.
        dropped |= {"transform"}
    return later.without(dropped).with_defaults(data)


def completed(settings: ModelSettings, inherited: ModelSettings, later: ModelSettings) -> ModelSettings:
    """Return an earlier model's settings, with those that the spec omits taken from the `inherited` ones."""
    written = {key: value for key, value in written_keys(settings).items() if value or key != "pixels"}
    if written.get("transform"):
        inherited = inherited.without({"pixels", *RESIZING_KEYS})
    elif any(written.get(key) for key in RESIZING_KEYS):
        inherited = inherited.without({"transform"})
    device = (settings if "device" in settings.model_fields_set else later).device
    own = {"path": settings.path, "predictions": None, "device": device}
    model = inherited.model_copy(update=written | own)
    is_stored = bool(later.predictions) and model.load is None and looks_like_predictions(Path(settings.name))
    if settings.predictions or is_stored:
        return model.without(MODEL_CONFIG_KEYS - {"classes", "outputs", "layout"}).model_copy(
            update={"predictions": model.path}
        )
    return model
