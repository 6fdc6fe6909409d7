"""Class activation maps: a weighted sum of a layer's channels. The methods differ only in the weights.

All explain the predicted class's logit, since a saturated probability has no gradient.
"""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, Literal

import numpy as np

from dntest.arrays import Array, Inputs, Maps, chunks, softmax
from dntest.context import Context
from dntest.data.images import resized
from dntest.explainers.base import Explainer

if TYPE_CHECKING:
    from dntest.models.interface import Features, Model


class Cam(Explainer):
    needs = ("layers",)

    layer: str | None = None
    """By default the last convolution, after its activation. A nested layer is `base/name`, or just `name`."""

    @abstractmethod
    def weights(self, features: Features, inputs: Inputs, context: Context) -> Array:
        """(n, channels)."""

    def check(self, model: Model) -> None:
        model.feature_layer(self.layer)

    def describe(self, context: Context) -> str:
        return f"layer {context.model.feature_layer(self.layer)}"

    def explain(self, inputs: Inputs, context: Context) -> Maps:
        maps = np.zeros(inputs.shape[:3], dtype=np.float32)
        if len(inputs):
            layer = context.model.feature_layer(self.layer)
            features = context.model.features(inputs, layer, context.task.focus)
            coarse = np.einsum("nhwc,nc->nhw", features.maps, self.weights(features, inputs, context))
            for at, support in enumerate(np.maximum(np.nan_to_num(coarse), 0)):
                maps[at] = _stretched(resized(support[..., None], *inputs.shape[1:3]))[..., 0]
        return maps


class GradCam(Cam):
    """Grad-CAM (Selvaraju et al. 2017): a channel weighs as much as its mean gradient."""

    method: Literal["gradcam"] = "gradcam"

    def weights(self, features: Features, inputs: Inputs, context: Context) -> Array:
        return np.asarray(features.gradient.mean(axis=(1, 2), dtype=np.float64))


class GradCamPlusPlus(Cam):
    """Grad-CAM++ (Chattopadhay et al. 2018): positive gradients, each weighted by higher derivatives."""

    method: Literal["gradcam_plus_plus"] = "gradcam_plus_plus"

    normalise: bool = False
    """Scale each channel's coefficients to sum to one, as tf-keras-vis does. That sum can come close to zero."""

    def weights(self, features: Features, inputs: Inputs, context: Context) -> Array:
        gradient = features.gradient.astype(np.float64)
        # The paper's G^2 / (2 G^2 + G^3 * sum A), with G^2 cancelled.
        below = 2 + gradient * features.maps.sum(axis=(1, 2), keepdims=True)
        alpha = _ratio(gradient != 0, below)
        if self.normalise:
            alpha = _ratio(alpha, alpha.sum(axis=(1, 2), keepdims=True))
        return np.asarray((alpha * np.maximum(gradient, 0)).sum(axis=(1, 2)))


class ScoreCam(Cam):
    """Score-CAM (Wang et al. 2020): a channel weighs as much as the input scores when masked by it."""

    method: Literal["scorecam"] = "scorecam"

    weighting: Literal["softmax", "probability"] = "softmax"
    """A softmax of the masked inputs' logits across the channels; or their probabilities, as in tf-keras-vis."""

    def weights(self, features: Features, inputs: Inputs, context: Context) -> Array:
        focus = context.task.focus(context.model.predict(inputs))
        scores = np.empty((len(inputs), features.maps.shape[3]))
        for at, (image, maps) in enumerate(zip(inputs, features.maps, strict=True)):
            # OpenCV resizes at most 128 channels at once.
            for channels in chunks(maps.shape[2], min(128, context.form.batch_size)):
                masks = _stretched(resized(maps[..., channels], *image.shape[:2]))
                masked = masks.transpose(2, 0, 1)[..., None] * image
                outputs = context.model.predict(masked)
                by_logit = self.weighting == "softmax"
                scores[at, channels] = outputs @ focus[at] if by_logit else softmax(outputs)[:, focus[at].argmax()]
        return softmax(scores) if self.weighting == "softmax" else scores


def _ratio(above: Array, below: Array) -> Array:
    """Zero where `below` is."""
    return np.asarray(np.divide(above, below, out=np.zeros(above.shape), where=below != 0))


def _stretched(maps: Array) -> Array:
    """Each channel of (height, width, channels) scaled to 0-1. A constant one becomes 0."""
    raised = maps - maps.min(axis=(0, 1))
    return _ratio(raised, raised.max(axis=(0, 1))).astype(np.float32)
