"""Models in the folders that timm and Hugging Face save. Nothing is downloaded, and no code in a folder runs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from dntest.core.arrays import Array, batch_slices
from dntest.core.console import suppress_stderr
from dntest.core.errors import DntestError, short_message
from dntest.data.images import ImageModality
from dntest.models.backend import Backend, Published
from dntest.models.config import Scaling
from dntest.models.exported import import_runtime
from dntest.models.preprocessing import ImagePreprocessor
from dntest.models.torch import EXTRA
from dntest.models.torch.module_backend import TorchBackend, best_device

INTERPOLATIONS = {0: "nearest", 2: "bilinear", 3: "bicubic", 4: "area"}
"""By the number that Pillow gives each."""
TASKS = {
    "ImageClassification": None,
    "SequenceClassification": None,
    "ObjectDetection": "detection",
    "SemanticSegmentation": "segmentation",
}
"""By how the name of a Hugging Face architecture ends."""
LOCAL = {"local_files_only": True, "trust_remote_code": False}
TEXTS_AT_ONCE = 32
MAX_MISMATCH = 0.05
"""The largest mean difference from a processor's pixels, in their standard deviations."""
TOKENIZER_FILES = ("tokenizer.json", "vocab.*", "*.model")


def open_folder(folder: Path, config: Mapping[str, Any]) -> Backend:
    is_timm, architectures = "pretrained_cfg" in config, " ".join(config.get("architectures") or ())
    if not ((kind := next((one for one in TASKS if f"For{one}" in architectures), None)) or is_timm):
        raise DntestError(
            f"the folder holds {architectures or 'a model'}, which is no classifier, detector or semantic segmenter."
        )
    library = import_runtime("timm" if is_timm else "transformers", *EXTRA)
    try:
        if is_timm or kind is None:
            return _timm_model(library, folder, config)
        is_text = kind == "SequenceClassification"
        backend = TextClassifier(library, folder) if is_text else _image_model(library, folder, kind)
    except DntestError:
        raise
    except Exception as error:
        raise DntestError(f"the folder cannot be loaded ({short_message(error)}). Save it again.") from error
    is_multilabel = config.get("problem_type") == "multi_label_classification"
    backend.published = backend.published._replace(task="multilabel" if is_multilabel else TASKS[kind])
    return backend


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


def _image_model(transformers: Any, folder: Path, kind: str) -> Backend:
    module = _weights(getattr(transformers, f"AutoModelFor{kind}"), folder)
    backend = TorchBackend(module)
    backend.published = Published(classes=_classes(module.config))
    if not (folder / "preprocessor_config.json").is_file():
        return backend
    processor = transformers.AutoImageProcessor.from_pretrained(folder, **LOCAL)
    if TASKS[kind] and not dict(processor.size).get("height"):  # Its size depends on the image, so the spec gives one.
        backend.published = backend.published._replace(pixels=_read_pixels(processor))
        return backend
    probe = _smooth_image()
    expected = processor(Image.fromarray(probe), return_tensors="pt")["pixel_values"][0].permute(1, 2, 0).numpy()
    backend.input_shape, (pixels, resizing) = expected.shape, _read_processor(processor, expected.shape)
    # Processors differ in many small ways, so the reading is checked against what this one really does.
    form = ImageModality(shape=expected.shape, **resizing)
    fed = ImagePreprocessor(Scaling.model_validate(pixels), form.shape, ()).feed(
        form.preprocess(probe / np.float32(255))[None]
    )
    if np.abs(fed[0] - expected).mean() > MAX_MISMATCH * expected.std():
        backend.published = backend.published._replace(unknown_processor=type(processor).__name__)
    else:
        backend.published = Published(pixels, backend.published.classes, resizing)
    return backend


def _read_processor(processor: Any, shape: tuple[int, ...]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the `pixels`, and the keys under `data`, that a processor's settings suggest."""
    size, side = dict(processor.size), min(shape[:2])
    resizing: dict[str, Any] = {
        "resize": INTERPOLATIONS.get(int(processor.resample), "bicubic"),
        "aspect": "stretch",
        "loader": "pillow",
    }
    if shorter := size.get("shortest_edge"):
        fraction = getattr(processor, "crop_pct", None) or side / shorter
        resizing |= {"aspect": "crop", "crop_fraction": min(1, fraction)}
    return _read_pixels(processor), resizing


def _read_pixels(processor: Any) -> dict[str, Any]:
    is_normalised = getattr(processor, "do_normalize", False)
    mean, std = (processor.image_mean, processor.image_std) if is_normalised else ([0], [1])
    pixels: dict[str, Any] = _pixels(mean, std, 1 / processor.rescale_factor if processor.do_rescale else 1)
    return pixels | ({"order": "bgr"} if getattr(processor, "do_flip_channel_order", False) else {})


def _smooth_image() -> Array:
    """Return waves of colour, on which another crop shows clearly and a shift of one pixel hardly at all."""
    down, across = np.mgrid[:300, :600]
    waves = [np.sin(down / 25), np.sin(across / 25), np.sin((down + across) / 35)]
    return np.asarray(127.5 + 120 * np.dstack(waves), dtype=np.uint8)


class TextClassifier(Backend):
    """Tokenizes texts, cuts each to the model's length, and masks the padding."""

    kind = "a Hugging Face text classifier"

    def __init__(self, transformers: Any, folder: Path) -> None:
        if not any(file for pattern in TOKENIZER_FILES for file in folder.glob(pattern)):
            raise DntestError("the folder has no tokenizer. Save that there too, with `tokenizer.save_pretrained`.")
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
    with suppress_stderr():  # Its progress bar.
        module, loading = auto_class.from_pretrained(folder, use_safetensors=True, output_loading_info=True, **LOCAL)
    if missing := sorted(loading["missing_keys"]):
        raise DntestError(f"the folder lacks {len(missing)} weights, such as {missing[0]}, which would be random.")
    return module


def _pixels(mean: Sequence[float], std: Sequence[float], white: float) -> dict[str, Any]:
    """Return a spec's `pixels`, from a mean and a standard deviation on the scale where 1 is the level `white`."""
    return {key: [round(white * one, 6) for one in values] for key, values in (("mean", mean), ("std", std))}


def _classes(config: Any) -> list[str]:
    names = [config.id2label[index] for index in sorted(config.id2label)]
    return [] if names[0] == "LABEL_0" else _distinct(names)


def _distinct(names: Sequence[str]) -> list[str]:
    """Add its index to each name that stands twice, as ImageNet's crane does: a bird, and a machine."""
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} ({index})" for index, name in enumerate(names)]
