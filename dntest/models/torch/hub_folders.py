"""Models in the folders that timm and Hugging Face save. Nothing is downloaded, and no code in a folder runs."""

import inspect
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from dntest.core.console import suppress_stderr
from dntest.core.errors import DntestError, short_message
from dntest.models.backend import Backend, Published
from dntest.models.exported import import_runtime
from dntest.models.torch import EXTRA, LOCAL
from dntest.models.torch.copying import choose_device
from dntest.models.torch.module_backend import TorchBackend
from dntest.models.torch.processors import PROCESSOR_FILES, open_processor
from dntest.models.torch.text_classifier import TextClassifier

TASKS = {
    "ImageClassification": None,
    "SequenceClassification": None,
    "ObjectDetection": "detection",
    "SemanticSegmentation": "segmentation",
}
"""By how the name of a Hugging Face architecture ends."""
PADDING_TOLERANCE = 0.02
"""How far from zero the padding of a normalised image may lie, once it is rounded to 8 bits."""
PROBE_SIZE = 64, 64
TOKENIZER_FILES = ("tokenizer.json", "vocab.*", "*.model")


def open_folder(folder: Path, config: Mapping[str, Any], device: str | None) -> Backend:
    is_timm, architectures = "pretrained_cfg" in config, " ".join(config.get("architectures") or ())
    if not ((kind := next((one for one in TASKS if f"For{one}" in architectures), None)) or is_timm):
        raise DntestError(
            f"the folder holds {architectures or 'a model'}, which is no classifier, detector or semantic segmenter."
        )
    library = import_runtime("timm" if is_timm else "transformers", *EXTRA)
    try:
        if is_timm or kind is None:
            return _timm_model(library, folder, config, device)
        if kind == "SequenceClassification":
            backend = _text_model(library, folder, config, device)
        else:
            backend = _image_model(library, folder, config, kind, device)
    except DntestError:
        raise
    except Exception as error:
        raise DntestError(f"the folder cannot be loaded ({short_message(error)}). Save it again.") from error
    is_multilabel = config.get("problem_type") == "multi_label_classification"
    backend.published = backend.published._replace(task="multilabel" if is_multilabel else TASKS[kind])
    return backend


def _timm_model(timm: Any, folder: Path, config: Mapping[str, Any], device: str | None) -> Backend:
    backend = TorchBackend(timm.create_model(f"local-dir:{folder}", pretrained=True), device)
    names = config.get("label_names") or ()
    names = [names[index] for index in sorted(names, key=int)] if isinstance(names, Mapping) else names
    return _with_scaling(backend, folder, config, _distinct(names))


def _image_model(transformers: Any, folder: Path, config: Mapping[str, Any], kind: str, device: str | None) -> Backend:
    module = _weights(transformers, kind, folder, config)
    takes_mask = kind == "ObjectDetection" and "pixel_mask" in inspect.signature(module.forward).parameters
    backend = (MaskedDetector if takes_mask else TorchBackend)(module, device)
    return _with_scaling(backend, folder, config, _classes(module.config))


def _with_scaling(backend: Backend, folder: Path, config: Mapping[str, Any], classes: Sequence[str]) -> Backend:
    processor = open_processor(folder, config, None, PROBE_SIZE, takes_grey=backend.input_shape[2:] == (1,))
    files = filter(Path.is_file, (folder / name for name in PROCESSOR_FILES))
    reduces = any(re.search(rb'"(do_)?reduce_labels"\s*:\s*true', file.read_bytes()) for file in files)
    backend.published = Published(processor.scaling if processor else None, classes, reduce_labels=reduces)
    return backend


class MaskedDetector(TorchBackend):
    """A detector such as DETR, which is told where the padding lies, and gives boxes in fractions of the rest."""

    def _run_module(self, batch: Any) -> Any:
        is_image = batch.detach().abs().amax(dim=1) > PADDING_TOLERANCE
        # Padding lies only below and to the right of the image.
        rows, columns = (is_image.any(dim=axis).flip(1).cummax(dim=1).values.flip(1) for axis in (2, 1))
        rows[:, 0] = columns[:, 0] = True
        found = self.module(batch, pixel_mask=(rows[:, :, None] & columns[:, None]).long())
        shares = torch.stack([columns.float().mean(dim=1), rows.float().mean(dim=1)], dim=1)
        found.pred_boxes = found.pred_boxes * shares.repeat(1, 2)[:, None]
        return found


def _text_model(transformers: Any, folder: Path, config: Mapping[str, Any], device: str | None) -> Backend:
    if not any(file for pattern in TOKENIZER_FILES for file in folder.glob(pattern)):
        raise DntestError("the folder has no tokenizer. Save that there too, with `tokenizer.save_pretrained`.")
    module = _weights(transformers, "SequenceClassification", folder, config).to(choose_device(device)).eval()
    backend = TextClassifier(module, transformers.AutoTokenizer.from_pretrained(folder, **LOCAL))
    backend.published, backend.device = Published(classes=_classes(module.config)), device
    return backend


def _weights(transformers: Any, kind: str, folder: Path, config: Mapping[str, Any]) -> Any:
    load, options = getattr(transformers, f"AutoModelFor{kind}").from_pretrained, {}
    if backbone := _named_backbone(config):
        options["config"] = transformers.AutoConfig.for_model(**{**config, "backbone_config": backbone})
    with suppress_stderr():  # Its progress bar.
        module, loading = load(folder, use_safetensors=True, output_loading_info=True, **options, **LOCAL)
    if missing := sorted(loading["missing_keys"]):
        raise DntestError(f"the folder lacks {len(missing)} weights, such as {missing[0]}, which would be random.")
    return module


def _named_backbone(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the configuration of a backbone that the folder only names, which Hugging Face would seek on the Hub."""
    if not config.get("backbone") or config.get("backbone_config"):
        return {}
    if not config.get("use_timm_backbone", True):
        raise DntestError(
            f"the folder only names its backbone, {config['backbone']}, and dntest downloads nothing. "
            "Load it with Transformers 5, and save it again."
        )
    options = config.get("backbone_kwargs")
    return {"model_type": "timm_backbone", "backbone": config["backbone"], **options} if options else {}


def _classes(config: Any) -> list[str]:
    names = [config.id2label[index] for index in sorted(config.id2label)]
    return [] if names[0] == "LABEL_0" else _distinct(names)


def _distinct(names: Sequence[str]) -> list[str]:
    """Add its index to each name that stands twice, as ImageNet's crane does: a bird, and a machine."""
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} ({index})" for index, name in enumerate(names)]
