import numpy as np
import pytest
from scipy.spatial.distance import cdist

from dntest.core.errors import DntestError
from dntest.methods.generators.search.distxplore import DistXplore, sample_per_bin
from dntest.methods.generators.search.mmd import Mmd
from tests.support import batches_of, fit_linear

SMALL = {"population": 20, "tournament": 4, "generations": 15, "mutation_rate": 0.05, "targets": 1}


def discrepancy(suites, points, target):
    measure = Mmd(target)
    return measure.of(suites, placed := measure.centre(points), measure.distances_to_target(placed))


def test_worked_discrepancy():
    assert discrepancy(np.array([[0, 1]]), np.array([[0.0], [1]]), np.array([[2.0], [3]])) == pytest.approx(4.579796)
    assert discrepancy(np.array([[0, 0]]), np.ones((1, 3)), np.ones((4, 3))) == pytest.approx(0)


def test_the_discrepancy_equals_its_definition():
    random = np.random.default_rng(0)
    points, target, suites = (
        random.normal(50, 3, (90, 10)),
        random.normal(52, 2, (30, 10)),
        random.integers(90, size=(200, 20)),
    )
    for suite, found in zip(suites, discrepancy(suites, points, target), strict=True):
        squared = cdist(both := np.vstack([points[suite], target]), both, "sqeuclidean")
        kernel = sum(np.exp(-squared / (squared.sum() / (50 * 49) * 2.0**power)) for power in range(-2, 3))
        assert found == pytest.approx(
            kernel[:20, :20].mean() + kernel[20:, 20:].mean() - 2 * kernel[:20, 20:].mean(), abs=1e-4
        )


def test_one_generation_from_each_interval_that_has_any():
    chosen = sample_per_bin(np.array([5, 4.9, 3.1, 1.05, 1]), 4, np.random.default_rng(0))
    assert [one in group for one, group in zip(chosen, [(3, 4), (2,), (0, 1)], strict=True)] == [True] * 3


@pytest.fixture
def search(train, test):
    weights = fit_linear(train.first(600))

    def run(**settings):
        method = DistXplore(**SMALL | settings)
        batches = batches_of(method, *test.first(150), lambda batch: batch.reshape(len(batch), -1) @ weights)
        return batches, method.summarise([batch.notes for batch in batches]), weights

    return run


def test_each_pair_draws_nearer_and_predicts_only_what_it_mutates(search, test):
    batches, figures, weights = search()
    assert figures["pairs"] == 10 and all(batch.notes["last"] < batch.notes["first"] for batch in batches)
    assert figures["mutants"] < 150 * 20 * (1 + 15 * 0.06)
    assert (
        figures["wrong"] > figures["distinct_errors"] > figures["target_hits"] > 0 and 0 < figures["success_rate"] <= 1
    )
    for batch in batches:
        (label,), (target,) = set(test.y[batch.source]), set(batch.columns["target"])
        assert label != target and len(set(last := batch.source[~batch.columns["witness"]])) == len(last)
        wrong = (batch.inputs.reshape(len(batch.inputs), -1) @ weights).argmax(axis=1) != label
        assert len(batch.notes["broken"]) == wrong.sum() and wrong[batch.columns["witness"]].all()
    assert any(batch.columns["witness"].any() for batch in batches)


def test_it_steers_to_a_value(search):
    least = search()[1]["last_discrepancy"]
    assert search(value=9.0)[1]["last_discrepancy"] > least + 1
    assert search(value=5.0, tolerance=5.0)[1]["mutants"] <= 150 * 20


def test_diversifying_keeps_more_and_reports_its_diversity(search):
    (last, plain, _), (several, diverse, _) = search(), search(goal="diversify")
    assert "diversity" not in plain and 0.3 < diverse["diversity"] <= 1
    assert sum(len(batch.inputs) for batch in several) > 1.3 * sum(len(batch.inputs) for batch in last)


def test_a_population_beyond_the_limit_is_refused(search):
    with pytest.raises(DntestError, match="Lower `population`"):
        search(population=10_000, generations=1000)
