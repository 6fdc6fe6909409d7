"""Class activation maps: a weighted sum of a layer's channels. The methods differ only in the weights.

All explain the predicted class's logit, since a saturated probability has no gradient.
"""

from abc import abstractmethod
from typing import ClassVar, Literal

import numpy as np

from dntest.core.arrays import Array, Inputs, Maps, batch_slices, flatten, softmax
from dntest.data.resizing import resized
from dntest.methods.base import Need
from dntest.methods.context import Context
from dntest.methods.explainers.base import Explainer
from dntest.models.model import Features, Model


class Cam(Explainer):
    needs: ClassVar[tuple[Need, ...]] = ("layers",)

    layer: str | None = None
    """The layer to explain.

    By default, the last features that have a place in the image. A nested layer is `base/name`, or just `name`.
    """

    @abstractmethod
    def weights(self, features: Features, inputs: Inputs, context: Context) -> Array:
        """Return the weight of each channel, as (n, channels)."""

    def features(self, inputs: Inputs, layer: str, context: Context) -> Features:
        return context.model.features(inputs, layer, context.task.gradients.focus)

    def check(self, model: Model) -> None:
        model.feature_layer(self.layer)

    def describe(self, context: Context) -> str:
        target = ", for the log-probability, since the model hides its logits" * context.model.gives_log_probabilities
        return f"layer {context.model.feature_layer(self.layer)}{target}"

    def explain(self, inputs: Inputs, context: Context) -> Maps:
        if not len(inputs):
            return np.zeros(inputs.shape[:3], dtype=np.float32)
        features = self.features(inputs, context.model.feature_layer(self.layer), context)
        coarse = np.einsum("nhwc,nc->nhw", features.maps, self.weights(features, inputs, context))
        return _upsample(np.maximum(np.nan_to_num(coarse), 0), inputs)


class GradCam(Cam):
    """Grad-CAM (Selvaraju et al. 2017): each channel is weighted by its mean gradient."""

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
        denominator = 2 + gradient * features.maps.sum(axis=(1, 2), keepdims=True)
        alpha = _safe_divide(gradient != 0, denominator)
        if self.normalise:
            alpha = _safe_divide(alpha, alpha.sum(axis=(1, 2), keepdims=True))
        return np.asarray((alpha * np.maximum(gradient, 0)).sum(axis=(1, 2)))


class ScoreCam(Cam):
    """Score-CAM (Wang et al. 2020): each channel is weighted by the model's score on the input masked with it."""

    method: Literal["scorecam"] = "scorecam"
    needs = ("activations",)

    weighting: Literal["softmax", "probability"] = "softmax"
    """How the masked inputs' outputs become channel weights.

    `softmax` takes a softmax of their logits across the channels. `probability` uses their probabilities, as tf-keras-
    vis does.
    """

    @property
    def all_needs(self) -> set[Need]:
        return super().all_needs if self.weighting == "softmax" else {*super().all_needs, "classes"}

    def features(self, inputs: Inputs, layer: str, context: Context) -> Features:
        return Features(context.model.feature_maps(inputs, layer), gradient=np.empty(0))

    def weights(self, features: Features, inputs: Inputs, context: Context) -> Array:
        focus = context.task.gradients.focus(unmasked := context.model.predict(inputs))
        channels = features.maps.transpose(0, 3, 1, 2)
        input_rows = np.repeat(np.arange(len(inputs)), channels.shape[1])
        maps = channels.reshape(-1, *channels.shape[2:])
        by_logit, scores = self.weighting == "softmax", np.empty(len(maps))
        for rows in batch_slices(len(maps), context.form.batch_size):
            masked = inputs[input_rows[rows]]
            masked *= _upsample(maps[rows], inputs)[..., None]
            outputs, wanted = context.model.predict(masked), focus[input_rows[rows]]
            if by_logit:
                scores[rows] = np.vecdot(
                    flatten(context.task.output_format.aligned(outputs, unmasked[input_rows[rows]])), flatten(wanted)
                )
            else:
                scores[rows] = softmax(outputs)[np.arange(len(wanted)), wanted.argmax(axis=1)]
        weights = scores.reshape(len(inputs), -1)
        return softmax(weights) if by_logit else weights


def _safe_divide(numerator: Array, denominator: Array) -> Array:
    """Divide elementwise, giving zero where the denominator is zero."""
    return np.asarray(np.divide(numerator, denominator, out=np.zeros(numerator.shape), where=denominator != 0))


def _upsample(maps: Array, like: Inputs) -> Maps:
    """Resize maps to the inputs' height and width, and min-max scale each to 0-1. A constant map becomes 0."""
    (count, height, width), size = maps.shape, like.shape[1:3]
    # Bilinear resizing is a matrix product along each axis.
    down, across = (
        resized(np.eye(old, dtype=np.float32)[..., None], new, old)[..., 0]
        for old, new in zip((height, width), size, strict=True)
    )
    shifted = (maps - maps.min(axis=(1, 2), keepdims=True)).astype(np.float32)
    large = flatten(down @ (shifted.reshape(-1, width) @ across.T).reshape(count, height, -1))
    large -= large.min(axis=1, keepdims=True)
    large /= np.maximum(large.max(axis=1, keepdims=True), np.finfo(np.float32).tiny)
    return large.reshape(count, *size)
