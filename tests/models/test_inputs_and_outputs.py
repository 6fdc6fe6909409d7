"""Ordinary models whose inputs or outputs are not a batch of floats and its logits."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest

from dntest.core.errors import DntestError
from dntest.models.config import ModelSettings
from dntest.models.loading import open_backend
from dntest.tasks import Classification
from tests.support import LINEAR, as_model


def gradient(model, digits):
    return model.gradient(digits.pixels, partial(Classification().gradients.worsening, labels=digits.y)).gradient


def test_a_log_softmax_that_cannot_be_removed_is_not_taken_for_logits(lenet, test):
    with pytest.raises(DntestError, match="needs a logit for each class"):
        as_model(lambda x: np.log(lenet(x)), test.pixels).require_logits()


def test_integer_inputs_have_the_gradients_and_maps_of_their_float_twin(keras, lenet, test):
    few, twin = test.first(6), as_model(lenet, test.pixels)
    network = keras.Sequential([keras.Input((28, 28, 1), dtype="uint8"), keras.layers.Rescaling(1 / 255), lenet])
    model = as_model(network, test.pixels, pixels="0-255")
    assert np.abs(gradient(twin, few)).max() > 0.1
    assert gradient(model, few) == pytest.approx(gradient(twin, few), abs=1e-3)
    ours, theirs = (
        one.features(few.pixels, one.feature_layer(), Classification().gradients.focus) for one in (model, twin)
    )
    assert theirs.gradient.any() and ours.gradient == pytest.approx(theirs.gradient, abs=1e-4)


def test_a_saved_model_with_a_fixed_batch_size_takes_any_and_has_gradients(keras, lenet, test, tmp_path):
    import tensorflow as tf

    lenet.export(tmp_path, verbose=False, input_signature=[tf.TensorSpec((3, 28, 28, 1))])
    model, twin = as_model(open_backend(ModelSettings(path=str(tmp_path))), test.pixels), as_model(lenet, test.pixels)
    few = test.first(7)
    assert model.predict(few.pixels) == pytest.approx(twin.predict(few.pixels), abs=1e-4)
    assert gradient(model, few) == pytest.approx(gradient(twin, few), abs=1e-3)


def test_a_keras_folder_loads(keras, lenet, test, tmp_path):
    keras.saving.save_model(lenet, tmp_path / "model", zipped=False)
    found = open_backend(ModelSettings(path=str(tmp_path / "model"))).forward(test.pixels[:4])
    assert found == pytest.approx(lenet(test.pixels[:4]).numpy(), abs=1e-5)


def test_outputs_that_depend_on_the_batch_get_a_warning(sandbox):
    sandbox.run(model=LINEAR)
    assert "model:batch" not in sandbox.verdict["checks"]
    Path("centred.py").write_text(
        "import toys\ndef load(path):\n    return lambda x, f=toys.load_linear(path): f(x - x.mean(axis=0) / 2)"
    )
    sandbox.run(model=LINEAR | {"load": "centred:load"})
    assert sandbox.verdict["checks"]["model:batch"]["verdict"] == "warn"
