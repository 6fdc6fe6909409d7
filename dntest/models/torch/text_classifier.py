"""The backend for a Hugging Face classifier of texts, or of pairs of texts."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from dntest.core.arrays import Array, batch_slices
from dntest.core.errors import DntestError, short_message
from dntest.data.texts import split_pair
from dntest.models.backend import Backend

TEXTS_AT_ONCE = 32
USUAL_TOKENS = 512
MAX_STATED_TOKENS = 10**9
"""A tokenizer that states no length holds a larger number in its place."""


class TextClassifier(Backend):
    """Tokenizes texts, cuts each to the model's length, and masks the padding."""

    kind = "a Hugging Face text classifier"
    takes_pairs = True

    def __init__(self, module: Any, tokenizer: Any) -> None:
        self.module, self._tokenizer, self._length = module, tokenizer, token_limit(module, tokenizer)

    def forward(self, x: Array) -> Array:
        if x.dtype != object:
            raise DntestError("the model takes texts. Set `data.kind: texts`.")
        # Texts of like length share a batch, so that little of it is padding.
        order = np.argsort([len(text) for text in x], kind="stable")
        try:
            with torch.inference_mode():
                batches = token_batches(x[order], self.module, self._tokenizer, self._length)
                logits = torch.cat([self.module(**tokens).logits for tokens in batches])
        except Exception as error:
            raise DntestError(
                f"the model failed on {len(x)} texts ({short_message(error)}). Is the folder's tokenizer its own?"
            ) from error
        return np.asarray(logits.float().cpu().numpy()[np.argsort(order)])


def token_limit(module: Any, tokenizer: Any) -> int:
    """Return the most tokens that both a model and its tokenizer allow."""
    positions = getattr(module.config.get_text_config(), "max_position_embeddings", None) or 0
    for name, table in module.named_modules():
        if name.endswith("position_embeddings") and getattr(table, "padding_idx", None) is not None:
            positions -= table.padding_idx + 1  # RoBERTa counts positions from after the padding's.
            break
    limits = (positions, tokenizer.model_max_length)
    return min((int(limit) for limit in limits if 0 < limit < MAX_STATED_TOKENS), default=USUAL_TOKENS)


def token_batches(texts: Array, module: Any, tokenizer: Any, length: int, fills: bool = False) -> Iterator[Any]:
    """Yield the tokens of texts in batches, or one by one if padding could change the outputs.

    With `fills`, each text is padded to the whole `length`.
    """
    pad_token = getattr(module.config.get_text_config(), "pad_token_id", None)
    is_masked = tokenizer.padding_side == "right" and "attention_mask" in tokenizer.model_input_names
    can_pad = fills or (is_masked and pad_token is not None and pad_token == tokenizer.pad_token_id)
    options = {"padding": "max_length" if fills else can_pad, "truncation": True, "max_length": length}
    for rows in batch_slices(len(texts), TEXTS_AT_ONCE if can_pad else 1):
        batch = [tuple(text) if texts.ndim == 2 else split_pair(text) for text in texts[rows]]
        yield tokenizer(batch, return_tensors="pt", **options).to(module.device)
