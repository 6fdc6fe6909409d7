import numpy as np
import pytest

from dntest.methods.filters.calibration import calibrate, held_out
from tests.support import DATA


def test_worked_reconstruction_probability(keras):
    from dntest.methods.nets.vae import pixel_log_probability

    x, mean, std = (np.array([values]) for values in ([0.0, 1.0], [0.1, 0.8], [0.1, 0.2]))
    assert pixel_log_probability(x, mean, std).numpy() == pytest.approx([1.074146], abs=1e-6)


def test_worked_percentile():
    assert calibrate(np.arange(1, 101), keep=0.99).threshold == pytest.approx(99.01)


def test_worked_best_f1_takes_the_middle_of_the_gap():
    found = calibrate(np.array([1, 2, 3, 6]), 0.99, outliers=np.array([5, 7, 8, 9]))
    assert (found.threshold, found.f1) == pytest.approx((4, 8 / 9))


def test_copies_of_an_input_are_held_out_together():
    chosen = held_out([str(number) for number in range(500)] * 2, seed=0)
    assert np.array_equal(chosen[:500], chosen[500:])
    assert chosen.mean() == pytest.approx(0.2, abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("network", ["dense", "convolutional"])
def test_vae_keeps_its_share_of_unseen_digits_and_drops_inverted_ones(network, sandbox, train, test):
    np.savez("train.npz", **train.first(2000)._asdict())
    np.savez("fresh.npz", x=test.x)
    np.savez("inverted.npz", x=255 - test.x[:100])
    sandbox.run(
        generators={name: {"method": "collected", "path": f"{name}.npz"} for name in ("fresh", "inverted")},
        filters={
            "familiar": {"method": "vae", "keep": 0.9, "epochs": 4, "network": network, "samples": 2, "drop": True}
        },
    )
    suites = sandbox.metrics["suites"]
    assert suites["fresh"]["kept"] == pytest.approx(900, abs=50)
    assert suites["inverted"]["kept"] == 0
    assert suites["test"]["kept"] == suites["test"]["cases"]


def test_outliers_and_validation_data_set_the_threshold(sandbox, test):
    np.savez("validation.npz", x=test.x[500:], y=test.y[500:])
    np.savez("inverted.npz", x=255 - test.x[:100])
    near = {"method": "toys:NearMean", "outliers": "inverted.npz"}
    sandbox.run(data=DATA | {"validation": "validation.npz"}, filters={"near": near})
    figures = sandbox.metrics["filters"]["near"]
    assert (figures["f1"], figures["held_out"]) == (1, 500)
    assert figures["threshold"] > 1.5 * sandbox.cases["filter.near.score"].max()
