"""Occlusion (Zeiler and Fergus 2014), a word at a time."""

from typing import Literal

import numpy as np

from dntest.core.arrays import Inputs, Maps
from dntest.methods.context import Context
from dntest.methods.explainers.base import Explainer
from dntest.methods.word_masking import predict_masked


class WordOcclusion(Explainer):
    """Scores each word by how much the prediction drops when the word is replaced with an unknown token."""

    method: Literal["word_occlusion"] = "word_occlusion"
    takes = ("texts",)

    def explain(self, inputs: Inputs, context: Context) -> Maps:
        maps = np.zeros((len(inputs), *context.form.map_shape), dtype=np.float32)
        unmasked = context.model.predict(inputs)
        focus = context.task.output_format.centred(context.task.gradients.focus(unmasked))
        for i, outputs in enumerate(predict_masked(inputs, context)):
            drops = np.maximum((unmasked[i] - outputs) @ focus[i], 0)
            maps[i, : len(drops)] = drops / (drops.max(initial=0) or 1)
        return maps
