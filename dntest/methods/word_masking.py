"""What a model makes of a text without each of its words."""

from collections.abc import Iterator, Sequence

import numpy as np

from dntest.core.arrays import Inputs, Outputs
from dntest.data.texts import MAX_WORDS, UNKNOWN, TokenizedText, as_batch
from dntest.methods.context import Context


def predict_masked(texts: Inputs, context: Context) -> Iterator[Outputs]:
    """For each text, a row for each of its first `MAX_WORDS` words."""
    for text in map(TokenizedText, texts):
        yield predict_swaps(text, [(place, UNKNOWN) for place in range(min(len(text.words), MAX_WORDS))], context)


def predict_swaps(text: TokenizedText, swaps: Sequence[tuple[int, str]], context: Context) -> Outputs:
    """A row for each swap of one word."""
    return np.asarray(context.model.predict(as_batch(text.replaced({place: word}) for place, word in swaps)))
