"""Occlusion (Zeiler and Fergus 2014), a word at a time."""

from typing import Literal

import numpy as np

from dntest.core.arrays import Inputs, Maps
from dntest.methods.context import Context
from dntest.methods.explainers.base import Explainer
from dntest.methods.word_masking import predict_masked


class WordOcclusion(Explainer):
    """A word weighs as much as the prediction loses when the word is unknown."""

    method: Literal["word_occlusion"] = "word_occlusion"
    takes = ("texts",)

    def explain(self, inputs: Inputs, context: Context) -> Maps:
        maps, whole = np.zeros((len(inputs), *context.form.map_shape), dtype=np.float32), context.model.predict(inputs)
        focus = context.task.centred(context.task.focus(whole))
        for at, outputs in enumerate(predict_masked(inputs, context)):
            losses = np.maximum((whole[at] - outputs) @ focus[at], 0)
            maps[at, : len(losses)] = losses / (losses.max(initial=0) or 1)
        return maps
