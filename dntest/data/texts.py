"""The text modality, and splitting texts into words."""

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
"""The token that masks a word. BERT's tokenizers know it, and to a Keras vocabulary it is out of vocabulary."""
MAX_WORDS = 256
"""Word-level methods read only this many words from the start of a text."""
MASK_STRIDE = 8
PAIR = " \u241f "
"""Joins a pair of texts into one string. The symbol for a unit separator is no word, so no method changes it."""


class TokenizedText:
    """A text split into words, so that some can be replaced while all other characters stay as they are."""

    def __init__(self, text: str) -> None:
        self.pieces = WORD.split(text)
        self.words = self.pieces[1::2]

    def replaced(self, changes: Mapping[int, str]) -> str:
        pieces = self.pieces.copy()
        for index, word in changes.items():
            pieces[2 * index + 1] = word
        return "".join(pieces)

    def max_changes(self, fraction: float) -> int:
        """Return how many words may change: this fraction of them, and at least one."""
        return max(1, int(fraction * len(self.words) + 1e-9))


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
        """Return the fraction of word positions at which each pair of texts differs."""
        pairs = (zip_longest(WORD.findall(one), WORD.findall(other)) for one, other in zip(first, second, strict=True))
        return np.array([np.mean([ours != theirs for ours, theirs in words] or [0]) for words in pairs])

    def nudges(self, amount: float) -> list[Callable[[Inputs], Inputs]]:
        return [partial(_mask_words, first=first) for first in range(MASK_STRIDE)]


def as_batch(texts: Iterable[str]) -> Inputs:
    return np.fromiter(texts, dtype=object)


def split_pair(text: str) -> str | tuple[str, str]:
    """Return the two texts of a pair, or a single text as it is."""
    first, separator, second = text.partition(PAIR)
    return (first, second) if separator else text


def normalize_text(text: str) -> str:
    """Normalise line endings and strip outer whitespace, as a round trip through a CSV would."""
    return re.sub(r"\r\n?", "\n", text).strip()


def _mask_words(texts: Inputs, first: int) -> Inputs:
    split = map(TokenizedText, texts)
    return as_batch(one.replaced(dict.fromkeys(range(first, len(one.words), MASK_STRIDE), UNKNOWN)) for one in split)
