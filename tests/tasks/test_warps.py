"""Boxes and masks move exactly as the pixels do, under every generator that moves pixels."""

import cv2
import numpy as np
import pytest

from dntest.data.images import ImageModality
from dntest.data.resizing import fit_image, frame_of
from dntest.methods.context import Context
from dntest.methods.generators import GENERATORS
from dntest.methods.generators.base import Sources
from dntest.tasks import Detection, Segmentation
from dntest.tasks.annotations import as_targets
from dntest.tasks.detection.boxes import Boxes
from dntest.tasks.segmentation import masks

HEIGHT, WIDTH, COUNT = 90, 140, 8
GEOMETRIC = [name for name, method in GENERATORS.items() if getattr(method, "moves_pixels", False)]


def boxes(*corners):
    flags = np.zeros(len(corners), dtype=bool)
    return Boxes(np.array(corners), np.arange(len(corners)), np.full(len(corners), 100.0), flags, flags, 1e4)


def generated(name, image):
    sources = Sources(image[None].repeat(COUNT, 0), np.zeros(COUNT), [*map(np.random.default_rng, range(COUNT))])
    return GENERATORS[name](fill="black").generate(sources, Context(Detection(), ImageModality(shape=image.shape), 0))


@pytest.fixture
def ellipse():
    """One that fills the box from (30, 25) to (81, 56)."""
    return cv2.ellipse(np.zeros((HEIGHT, WIDTH, 1), np.float32), (55, 40), (25, 15), 0, 0, 360, 1, -1)


def test_the_geometric_generators_are_these():
    assert set(GEOMETRIC) == {"translation", "rotation", "scale", "shear"}


@pytest.mark.parametrize("name", GEOMETRIC)
def test_a_box_still_bounds_its_object(name, ellipse):
    cases, sides = generated(name, ellipse), [WIDTH, HEIGHT] * 2
    targets = as_targets([boxes(np.divide([30, 25, 81, 56], sides)).as_target()] * COUNT)
    moved = np.array([one["corners"] * sides for one in Detection().warp_targets(targets, cases.warps)])
    seen = np.array([cv2.boundingRect((image > 0.5).astype(np.uint8)) for image in cases.inputs])
    assert moved == pytest.approx(np.hstack([seen[:, :2], seen[:, :2] + seen[:, 2:]]), abs=1.1)
    assert np.ptp(moved, axis=0).max() > 1.5


@pytest.mark.parametrize("name", GEOMETRIC)
def test_a_mask_still_covers_its_object_and_the_fill_is_ignored(name, ellipse):
    cases = generated(name, 0.4 + 0.6 * ellipse)
    targets = as_targets([masks.from_array(ellipse[..., 0].astype(np.uint8))] * COUNT)
    moved = np.array([*map(masks.as_array, Segmentation().warp_targets(targets, cases.warps))])
    seen = np.select([cases.inputs[..., 0] > 0.7, cases.inputs[..., 0] > 0.2], [1, 0], masks.IGNORED)
    assert (moved != seen).mean() < 0.002 and (moved == masks.IGNORED).any()


def test_a_box_that_leaves_the_frame_is_cut_then_ignored_then_dropped():
    shifted = boxes([0.6, 0, 0.8, 1], [0.66, 0, 0.9, 1], [0.8, 0, 1, 1]).warped(np.array([[1, 0, 0.3], [0, 1, 0]]))
    assert shifted.corners == pytest.approx(np.array([[0.9, 0, 1, 1], [0.96, 0, 1, 1]]))
    assert shifted.ignored.tolist() == [False, True] and shifted.areas[0] == pytest.approx(50)


@pytest.mark.parametrize("loader", ["keras", "pillow"])
@pytest.mark.parametrize("aspect", ["stretch", "crop", "pad", "letterbox"])
def test_the_frame_is_where_resizing_puts_the_image(aspect, loader, ellipse):
    settings = aspect, loader, 0.8 if aspect == "crop" else 1
    fitted, frame = (
        fit_image(ellipse, 200, 240, "bilinear", *settings),
        np.array(frame_of((HEIGHT, WIDTH), 200, 240, *settings)),
    )
    left, top, width, height = cv2.boundingRect((fitted > 0.5).astype(np.uint8))
    corners = np.array([[left, top], [left + width, top + height]]) / [240, 200]
    assert (frame[:2] + corners * (frame[2:] - frame[:2])).ravel() == pytest.approx([30, 25, 81, 56], abs=0.8)
    assert fitted[0, 0, 0] == pytest.approx(114 / 255 if aspect == "letterbox" else 0)
