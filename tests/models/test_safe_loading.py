"""A Keras 2 file makes dntest import no module that the spec does not name."""

import sys
import zipfile
from importlib import import_module
from pathlib import Path

import pytest

from dntest.core.errors import DntestError
from dntest.models.config import ModelSettings

MODULE = """\
from pathlib import Path
import tf_keras

Path("imported").touch()

class Double(tf_keras.layers.Layer):
    def call(self, x):
        return 2 * x

class Whole(tf_keras.Model):
    def call(self, x):
        return 2 * x

def halve(x):
    return x / 2

class Loss(tf_keras.losses.Loss):
    pass
"""


@pytest.fixture
def save(sandbox, keras, monkeypatch):
    """Saves a model around one layer, or else a subclassed one, and then forgets that `mine` was ever imported."""
    Path("mine.py").write_text(MODULE)
    monkeypatch.syspath_prepend(Path.cwd())
    old, mine = import_module("tf_keras"), import_module("mine")

    def save(make_layer, path="model.keras"):
        model = mine.Whole()
        if make_layer:
            model = old.Sequential([old.Input((4,)), make_layer(old.layers, mine), old.layers.Dense(2, "softmax")])
        model.build((None, 4))
        model.compile(loss=mine.Loss())
        model.save(path)
        sys.modules.pop("mine", None)
        Path("imported").unlink(missing_ok=True)

    return save


def load(**settings):
    from dntest.models.tensorflow.keras_loading import load_keras_file

    return load_keras_file(Path("model.keras"), ModelSettings(**settings))


@pytest.mark.parametrize("consent", [{"imports": ["mine"]}, {"allow_code": True}])
def test_a_module_is_imported_only_with_consent(save, consent):
    save(None)
    with pytest.raises(DntestError, match=r"mine\.Whole.*`imports`"):
        load()
    assert not Path("imported").exists()
    assert type(load(**consent)).__name__ == "Whole"


def test_a_custom_loss_needs_no_consent_since_it_is_never_loaded(save):
    save(lambda layers, mine: layers.Dense(3, "gelu", kernel_regularizer="l2"))
    assert load().output_shape == (None, 2) and not Path("imported").exists()


def test_a_listed_modules_layer_loads(save):
    save(lambda layers, mine: mine.Double())
    assert type(load(imports=["mine"]).layers[0]).__name__ == "Double"


def test_a_listed_modules_activation_loads(save):
    save(lambda layers, mine: layers.Dense(3, mine.halve))
    assert load(imports=["mine"]).layers[0].activation.__name__ == "halve"


@pytest.mark.parametrize(("module", "name"), [("mine", "halve"), ("builtins", "abs"), ("keras.src.backend", "np.abs")])
def test_a_function_from_outside_keras_is_refused(save, module, name):
    save(lambda layers, mine: layers.Dense(3, "tanh"), "plain.keras")
    function = f'{{"class_name": "function", "module": "{module}", "config": "{name}", "registered_name": "{name}"}}'
    with zipfile.ZipFile("plain.keras") as plain, zipfile.ZipFile("model.keras", "w") as edited:
        for member in plain.namelist():
            edited.writestr(member, plain.read(member).replace(b'"tanh"', function.encode()))
    with pytest.raises(DntestError, match=f"refers to {module}.{name}"):
        load()
    assert not Path("imported").exists()


def test_a_file_that_is_both_formats_is_inspected_as_keras_will_read_it(save):
    save(lambda layers, mine: layers.Dense(3), "plain.h5")
    save(None)
    Path("model.keras").write_bytes(Path("plain.h5").read_bytes() + Path("model.keras").read_bytes())
    with pytest.raises(DntestError, match=r"mine\.Whole"):
        load()
    assert not Path("imported").exists()
