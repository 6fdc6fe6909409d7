"""Inferring a model's input normalisation, by trying the usual ones on a sample of the test data."""

from typing import Any

import numpy as np

from dntest.data.suite import Suite
from dntest.models.config import ModelSettings
from dntest.models.model import Model
from dntest.models.preprocessing import ImagePreprocessor

PLAIN: dict[str, Any] = {"0-1": "0-1", "0-255": "0-255", "-1 to 1": {"mean": 127.5, "std": 127.5}}
PUBLISHED: dict[int, dict[str, Any]] = {
    1: {"MNIST's mean and std": {"mean": 33.3285, "std": 78.5655}},
    3: {
        "ImageNet's mean and std": {"mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375]},
        "ImageNet's mean, BGR": {"mean": [103.939, 116.779, 123.68], "order": "bgr"},
        "CIFAR-10's mean and std": {"mean": [125.307, 122.95, 113.865], "std": [62.9932, 62.0887, 66.7048]},
    },
}
"""Well-known normalisation constants, by the number of channels."""
DATA_STATISTICS = "the data's mean and std"


def candidate_normalizations(sample: Suite) -> dict[str, Any]:
    """Return the candidate normalisations by name, including the sample's own mean and standard deviation."""
    levels = (255 * batch.astype(np.float64) for batch in sample.batches())
    sums = np.sum([[(batch**power).mean(axis=(1, 2)).sum(axis=0) for power in (1, 2)] for batch in levels], axis=0)
    mean, square = sums / len(sample)
    std = np.sqrt(np.maximum(square - mean**2, 1))
    own = {"mean": mean.round(1).tolist(), "std": std.round(1).tolist()}
    return PLAIN | PUBLISHED.get(len(mean), {}) | {DATA_STATISTICS: own}


def candidates_with_bgr(sample: Suite) -> dict[str, Any]:
    """Return the usual scalings; and for colour images, each also for a model that is fed BGR, as OpenCV reads them."""
    candidates = candidate_normalizations(sample)
    for name, pixels in list(candidates.items()) if sample.one(0).shape[-1] == 3 else ():
        scaling = ModelSettings.model_validate({"pixels": pixels}).pixels
        if scaling and scaling.order == "rgb":
            candidates[f"{name}, as BGR"] = {"mean": scaling.mean[::-1], "std": scaling.std[::-1], "order": "bgr"}
    return candidates


def set_normalization(model: Model, test: Suite, pixels: object) -> None:
    """Set a model's preprocessing to this value of a spec's `pixels`."""
    scaling = ModelSettings.model_validate({"pixels": pixels}).pixels
    assert scaling is not None
    model.feeder = ImagePreprocessor(scaling, test.one(0).shape, model.network.input_shape)
