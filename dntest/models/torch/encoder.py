"""Pretrained encoders from Hugging Face, such as DINOv2 for images, MiniLM for texts, or SigLIP for both."""

import inspect
from functools import cached_property
from typing import Any

import numpy as np
import torch

from dntest.core.arrays import Array, Inputs, batch_slices
from dntest.core.console import suppress_stderr
from dntest.core.errors import DntestError, short_message
from dntest.models.config import EncoderSettings
from dntest.models.exported import import_runtime
from dntest.models.torch import EXTRA
from dntest.models.torch.module_backend import best_device

BATCH_SIZE = 16
MAX_TOKENS = 512


class Encoder:
    """Turns inputs into embeddings. Only `.safetensors` weights are read, and no code of the model's own runs."""

    def __init__(self, settings: EncoderSettings) -> None:
        self._settings = settings
        self._module = self._load("AutoModel", use_safetensors=True).to(best_device()).eval()

    @property
    def is_image_text(self) -> bool:
        """Whether it embeds images and texts in one space, as CLIP and SigLIP do."""
        return hasattr(self._module, "get_text_features") and hasattr(self._module, "get_image_features")

    def embed(self, inputs: Inputs) -> Array:
        """Return an embedding of shape (n, features) for a batch of images or of texts, which must not be empty."""
        are_texts = inputs.dtype == object
        if not self.is_image_text and are_texts != (self._module.main_input_name == "input_ids"):
            raise DntestError(f"{self._settings.source} cannot embed {'texts' if are_texts else 'images'}.")
        embed = self._embed_texts if are_texts else self._embed_images
        with torch.inference_mode():
            pieces = [embed(inputs[rows]).flatten(1).float().cpu() for rows in batch_slices(len(inputs), BATCH_SIZE)]
        return np.asarray(torch.cat(pieces).numpy())

    def _embed_images(self, images: Inputs) -> Any:
        size, mean, std = self._image_settings
        x = torch.tensor(images, device=self._module.device).permute(0, 3, 1, 2)[:, :3].expand(-1, 3, -1, -1)
        # The whole image is stretched, where the encoder's own processor may crop: a fault can lie at the edge.
        x = torch.nn.functional.interpolate(x, size, mode="bicubic", antialias=True).clamp(0, 1)
        x = ((x - mean) / std).to(self._module.dtype)
        run = self._module.get_image_features if self.is_image_text else self._module.forward
        can_resize = self._settings.size and "interpolate_pos_encoding" in inspect.signature(run).parameters
        found = run(pixel_values=x, **({"interpolate_pos_encoding": True} if can_resize else {}))
        # ViT's pooling layer is untrained in a classifier's weights, so its class token is read instead.
        is_pooled = self.is_image_text or found.last_hidden_state.ndim == 4
        return found.pooler_output if is_pooled else found.last_hidden_state[:, 0]

    def _embed_texts(self, texts: Inputs) -> Any:
        # SigLIP reads its last token, and was trained on texts that are padded to the full length.
        padding = "max_length" if self.is_image_text else "longest"
        length = min(self._tokenizer.model_max_length, MAX_TOKENS)
        tokens = self._tokenizer(
            texts.tolist(), padding=padding, truncation=True, max_length=length, return_tensors="pt"
        ).to(self._module.device)
        if self.is_image_text:
            return self._module.get_text_features(**tokens).pooler_output
        mask = tokens["attention_mask"][..., None]
        return (self._module(**tokens).last_hidden_state * mask).sum(1) / mask.sum(1)

    @cached_property
    def _image_settings(self) -> tuple[tuple[int, ...], Any, Any]:
        """The height and width that the encoder is fed, and the mean and standard deviation of each channel."""
        processor, side = self._load("AutoImageProcessor"), self._settings.size
        own_size = processor(np.zeros((64, 64, 3), np.uint8), return_tensors="pt")["pixel_values"].shape[2:]
        mean, std = torch.tensor([processor.image_mean, processor.image_std], device=self._module.device)
        return (side, side) if side else tuple(own_size), mean[:, None, None], std[:, None, None]

    @cached_property
    def _tokenizer(self) -> Any:
        return self._load("AutoTokenizer")

    def _load(self, auto_class: str, **options: Any) -> Any:
        settings, load = self._settings, getattr(import_runtime("transformers", *EXTRA), auto_class).from_pretrained
        where = {"local_files_only": True} if settings.path else {"revision": settings.revision}
        try:
            with suppress_stderr():  # Its progress bars.
                return load(settings.source, trust_remote_code=False, **where, **options)
        except Exception as error:
            hint = "" if settings.path else " For a folder of your own, write `{path: FOLDER}`."
            raise DntestError(f"{settings.source} cannot be loaded ({short_message(error)}).{hint}") from error
