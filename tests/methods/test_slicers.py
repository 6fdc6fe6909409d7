import numpy as np
import pandas as pd
import pytest

from dntest.core.errors import DntestError
from dntest.data.properties import measure_properties
from dntest.data.texts import TextModality, as_batch
from dntest.methods.context import Context
from dntest.methods.slicers import Column, Embedding, Properties
from dntest.methods.slicers.base import Slice, SliceData, checked_slices
from dntest.methods.slicers.conditions import name_of
from dntest.tasks import Classification
from dntest.testing import run_method

CONTEXT = Context(Classification(), TextModality(), seed=0)


def proposed(slicer, metadata=None, properties=None, features=None, classes=None):
    count = len(next(one for one in (metadata, properties, features) if one is not None))
    data = SliceData(np.zeros(count) if classes is None else classes, metadata, properties, features)
    return checked_slices(slicer.slices(data, CONTEXT), count)


def by_name(slices):
    return {name_of(one.conditions, "images"): sorted(one.rows) for one in slices}


@pytest.fixture
def metadata():
    camera = pd.array(["night"] * 30 + ["day"] * 55 + [None] * 10 + ["rare"] * 5, dtype="string")
    return pd.DataFrame({"camera": camera, "site": pd.array([1, 2] * 50, "Int64"), "lux": np.arange(100) / 4})


def test_columns_give_values_ranges_and_pairs(metadata):
    found = by_name(proposed(Column(), metadata))
    assert found["images with camera = night"] == list(range(30))
    assert found["images with no camera"] == list(range(85, 95))
    assert found["images with lux from 2.5 up to 7.5"] == list(range(10, 31))
    assert found["images with site = 2 and camera = night"] == list(range(1, 30, 2))
    assert not any("rare" in name for name in found)
    assert list(by_name(proposed(Column(column="Site"), metadata))) == ["images with site = 1", "images with site = 2"]
    assert not any(" and " in name for name in by_name(proposed(Column(pairs=False), metadata)))


def test_every_slice_holds_just_the_cases_that_its_rule_describes(metadata):
    metadata.loc[::7, "lux"] = np.nan
    for one in proposed(Column(), metadata):
        meets = np.all([condition.holds(metadata[condition.attribute.name]) for condition in one.conditions], axis=0)
        assert sorted(one.rows) == np.flatnonzero(meets).tolist()


def test_properties_by_hand():
    stripes = np.tile([0, 1], (1, 4, 2)).astype(np.float32)[..., None]
    found = measure_properties(np.concatenate([stripes, stripes / 2]))
    assert found["brightness"].tolist() == [0.5, 0.25]
    assert found["contrast"] == pytest.approx([1, 1], rel=0.02) and found["sharpness"] == pytest.approx(
        [4, 4], rel=0.02
    )
    red_and_grey = measure_properties(np.array([[0.8, 0.2, 0.2], [0.5, 0.5, 0.5]], np.float32).reshape(2, 1, 1, 3))
    assert red_and_grey["saturation"] == pytest.approx([0.75, 0], rel=0.01) and red_and_grey["warmth"][0] > 0.7
    assert measure_properties(as_batch(["It's fine, really.", "?"]))["words"].tolist() == [3, 0]


def test_properties_give_both_ends():
    slices = proposed(Properties(), properties=pd.DataFrame({"brightness": np.arange(1000) / 1000, "size": 32.0}))
    dark, bright = ([one for one in slices if one.conditions[0].phrase == word] for word in ("dark", "bright"))
    assert len(dark) + len(bright) == len(slices) and 81 in map(len, (one.rows for one in dark))
    assert all(one.rows.min() == 0 for one in dark) and all(one.rows.max() == 999 for one in bright)


def test_an_embedding_gives_clusters_within_and_across_classes():
    random, cluster, classes = np.random.default_rng(0), np.arange(600) // 80, np.arange(600) % 2
    features = 10 * random.normal(size=(8, 100))[cluster] + random.normal(size=(600, 100))
    found = {frozenset(one.rows.tolist()) for one in proposed(Embedding(), features=features, classes=classes)}
    assert {frozenset(range(80, 160)), frozenset(range(80, 160, 2))} <= found


def test_a_model_without_layers_is_sliced_by_its_outputs(test):
    masks = run_method(Embedding(), *test.first(60), lambda batch: batch.reshape(len(batch), -1)[:, 400:410] - 1)
    assert masks.shape[1] == 60 and masks.sum(axis=1).min() >= 10 and len(masks) > 20


@pytest.mark.parametrize("faulty", [np.arange(20), Slice(np.arange(20) + 90), Slice(np.ones(99, bool)), Slice([0.5])])
def test_a_faulty_slice_is_refused(faulty):
    with pytest.raises(DntestError, match="mask or indexes of 100 cases"):
        checked_slices([faulty], 100)
