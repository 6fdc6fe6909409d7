import numpy as np

from dntest.methods.explainers.occlusion import Occlusion
from dntest.testing import run_method


def test_occlusion_finds_the_pixels_that_a_callable_reads():
    images = np.zeros((2, 20, 30, 1), dtype=np.float32)
    images[:, 4:8, 20:26], images[:, 12:16, 2:8] = 1, 1

    def model(batch):
        return np.stack([np.zeros(len(batch)), 5 * batch[:, 4:8, 20:26].mean(axis=(1, 2, 3))], axis=1)

    for saliency in run_method(Occlusion(), images, np.ones(2, int), model):
        assert saliency[4:8, 20:26].max() == 1 and not saliency[12:16, 2:8].any()
