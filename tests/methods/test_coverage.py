import numpy as np
import pytest
from dnn_tip import neuron_coverage as peer
from dnn_tip.surprise import SurpriseCoverageMapper

from dntest.methods.coverage import CRITERIA
from dntest.methods.coverage.base import NO_CELL, BitmapCoverage
from dntest.methods.coverage.neurons import Kmnc, Nbc, Nc, Profile, Snac, Tknc
from dntest.methods.coverage.ngtc import StateCoverage
from dntest.methods.coverage.surprise import Dsc
from tests.support import as_model, fitted_context


def covered(criterion, levels, profile):
    """(inputs, cells)."""
    marks = criterion.cells(levels, profile)
    hit = np.zeros((len(marks), criterion.cells_per_neuron * len(profile.neurons) + 1), dtype=bool)
    np.put_along_axis(hit, marks, True, axis=1)
    return hit[:, :NO_CELL]


@pytest.mark.parametrize(("criterion", "share"), [(Kmnc(k=2), 0.5), (Nbc(), 0.25), (Snac(), 0.5), (Tknc(), 1)])
def test_worked_values(criterion, share):
    profile = Profile({"only": 2}, np.zeros(2), np.ones(2))
    assert covered(criterion, np.array([[0.1, 0.6], [1.2, 1.0]]), profile).any(axis=0).mean() == share


def test_worked_surprise_coverage():
    criterion, tally = Dsc(buckets=4), BitmapCoverage(4)
    marks = criterion.cells(np.array([0.1, 0.2, 1.2, 3]))
    assert tally.add(marks).tolist() == [True, False, True, False]
    assert (tally.coverage, criterion.outside(marks)) == (0.5, 1)


def test_worked_states():
    assert StateCoverage(1).add(np.array([[0], [0.6], [1.2]])).sum() == 2
    assert StateCoverage(1).add(np.array([[0.6], [0], [1.2]])).sum() == 1


def test_neuron_criteria_match_dnn_tip(lenet, train, test):
    model = as_model(lenet, test.pixels)
    widths = model.widths()
    assert list(widths.values()) == [6, 16, 120, 84]
    known, levels = (
        model.traces(one.pixels, *widths).values.astype(float) for one in (train.first(200), test.first(200))
    )
    low, high = known.min(axis=0), known.max(axis=0)
    tiny = [np.full_like(low, 1e-9)]  # The peer takes a value on a corner for one beyond it; the paper does not.
    layers = np.split(levels, np.cumsum(list(widths.values()))[:-1], axis=1)
    for ours, theirs in [
        (Nc(), peer.NAC(0.5)),
        (Kmnc(k=100), peer.KMNC([low], [high], 100)),
        (Nbc(), peer.NBC([low], [high], tiny, 1)),
        (Snac(), peer.SNAC([high], tiny, 1)),
        (Tknc(k=2), peer.TKNC(2)),
    ]:
        hit = covered(ours, levels, Profile(widths, low, high))
        assert hit.any() and (hit != theirs(layers)[1].reshape(hit.shape)).sum() <= 2, ours


def test_surprise_coverage_matches_dnn_tip():
    surprise = np.random.default_rng(0).exponential(size=500)
    marks, theirs = Dsc().cells(surprise)[:, 0], SurpriseCoverageMapper(1000, 2).get_coverage_profile(surprise)
    assert np.array_equal(marks, np.where(theirs.any(axis=1), theirs.argmax(axis=1), NO_CELL))


def test_nc_stretches_each_layer_for_each_input(keras, lenet, test):
    maps = keras.Model(lenet.inputs, lenet.get_layer("conv2").output)(test.pixels[:5]).numpy()
    stretched = maps / maps.max(axis=(1, 2, 3), keepdims=True)
    found = as_model(lenet, test.pixels).traces(test.pixels[:5], "conv2", scaled=True).values
    assert found == pytest.approx(stretched.mean(axis=(1, 2)), abs=1e-5)


@pytest.mark.parametrize("name", CRITERIA)
def test_coverage_never_falls_and_but_for_states_ignores_order_and_repeats(name, train, test, lenet_file):
    criterion = CRITERIA[name](**{"lsc": {"low": -1000, "high": 1e6}}.get(name, {}))  # So few references are sparse.
    context = fitted_context(criterion, *train.first(300), lenet_file)
    marks, ends = criterion.observe(test.pixels[:200], context).hits, set()
    for random in map(np.random.default_rng, range(5)):
        tally, rows = (
            criterion.new_map(context),
            random.permutation(np.append(np.arange(200), random.integers(200, size=50))),
        )
        for batch in np.split(rows, np.sort(random.integers(250, size=12))):
            before, new = tally.coverage, tally.add(marks[batch])
            assert tally.coverage > before if new.any() else tally.coverage == before
        ends.add(tally.coverage)
    assert min(ends) > 0 and (len(ends) == 1 or name == "ngtc")


@pytest.mark.parametrize("criterion", [Nbc(), Snac()], ids=repr)
def test_the_profiled_data_reaches_no_corner(criterion, train, lenet_file):
    context = fitted_context(criterion, *train.first(300), lenet_file)
    assert (criterion.observe(train.pixels[7:100], context).hits == NO_CELL).all()
