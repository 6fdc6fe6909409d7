"""Every registered method goes through the checks that a plugin's author can run."""

import numpy as np
import pytest
from pydantic import Field, create_model

from dntest.methods.filters import FILTERS
from dntest.methods.generators import GENERATORS
from dntest.methods.prioritizers import PRIORITIZERS
from dntest.plugin import Cases, Filter, Generator
from dntest.spec.schema import SECTIONS
from dntest.testing import check_method, run_method
from tests import toys
from tests.reviews import reviews, save_synonyms

pytestmark = pytest.mark.filterwarnings("error:.*made no case")

OF_FILES = ("collected", "pretrained", "column", "words")
"""These need a file of their own, metadata or an encoder, and their own tests give them that."""
METHODS = {name: cls for known in SECTIONS.values() for name, cls in known.items() if name not in OF_FILES}
FOR_IMAGES = [name for name, cls in METHODS.items() if "images" in cls.takes]
FOR_TEXTS = [name for name, cls in METHODS.items() if "texts" in cls.takes]
QUICK = {"carlini_wagner": {"steps": 5, "searches": 2}, "pgd": {"steps": 3}, "bim": {"steps": 3}, "vae": {"epochs": 1}}
QUICK |= {name: {"steps": 2} for name in ("gan", "dcgan", "acgan", "deepsvdd", "pixelcnn", "dlfuzz")}
QUICK |= {"deepxplore": {"constraint": "occlusion", "patch": 1.0, "steps": 5}}
QUICK["pixelcnn"] |= {"blocks": 1, "channels": 4, "side": 8}
QUICK |= {"sinvad": {"epochs": 1, "generations": 2}, "distxplore": {"population": 4, "generations": 2, "targets": 1}}
QUICK |= {"apgd": {"steps": 5}, "square": {"queries": 20}, "worst_case": {"queries": 20}}
QUICK |= {"fuzz": {"budget": 60}, "boundary_augmentation": {"rounds": 1, "step_size": 1}, "a2d": {"steps": 10}}


@pytest.mark.parametrize("name", FOR_IMAGES)
def test_built_in_method(name, test, lenet_file):
    method = METHODS[name](**QUICK.get(name, {}))
    check_method(method, *test.first(8), lenet_file if method.reads_model or name in PRIORITIZERS else None)


@pytest.mark.parametrize("name", FOR_TEXTS)
def test_built_in_method_on_texts(name, reader_file, tmp_path):
    synonyms = {"synonyms": save_synonyms(tmp_path / "synonyms.csv")}
    settings = QUICK.get(name, {}) | (synonyms if "synonyms" in METHODS[name].model_fields else {})
    check_method(METHODS[name](**settings), *reviews(12), reader_file)


@pytest.mark.parametrize("method", [toys.NearMean(), toys.Unsure(), toys.Brightest(), toys.Ink()], ids=repr)
def test_plugin(method, test, lenet):
    check_method(method, *test.first(8), lenet)
    assert lenet.layers[-1].activation.__name__ == "softmax"


def test_guided_plugin(test, lenet_file):
    filters = {"any": (lambda inputs: np.zeros(len(inputs)), 1.0)}
    check_method(toys.GuidedSearch(guide="any"), *test.first(30), lenet_file, filters=filters)


def test_a_plugin_has_a_schema_however_it_was_made():
    made = create_model("Made", __base__=toys.NearMean, weight=(float, Field(1.0, alias="lambda", description="Mine.")))
    fields = made.model_json_schema()["properties"]
    assert fields["lambda"]["description"] == "Mine." and fields["keep"]["description"]


class Unseeded(Generator):
    def generate(self, sources, context):
        return Cases(np.random.default_rng().random(sources.inputs.shape))


class Relative(Filter):
    def score(self, inputs, context):
        return inputs.sum(axis=(1, 2, 3)) / inputs.sum()


class InPlace(Filter):
    def score(self, inputs, context):
        inputs *= 0.5
        return inputs.sum(axis=(1, 2, 3))


class Scribbling(Generator):
    def generate(self, sources, context):
        sources.inputs[:, :5] = 1
        return Cases(sources.inputs)


class Fruitless(Generator):
    finds_only = True

    def generate(self, sources, context):
        return Cases(sources.inputs[:0], source=[])


class Infinite(Filter):
    def score(self, inputs, context):
        return np.full(len(inputs), np.inf)


@pytest.mark.parametrize(
    ("method", "fault"),
    [
        (Unseeded, "does not repeat"),
        (Relative, "its batch"),
        (InPlace, "changes its inputs"),
        (Infinite, "infinity"),
        (Scribbling, "changes its inputs"),
    ],
)
def test_the_checks_catch(method, fault, test):
    with pytest.raises(AssertionError, match=fault):
        check_method(method(), *test.first(8))


def test_checks_on_no_cases_give_a_warning(test):
    with pytest.warns(UserWarning, match="made no case"):
        check_method(Fruitless(), *test.first(8))


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(97, 131, 3), (224, 224, 3)])
def test_generators_and_filters_take_any_size(shape, keras):
    layers = [keras.layers.Conv2D(2, 3, 4), keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(3)]
    model = keras.Sequential([keras.Input(shape), *layers])
    images = np.random.default_rng(0).integers(256, size=(2, *shape), dtype=np.uint8)
    # With two like classes and the labels that the model gives, a search has an error within reach.
    kernel = model.layers[-1].kernel
    kernel.assign(np.array([[1, -1, 0], [-1, 1, 0]], dtype=np.float32))
    logits = model(images / 255).numpy()
    model.layers[-1].bias.assign(np.array([1e-4 - logits[0, 0], -logits[0, 1], -9], dtype=np.float32))
    labels = model(images / 255).numpy().argmax(axis=1)

    def brittle(batch):
        """Takes the first image for class 0, the second for class 1, and every other for the opposite of the nearer."""
        distances = np.abs(batch[:, None] - images / 255).mean(axis=(2, 3, 4))
        return (
            9.0 * np.eye(2)[np.where(distances.min(axis=1) < 1e-6, distances.argmin(axis=1), distances.argmax(axis=1))]
        )

    for name in sorted(set(FOR_IMAGES) & (GENERATORS | FILTERS).keys()):
        method = METHODS[name](**QUICK.get(name, {}))
        if "side" in type(method).model_fields and shape[0] == shape[1]:
            continue  # It shrinks its inputs first, which the odd shape tries harder.
        if name in ("distxplore", "sinvad"):  # They need no gradient, and could not find the narrow way to an error.
            result = run_method(method, images, np.arange(2), brittle)
        else:
            result = run_method(method, images, labels, model if method.reads_model else None)
        if getattr(method, "finds_only", False):
            assert len(result) and result.shape[1:] == shape, name
        else:
            count = 2 * 75 if name == "corruption" else 2
            assert result.shape == ((2,) if name in FILTERS else (count, *shape)), name
        assert np.isfinite(result).all()
