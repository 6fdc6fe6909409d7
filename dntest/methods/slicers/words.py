from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import AfterValidator, Field

from dntest.core.arrays import Array, Fitted, Inputs
from dntest.data.texts import as_batch
from dntest.methods.context import Context
from dntest.methods.slicers.base import Slice, SliceData, Slicer
from dntest.methods.slicers.conditions import Attribute, in_ranges, tails
from dntest.methods.slicers.embedding import unit_length
from dntest.models.config import EncoderSetting
from dntest.models.torch import open_encoder

Vocabulary = Annotated[
    list[Annotated[str, Field(min_length=1)]],
    Field(min_length=1, max_length=1000),
    AfterValidator(lambda words: list(dict.fromkeys(words))),
]


class Words(Slicer):
    """The cases that best fit each of your words, by an encoder such as SigLIP. The words can then name any slice."""

    method: Literal["words"] = "words"

    encoder: EncoderSetting
    """A pretrained encoder. For images it must embed texts too, as `google/siglip-base-patch16-224` does."""
    words: Vocabulary
    """Words or short phrases for what a case may show, such as `[snow, a crowd, a drawing]`."""

    @property
    def vocabulary(self) -> Sequence[str]:
        return self.words

    def own_files(self) -> Mapping[str, list[Path]]:
        return {"encoder": self.encoder.files}

    def fit(self, context: Context) -> Fitted:
        prompts = (f"a photo of {word}." if context.form.kind == "images" else word for word in self.words)
        return {"words": unit_length(open_encoder(self.encoder).embed(as_batch(prompts)))}

    def measure(self, inputs: Inputs, context: Context) -> Array:
        """Return the cosine similarity of each input to each word."""
        return np.asarray(unit_length(open_encoder(self.encoder).embed(inputs)) @ context.fitted["words"].T)

    def slices(self, data: SliceData, context: Context) -> Iterator[Slice]:
        for index, word in enumerate(self.words):
            values = data.features[:, index].astype(float)
            for condition, rows in in_ranges(values, tails(Attribute("word", word), values, low_end=False)):
                yield Slice(rows, conditions=(condition,))
