import numpy as np
import pytest
from scipy import ndimage

from dntest.methods.generators import transforms


class AtTheLimit:
    """In place of a random stream: always the strongest change."""

    def uniform(self, low, high, size=None):
        return np.full(size, high) if size else high

    def random(self):
        return 0.0

    def normal(self, mean, std, size):
        return np.random.default_rng(0).normal(mean, std, size)


def strongest(transform, image):
    return transform.apply(image.astype(np.float32), AtTheLimit()).reshape(image.shape)


def dot_after(transform):
    """Where a dot 4 right of and 2 below the centre of a 21 x 41 image ends up, as (right, down)."""
    image = np.zeros((21, 41, 1))
    image[12, 24] = 1
    down, right, _ = ndimage.center_of_mass(strongest(transform, image))
    return right - 20, down - 10


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (transforms.Translation(amount=0.1), (4 + 4.1, 2 + 2.1)),
        (transforms.Rotation(degrees=90), (2, -4)),
        (transforms.Scale(amount=0.5), (6, 3)),
        (transforms.Shear(amount=0.5), (5, 2)),
    ],
    ids=lambda value: getattr(value, "method", ""),
)
def test_warp_moves_a_dot(transform, expected):
    assert dot_after(transform) == pytest.approx(expected, abs=0.05)


def test_brightness_contrast_and_noise():
    grey = np.full((50, 50, 3), 0.5)
    assert strongest(transforms.Brightness(amount=0.2), grey) == pytest.approx(0.7)
    assert strongest(transforms.Contrast(amount=0.2), grey) == pytest.approx(0.6)
    assert strongest(transforms.Noise(amount=0.1), grey).std() == pytest.approx(0.1, rel=0.05)


def test_blur_matches_scipy(test):
    image = test.pixels[0]
    expected = ndimage.gaussian_filter(image, (1.4, 1.4, 0), mode="mirror")
    assert strongest(transforms.Blur(amount=0.05), image) == pytest.approx(expected, abs=1e-3)


def test_fill():
    white = np.ones((10, 10, 1))
    assert strongest(transforms.Translation(amount=0.2), white).min() == 1
    assert strongest(transforms.Translation(amount=0.2, fill="black"), white).sum() == 64
