"""Models in the folders that timm and Hugging Face save. Nothing is downloaded, and no code in a folder runs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dntest.core.arrays import Array, batch_slices
from dntest.core.console import suppress_stderr
from dntest.core.errors import DntestError, short_message
from dntest.models.backend import Backend, Published
from dntest.models.exported import import_runtime
from dntest.models.torch import EXTRA
from dntest.models.torch.module_backend import TorchBackend, best_device

INTERPOLATIONS = {0: "nearest", 2: "bilinear", 3: "bicubic", 4: "area"}
"""By the number that Pillow gives each."""
LOCAL = {"local_files_only": True, "trust_remote_code": False}
TEXTS_AT_ONCE = 32


def open_folder(folder: Path, config: Mapping[str, Any]) -> Backend:
    is_timm, architectures = "pretrained_cfg" in config, " ".join(config.get("architectures") or ())
    if not (is_timm or "ForImageClassification" in architectures or "ForSequenceClassification" in architectures):
        raise DntestError(f"the folder holds {architectures or 'a model'}, which is no image or text classifier.")
    library = import_runtime("timm" if is_timm else "transformers", *EXTRA)
    try:
        with suppress_stderr():  # Its progress bars.
            if is_timm:
                return _timm_model(library, folder, config)
            return (_image_classifier if "Image" in architectures else TextClassifier)(library, folder)
    except DntestError:
        raise
    except Exception as error:
        raise DntestError(f"the folder cannot be loaded ({short_message(error)}). Save it again.") from error


def _timm_model(timm: Any, folder: Path, config: Mapping[str, Any]) -> Backend:
    module = timm.create_model(f"local-dir:{folder}", pretrained=True)
    data, backend = timm.data.resolve_model_data_config(module), TorchBackend(module)
    channels, height, width = data["input_size"]
    backend.input_shape = height, width, channels
    resizing = {"resize": data["interpolation"], "aspect": "crop", "crop_fraction": data["crop_pct"]}
    if data["crop_mode"] != "center":
        resizing = {"resize": data["interpolation"], "aspect": "stretch"}
    classes = _distinct(config.get("label_names") or ())
    backend.published = Published(_pixels(data["mean"], data["std"], 255), classes, resizing | {"loader": "pillow"})
    return backend


def _image_classifier(transformers: Any, folder: Path) -> Backend:
    module = _weights(transformers.AutoModelForImageClassification, folder)
    backend = TorchBackend(module)
    backend.published = Published(classes=_classes(module.config))
    if not (folder / "preprocessor_config.json").is_file():
        return backend
    processor = transformers.AutoImageProcessor.from_pretrained(folder, **LOCAL)
    size, resizing = dict(processor.size), {"resize": INTERPOLATIONS[int(processor.resample)], "loader": "pillow"}
    height, width = (size.get(key) or size["shortest_edge"] for key in ("height", "width"))
    crop: dict[str, Any] = {}
    if getattr(processor, "do_center_crop", False):
        shorter, height, width = min(height, width), processor.crop_size["height"], processor.crop_size["width"]
        crop = {"aspect": "crop", "crop_fraction": min(1, min(height, width) / shorter)}
    elif getattr(processor, "crop_pct", None) and height < 384:  # ConvNeXt's and ResNet's, which stretch from there on.
        crop = {"aspect": "crop", "crop_fraction": processor.crop_pct}
    backend.input_shape = height, width, getattr(module.config, "num_channels", 3)
    mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else ([0], [1])
    white = 1 / processor.rescale_factor if processor.do_rescale else 1
    backend.published = Published(_pixels(mean, std, white), backend.published.classes, resizing | crop)
    return backend


class TextClassifier(Backend):
    """Tokenizes texts, cuts each to the model's length, and masks the padding."""

    kind = "a Hugging Face text classifier"

    def __init__(self, transformers: Any, folder: Path) -> None:
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **LOCAL)
        self._module = _weights(transformers.AutoModelForSequenceClassification, folder).to(best_device()).eval()
        self._length = min(
            self._tokenizer.model_max_length, getattr(self._module.config, "max_position_embeddings", 512)
        )
        self.published = Published(classes=_classes(self._module.config))

    def forward(self, x: Array) -> Array:
        if x.dtype != object:
            raise DntestError("the model takes texts. Set `data.kind: texts`.")
        # Texts of like length share a batch, so that little of it is padding.
        order, pieces = np.argsort([len(text) for text in x], kind="stable"), []
        for rows in batch_slices(len(x), TEXTS_AT_ONCE):
            texts = x[order[rows]].tolist()
            tokens = self._tokenizer(texts, padding=True, truncation=True, max_length=self._length, return_tensors="pt")
            with torch.inference_mode():
                pieces.append(self._module(**tokens.to(self._module.device)).logits.float().cpu().numpy())
        return np.asarray(np.concatenate(pieces)[np.argsort(order)])


def _weights(auto_class: Any, folder: Path) -> Any:
    module, loading = auto_class.from_pretrained(folder, use_safetensors=True, output_loading_info=True, **LOCAL)
    if missing := sorted(loading["missing_keys"]):
        raise DntestError(f"the folder lacks {len(missing)} weights, such as {missing[0]}, which would be random.")
    return module


def _pixels(mean: Sequence[float], std: Sequence[float], white: float) -> dict[str, list[float]]:
    """Return a spec's `pixels`, from a mean and a standard deviation on the scale where 1 is the level `white`."""
    return {key: [round(white * one, 6) for one in values] for key, values in (("mean", mean), ("std", std))}


def _classes(config: Any) -> list[str]:
    names = [config.id2label[index] for index in sorted(config.id2label)]
    return [] if names[0] == "LABEL_0" else _distinct(names)


def _distinct(names: Sequence[str]) -> list[str]:
    """Add its index to each name that stands twice, as ImageNet's crane does: a bird, and a machine."""
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} ({index})" for index, name in enumerate(names)]
