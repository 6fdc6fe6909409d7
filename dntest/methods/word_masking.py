"""Predictions on copies of a text in which one word is masked or replaced."""

from collections.abc import Iterator, Sequence

import numpy as np

from dntest.core.arrays import Inputs, Outputs
from dntest.data.texts import MAX_WORDS, UNKNOWN, TokenizedText, as_batch
from dntest.methods.context import Context


def predict_masked(texts: Inputs, context: Context) -> Iterator[Outputs]:
    """Yield for each text the outputs with each of its first `MAX_WORDS` words masked, one row per word."""
    for text in map(TokenizedText, texts):
        yield predict_swaps(text, [(index, UNKNOWN) for index in range(min(len(text.words), MAX_WORDS))], context)


def predict_swaps(text: TokenizedText, swaps: Sequence[tuple[int, str]], context: Context) -> Outputs:
    """Return one row of outputs per swap, which is a word's index and its replacement."""
    return np.asarray(context.model.predict(as_batch(text.replaced({index: word}) for index, word in swaps)))
