"""Pretrained encoders from Hugging Face, such as DINOv2 for images, MiniLM for texts, or SigLIP for both."""

import inspect
import os
from functools import cached_property, partial
from typing import Any
from unittest import mock

import numpy as np
import torch

from dntest.core.arrays import Array, Inputs, batch_slices
from dntest.core.console import suppress_stderr
from dntest.core.errors import DntestError, short_message
from dntest.data.image_transform import ImageTransform, Levels
from dntest.models.config import EncoderSettings
from dntest.models.exported import import_runtime
from dntest.models.torch import EXTRA
from dntest.models.torch.copying import choose_device
from dntest.models.torch.text_classifier import USUAL_TOKENS, token_batches, token_limit

BATCH_SIZE = 16
PROBE_SIZE = 64, 64


class Encoder:
    """Turns inputs into embeddings. Only `.safetensors` weights are read, and no code of the model's own runs."""

    def __init__(self, settings: EncoderSettings) -> None:
        self._settings = settings
        self._module = self._load("AutoModel", use_safetensors=True).to(choose_device(None)).eval()

    @property
    def is_image_text(self) -> bool:
        """Whether it embeds images and texts in one space, as CLIP and SigLIP do."""
        return hasattr(self._module, "get_text_features") and hasattr(self._module, "get_image_features")

    def embed(self, inputs: Inputs) -> Array:
        """Return an embedding of shape (n, features) for a batch of images or of texts, which must not be empty."""
        are_texts = inputs.dtype == object
        if not self.is_image_text and are_texts != (self._module.main_input_name == "input_ids"):
            raise DntestError(f"{self._settings.source} cannot embed {'texts' if are_texts else 'images'}.")
        with torch.inference_mode():
            if are_texts:
                length = min(token_limit(self._module, self._tokenizer), USUAL_TOKENS)
                # SigLIP reads its last token, and was trained on texts that are padded to the full length.
                batches = token_batches(inputs, self._module, self._tokenizer, length, fills=self.is_image_text)
                pieces = list(map(self._embed_tokens, batches))
            else:
                pieces = [self._embed_images(inputs[rows]) for rows in batch_slices(len(inputs), BATCH_SIZE)]
        return np.asarray(torch.cat(pieces).flatten(1).float().cpu().numpy())

    def _embed_images(self, images: Inputs) -> Any:
        size, (black, white, is_bgr, _) = self._image_settings
        x = torch.tensor(images, device=self._module.device).permute(0, 3, 1, 2)[:, :3].expand(-1, 3, -1, -1)
        # The whole image is stretched, where the encoder's own processor may crop: a fault can lie at the edge.
        x = torch.nn.functional.interpolate(x, size, mode="bicubic", antialias=True).clamp(0, 1)
        black, white = (x.new_tensor(level)[:, None, None] for level in (black, white))
        x = (black + (white - black) * (x.flip(1) if is_bgr else x)).to(self._module.dtype)
        run = self._module.get_image_features if self.is_image_text else self._module.forward
        can_resize = self._settings.size and "interpolate_pos_encoding" in inspect.signature(run).parameters
        found = run(pixel_values=x, **({"interpolate_pos_encoding": True} if can_resize else {}))
        if self._reads_class_token and found.last_hidden_state.ndim == 3:
            return found.last_hidden_state[:, 0]
        if (pooled := found.get("pooler_output")) is not None:
            return pooled
        return found.last_hidden_state.mean(dim=(2, 3) if found.last_hidden_state.ndim == 4 else 1)

    def _embed_tokens(self, tokens: Any) -> Any:
        if self.is_image_text:
            return self._module.get_text_features(**tokens).pooler_output
        mask = tokens.get("attention_mask", torch.ones_like(tokens["input_ids"]))[..., None]
        return (self._module(**tokens).last_hidden_state * mask).sum(1) / mask.sum(1)

    @cached_property
    def _reads_class_token(self) -> bool:
        """Whether it has a class token and no pooling to trust: ViT's is untrained in a classifier's weights."""
        has_token = any(name.endswith(("cls_token", "class_embedding")) for name, _ in self._module.named_parameters())
        return has_token and not self.is_image_text and self._module.config.model_type != "timm_wrapper"

    @cached_property
    def _image_settings(self) -> tuple[tuple[int, ...], Levels]:
        """The height and width that the encoder is fed, and the scaling that its processor applies."""
        call, side = partial(self._load("AutoImageProcessor"), return_tensors="pt"), self._settings.size
        processor = ImageTransform(call, f"the processor of {self._settings.source}", PROBE_SIZE, takes_grey=False)
        return (side, side) if side else processor.shape_for(PROBE_SIZE)[:2], processor.levels

    @cached_property
    def _tokenizer(self) -> Any:
        return self._load("AutoTokenizer")

    def _load(self, auto_class: str, **options: Any) -> Any:
        settings, load = self._settings, getattr(import_runtime("transformers", *EXTRA), auto_class).from_pretrained
        where = {"local_files_only": True} if settings.path else {"revision": settings.revision}
        try:
            # Without this switch, a model that has only pickles is sent to a service that converts it, and the weights
            # come from the pull request which that opens.
            with suppress_stderr(), mock.patch.dict(os.environ, DISABLE_SAFETENSORS_CONVERSION="1"):
                return load(settings.source, trust_remote_code=False, **where, **options)
        except Exception as error:
            hint = "" if settings.path else " For a folder of your own, write `{path: FOLDER}`."
            raise DntestError(f"{settings.source} cannot be loaded ({short_message(error)}).{hint}") from error
