import numpy as np
import pytest

from dntest.methods.filters.outlier_exposure import OUTLIER, OutlierExposure
from dntest.methods.generators.search.boundary_augmentation import BoundaryAugmentation, by_age
from tests.support import batches_of, fitted_context


def test_worked_filter_by_age():
    ages = np.repeat([0, 1], [5001, 5000])
    assert np.bincount(ages[by_age(ages, 4000, 0.8, np.random.default_rng(0))]).tolist() == [800, 3200]
    assert np.bincount(ages[by_age(ages[:5101], 4000, 0.8, np.random.default_rng(0))]).tolist() == [3900, 100]


def test_the_corpus_stays_balanced_near_its_sources_and_moves_to_the_boundary(test, lenet, lenet_file):
    method, digits = BoundaryAugmentation(step_size=1, rounds=4, deformation=0.02, growth=1.5), test.first(40)
    batches = batches_of(method, *digits, lenet_file)
    cases, sources = (np.concatenate([getattr(one, key) for one in batches]) for key in ("inputs", "source"))
    ages = np.concatenate([one.columns["age"] for one in batches])
    assert set(np.bincount(digits.y[sources])) <= {4, 5, 6} and len(cases) > 40
    assert np.abs(cases - digits.pixels[sources]).mean(axis=(1, 2, 3)).max() < 0.02
    assert np.array_equal(cases[ages == 0], digits.pixels[sources[ages == 0]])
    own = lenet(cases).numpy()[np.arange(len(cases)), digits.y[sources]]
    assert own[ages > 0].mean() < own[ages == 0].mean() - 0.1


def test_worked_outlier_loss():
    gradient = OutlierExposure().loss_gradient(np.array([[2.0, 1, 0]] * 2), np.array([OUTLIER, 0]))
    shares = np.array([0.665241, 0.244728, 0.090031])
    assert gradient == pytest.approx(np.array([0.5 * (shares - 1 / 3), shares - [1, 0, 0]]), abs=1e-6)


@pytest.mark.slow
def test_exposure_tells_unseen_outliers_from_digits_and_spares_the_model(train, test, lenet, lenet_file):
    context = fitted_context(method := OutlierExposure(), *train.first(2000), lenet_file)
    digits = test.pixels[:300]
    clean, strange = (method.score(inputs, context) for inputs in (digits, 1 - digits))
    assert (strange > np.quantile(clean, 0.95)).mean() > 0.9
    assert np.array_equal(context.model.predict(digits).argmax(axis=1), np.argmax(lenet(digits), axis=1))
