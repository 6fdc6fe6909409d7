"""Occlusion (Zeiler and Fergus 2014): cover each patch of the image in turn, and see how far the prediction drops.

It needs only the model's outputs, so it works with every backend. We fill a patch with the image's mean colour, where
the paper uses grey.
"""

from itertools import product
from typing import Literal

import numpy as np
from pydantic import Field

from dntest.core.arrays import Inputs, Maps, batch_slices, flatten
from dntest.core.config import Fraction
from dntest.methods.context import Context
from dntest.methods.explainers.base import Explainer


class Occlusion(Explainer):
    """Scores each pixel by how much the prediction drops when a patch over it is covered. It needs no layers."""

    method: Literal["occlusion"] = "occlusion"

    patch: Fraction = Field(default=0.2, ge=0.02)
    """The side of a patch, as a fraction of the image's. Patches overlap by half, so 0.2 takes about 80 predictions."""

    def explain(self, inputs: Inputs, context: Context) -> Maps:
        patches = list(product(*map(self._windows, inputs.shape[1:3])))
        uncovered = context.model.predict(inputs)
        focus = context.task.output_format.centred(context.task.gradients.focus(uncovered))
        maps, covers = np.zeros(inputs.shape[:3], dtype=np.float32), np.zeros(inputs.shape[1:3])
        for patch in patches:
            covers[patch] += 1
        for image, saliency, before, weights in zip(inputs, maps, uncovered, focus, strict=True):
            fill = image.mean(axis=(0, 1))
            for rows in batch_slices(len(patches), context.form.batch_size):
                covered = np.repeat(image[None], len(patches[rows]), axis=0)
                for copy, patch in zip(covered, patches[rows], strict=True):
                    copy[patch] = fill
                outputs = context.model.predict(covered)
                drops = (
                    flatten(
                        before - context.task.output_format.aligned(outputs, np.broadcast_to(before, outputs.shape))
                    )
                    @ weights.ravel()
                )
                for drop, patch in zip(drops, patches[rows], strict=True):
                    saliency[patch] += drop
            saliency[:] = np.maximum(np.nan_to_num(saliency / covers), 0)
            saliency /= saliency.max() or 1
        return maps

    def _windows(self, side: int) -> list[slice]:
        size = max(1, round(self.patch * side))
        starts = np.linspace(0, side - size, -(-2 * (side - size) // size) + 1).round().astype(int)
        return [slice(start, start + size) for start in np.unique(starts)]
