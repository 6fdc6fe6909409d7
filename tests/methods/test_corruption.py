import numpy as np
import pytest
from pydantic import ValidationError

from dntest.data.metadata import GROUP
from dntest.methods.generators.corruptions import blurs, weather
from dntest.methods.generators.corruptions.corruption import KINDS, Corruption, corrupt
from dntest.testing import run_method
from tests.support import LINEAR, batches_of

FLAT = np.full((64, 64, 3), 0.5, dtype=np.float32)


def apply(image, kind, severity, seed=0):
    return np.clip(corrupt(np.float32(image), kind, severity, np.random.default_rng(seed)), 0, 1)


def point(side=41):
    image = np.zeros((side, side, 1))
    image[side // 2, side // 2] = 1
    return image


def scene(height=64, width=80):
    clouds = np.dstack([weather.plasma(np.random.default_rng(seed), 128, 1.1) for seed in range(3)])
    return np.rint(255 * clouds[:height, :width]).astype(np.uint8)


def test_the_noises_have_their_stated_size():
    assert apply(FLAT, "gaussian_noise", 2).std() == pytest.approx(0.12, rel=0.03)
    assert apply(FLAT, "shot_noise", 1).std() == pytest.approx(np.sqrt(0.5 / 60), rel=0.03)
    impulses = apply(FLAT, "impulse_noise", 5)
    assert [(impulses == value).mean() for value in (0, 0.5, 1)] == pytest.approx([0.135, 0.73, 0.135], abs=0.015)


def test_brightness_keeps_the_hue():
    brighter = apply([[[0.4, 0.2, 0], [0, 0, 0], [0.9, 0.45, 0.9]]], "brightness", 2)
    assert brighter.ravel() == pytest.approx([0.6, 0.3, 0, 0.2, 0.2, 0.2, 1, 0.5, 1])


def test_contrast_and_pixelate_by_hand():
    assert apply([[[0, 1], [1, 1]]], "contrast", 1).ravel() == pytest.approx([0.3, 1, 0.7, 1])
    assert apply(np.reshape([0, 0.2, 0.4, 1], (1, 4, 1)), "pixelate", 2).ravel() == pytest.approx([0.1, 0.1, 0.7, 0.7])


def test_defocus_spreads_a_point_over_a_disk():
    spread = apply(point(), "defocus_blur", 1)
    assert spread[spread > 1e-4] == pytest.approx([1 / 29] * 29, abs=1e-5)


def test_a_streak_trails_on_one_side():
    weights = np.exp([-2, -0.5, 0])
    assert blurs.streak(np.float32(point(7)), 3, 1, 0)[3].ravel() == pytest.approx(
        [0, *weights / weights.sum(), 0, 0, 0]
    )


def test_glass_equals_a_loop_backwards_through_the_pixels():
    image, reach = np.float32(scene(12, 14)) / 255, 2
    downs, rights = np.random.default_rng(0).integers(-reach, reach, (2, 8, 10))
    expected = image.copy()
    for row, column in reversed(list(np.ndindex(8, 10))):
        y, x = row + reach + 1, column + reach + 1
        expected[y, x] = expected[y + downs[row, column], x + rights[row, column]]
    assert blurs.glass_blur(image, np.random.default_rng(0), 0.01, reach, 1) == pytest.approx(expected)


@pytest.mark.parametrize("kind", KINDS)
def test_severity_five_changes_more_than_one(kind):
    image = scene() / 255
    mild, harsh = (np.mean([(apply(image, kind, one, seed) - image).std() for seed in range(6)]) for one in (1, 5))
    assert 0.003 < mild < harsh


@pytest.mark.parametrize("kind", KINDS)
def test_against_imagecorruptions(kind):
    """The mean change of a pixel, of an edge, and of the brightness."""
    peer = pytest.importorskip("imagecorruptions")
    image = scene()
    np.random.seed(0)

    def effect(images):
        change = np.array(images) - image / 255
        return np.abs(change).mean(), np.abs(np.diff(change, axis=1)).mean(), change.mean()

    for severity in (1, 5):
        repeats = range(60 if kind in ("frost", "fog") else 6)
        theirs = effect([peer.corrupt(image, severity, kind) / 255 for _ in repeats])
        ours = effect([apply(image / 255, kind, severity, seed) for seed in repeats])
        assert ours == pytest.approx(theirs, rel=0.25, abs=0.04 if kind in ("frost", "fog") else 0.005)


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 5, 3), (28, 28, 1), (7, 3, 2), (9, 9, 5), (20, 600, 3)])
def test_any_shape_and_any_number_of_channels(shape):
    images = np.random.default_rng(0).integers(256, size=(2, *shape), dtype=np.uint8)
    images[1] = 0
    assert run_method(Corruption(severity=[1, 5]), images, np.arange(2)).shape == (60, *shape)


def test_a_sweep_names_its_cases_and_each_equals_the_single_one(test):
    (batch,) = batches_of(Corruption(kind=["fog", "snow"], severity=[4, 2]), *test.first(2), None)
    assert batch.source.tolist() == [0] * 4 + [1] * 4 and batch.labels.tolist() == test.y[:2].repeat(4).tolist()
    assert list(zip(*batch.columns.values(), strict=True)) == [("snow", 2), ("snow", 4), ("fog", 2), ("fog", 4)] * 2
    assert np.array_equal(batch.inputs[3::4], run_method(Corruption(kind="fog", severity=4), *test.first(2)))
    assert not np.array_equal(
        batch.inputs[3::4], run_method(Corruption(kind="fog", severity=4), *test.first(2), seed=1)
    )


def test_a_long_sweep_takes_fewer_sources_unless_told_otherwise():
    assert [one.count for one in (Corruption(), Corruption(count=1000), Corruption(kind="fog"))] == [100, 1000, 1000]


@pytest.mark.parametrize("settings", [{"kind": "rain"}, {"kind": []}, {"severity": 0}, {"severity": [1, 6]}])
def test_bad_settings(settings):
    with pytest.raises(ValidationError):
        Corruption(**settings)


def test_a_run_reports_both_models_by_severity(sandbox):
    np.save("earlier.npy", np.roll(np.load("linear.npy"), 1, axis=0))
    sweep = {"method": "corruption", "kind": ["impulse_noise", "fog"], "severity": [1, 5], "count": 50}
    sandbox.run(generators={"bad": sweep}, baseline=LINEAR | {"path": "earlier.npy"})
    every, found = sandbox.cases, sandbox.metrics
    for role, metrics in (("tested", found), ("baseline", found["baseline"])):
        cases, clean = (every[(every["suite"] == suite) & (every["model"] == role)] for suite in ("bad", "test"))
        right, by_kind = ~cases["error"], metrics["corruptions"]["bad"]
        assert by_kind["fog"]["5"] == pytest.approx(right[(cases["kind"] == "fog") & (cases["severity"] == 5)].mean())
        assert by_kind["mean"]["1"] == pytest.approx(right[cases["severity"] == 1].mean())
        sources = ~clean.set_index("case")["error"][cases["source"].unique()]
        assert by_kind["fog"]["0"] == pytest.approx(sources.mean())
        assert metrics["suites"]["bad"]["accuracy"] == pytest.approx(right.mean())
        survives = right.groupby(cases["source"]).all() & sources
        assert metrics["suites"]["bad"]["robustness"] == pytest.approx(survives.mean())
        assert cases.groupby(GROUP).size().tolist() == [4] * 50
    assert found["corruptions"] != found["baseline"]["corruptions"]
    page = (sandbox.results / "report.html").read_text()
    assert "Accuracy on the kept cases of bad" in page and "fog, severity 5" in page
