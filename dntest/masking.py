"""What a model makes of a text without each of its words."""

from collections.abc import Iterator, Sequence

import numpy as np

from dntest.arrays import Inputs, Outputs
from dntest.context import Context
from dntest.data.texts import MOST_WORDS, UNKNOWN, Words, as_batch


def without_each_word(texts: Inputs, context: Context) -> Iterator[Outputs]:
    """For each text, a row for each of its first `MOST_WORDS` words."""
    for text in map(Words, texts):
        yield with_each(text, [(place, UNKNOWN) for place in range(min(len(text.words), MOST_WORDS))], context)


def with_each(text: Words, swaps: Sequence[tuple[int, str]], context: Context) -> Outputs:
    """A row for each swap of one word."""
    return np.asarray(context.model.predict(as_batch(text.replaced({place: word}) for place, word in swaps)))
