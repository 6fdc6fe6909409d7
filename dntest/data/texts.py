"""The form of text inputs, and their words."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np

from dntest.core.arrays import Inputs, Scores
from dntest.core.errors import DntestError
from dntest.data.modality import Modality, Norm, digest

WORD = re.compile(r"(\w+(?:['\u2019]\w+)*)")
UNKNOWN = "[UNK]"
"""Stands in for a word. BERT's tokenizers know it, and a Keras vocabulary has no entry for it."""
MAX_WORDS = 256
"""What looks at each word in turn stops after so many."""
NUDGES = 8


class TokenizedText:
    """A text, cut so that a word can be replaced and all else stay."""

    def __init__(self, text: str) -> None:
        self.pieces = WORD.split(text)
        self.words = self.pieces[1::2]

    def replaced(self, changes: Mapping[int, str]) -> str:
        pieces = self.pieces.copy()
        for place, word in changes.items():
            pieces[2 * place + 1] = word
        return "".join(pieces)

    def allowance(self, share: float) -> int:
        """How many words may change: this share of them, or one."""
        return max(1, int(share * len(self.words) + 1e-9))


class TextModality(Modality):
    kind = "texts"

    @property
    def batch_size(self) -> int:
        return 128

    @property
    def map_shape(self) -> tuple[int, ...]:
        return (MAX_WORDS,)

    def empty(self, count: int) -> Inputs:
        return np.full(count, "", dtype=object)

    def accept(self, made: Inputs, count: int) -> Inputs:
        if len(made) != count or not all(isinstance(text, str) for text in made):
            raise DntestError(f"it must make {count} strings.")
        return as_batch(map(str, made))

    def settle(self, inputs: Inputs) -> Inputs:
        return as_batch(map(normalize_text, inputs))

    def identify(self, original: Any) -> str:
        return digest(original.encode())

    def distance(self, first: Inputs, second: Inputs, norm: Norm) -> Scores:
        """The share of the words that differ."""
        pairs = (zip_longest(WORD.findall(one), WORD.findall(other)) for one, other in zip(first, second, strict=True))
        return np.array([np.mean([ours != theirs for ours, theirs in words] or [0]) for words in pairs])

    def nudges(self, amount: float) -> list[Callable[[Inputs], Inputs]]:
        return [partial(_thinned, first=first) for first in range(NUDGES)]


def as_batch(texts: Iterable[str]) -> Inputs:
    return np.fromiter(texts, dtype=object)


def normalize_text(text: str) -> str:
    """As it comes back from a CSV."""
    return re.sub(r"\r\n?", "\n", text).strip()


def _thinned(texts: Inputs, first: int) -> Inputs:
    cut = map(TokenizedText, texts)
    return as_batch(one.replaced(dict.fromkeys(range(first, len(one.words), NUDGES), UNKNOWN)) for one in cut)
