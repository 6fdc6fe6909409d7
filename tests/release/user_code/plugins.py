"""A plugin of every kind. Between them they use all that docs/plugins.md shows, and assert what it says they get.

Each hook leaves its name in `calls.txt`, so that a test can tell that its assertions ran.
"""

from functools import wraps
from pathlib import Path

import numpy as np

from dntest.plugin import Cases, DntestError, Explainer, Filter, Generator, Metric, Prioritizer, Slice, Slicer, Task

SHAPE = (8, 9, 1)
IN_BAND = np.broadcast_to((np.arange(9) // 3 == np.arange(3)[:, None])[:, None, :, None], (3, *SHAPE))


def noted(hook):
    @wraps(hook)
    def call(*arguments, **options):
        result = hook(*arguments, **options)
        with Path("calls.txt").open("a") as calls:
            calls.write(f"{hook.__qualname__}\n")
        return result

    return call


def is_refused(attempt):
    try:
        attempt()
    except DntestError:
        return True
    return False


def first_output(outputs):
    return np.eye(3, dtype=np.float32)[[0] * len(outputs)]


class Bands(Task):
    has_classes = True
    decision_settings = ("slack",)

    slack: float = 0

    @noted
    def predictions(self, outputs):
        return outputs.argmax(axis=1)

    @noted
    def errors(self, outputs, labels):
        return outputs[np.arange(len(outputs)), labels] + self.slack < outputs.max(axis=1)

    def loss_gradient(self, outputs, labels):
        return -np.eye(3, dtype=np.float32)[labels]

    @noted
    def correctness(self, outputs, labels):
        return np.where(self.errors(outputs, labels), 0.25, 0.75)

    @noted
    def for_model(self, classes, decision_rule=None):
        assert list(classes) == ["left", "middle", "right"]
        return super().for_model(classes, decision_rule)

    @noted
    def draw_case(self, image, target, prediction):
        return 1 - image


class Number(Task):
    """A task without classes, with a metric of its own."""

    tolerance: float

    def predictions(self, outputs):
        return outputs.argmax(axis=1).astype(float)

    def errors(self, outputs, labels):
        return np.abs(self.predictions(outputs) - labels) > self.tolerance

    def loss_gradient(self, outputs, labels):
        return np.zeros_like(outputs)

    def define_metrics(self):
        def misses(outputs, labels):
            return np.abs(self.predictions(outputs) - labels)[:, None]

        return {"miss": Metric("The mean miss.", np.mean, misses, higher_is_better=False)}


class Bright(Filter):
    """Scores how much brighter than the training data an image is."""

    factor: float = 1

    @noted
    def fit(self, context):
        assert is_refused(lambda: context.model)
        return {"mean": np.concatenate(list(context.train.batches())).mean()}

    @noted
    def score(self, inputs, context):
        return self.factor * (inputs.mean(axis=(1, 2, 3)) - context.fitted["mean"])

    @noted
    def score_labelled(self, inputs, labels, context):
        assert set(labels) <= {-1, 0, 1, 2}
        return self.score(inputs, context)

    def gradient(self, inputs, context):
        return np.full_like(inputs, self.factor / 72)


class Unsure(Filter):
    needs = ("model",)

    @noted
    def score(self, inputs, context):
        assert is_refused(lambda: context.train)
        return -context.model.predict(inputs).max(axis=1)


class Search(Generator):
    """Blacks out the bright band of every source but the first four."""

    needs = ("layers", "training")
    finds_only = True
    moves_pixels = False

    depth: float = 0.5

    @noted
    def uses(self):
        return ("filters.bright",)

    @noted
    def generate(self, sources, context):
        inputs, labels, model = sources.inputs, sources.labels, context.model
        assert inputs.dtype == np.float32 and inputs.shape == (12, *SHAPE) and len(sources.random) == 12
        assert context.filters["bright"].keeps(inputs).shape == (12,)
        logits = model.predict(inputs)
        assert context.judge(inputs, labels).errors.tolist() == (logits.argmax(axis=1) != labels).tolist()
        outputs, gradient = model.gradient(inputs, first_output)
        assert np.allclose(outputs, logits, atol=1e-3) and ((gradient != 0) == IN_BAND[0]).all()
        outputs, activations = model.traces(inputs, model.trace_layer())
        assert np.allclose(outputs, logits, atol=1e-3) and activations.ndim == 2 and len(activations) == 12
        maps, gradient = model.features(inputs, model.feature_layer(), first_output)
        assert np.allclose(maps, model.feature_maps(inputs, model.feature_layer())) and gradient.shape == maps.shape
        assert np.allclose(model.copy().predict(inputs), logits, atol=1e-3)
        return Cases((inputs * (1 - self.depth * IN_BAND[labels]))[4:], source=np.arange(4, 12))


class Jitter(Generator):
    """Needs nothing, and draws from both kinds of stream."""

    def generate(self, sources, context):
        noise = [random.integers(-9, 10, SHAPE) for random in sources.random]
        shift = context.random("shift", 1).integers(-9, 10)
        return Cases(sources.inputs + (np.array(noise).reshape(sources.inputs.shape) + shift) / 255)


class Shout(Generator):
    takes = ("texts",)

    @noted
    def generate(self, sources, context):
        return Cases([text.upper() for text in sources.inputs])


class Disputed(Prioritizer):
    @noted
    def score(self, cases, context):
        return cases.inputs.mean(axis=(1, 2, 3)) - cases.outputs.max(axis=1)


class Ink(Explainer):
    @noted
    def explain(self, inputs, context):
        return inputs.mean(axis=3)


class Edges(Slicer):
    @noted
    def measure(self, inputs, context):
        return inputs[:, :, :1].mean(axis=(1, 2))

    @noted
    def slices(self, data, context):
        assert len(data.classes) == len(data.properties) == len(data.metadata) == len(data.features) == 90
        yield Slice(data.features[:, 0] > np.median(data.features), "images with a bright edge")
        yield Slice(list(range(20)))


class Refusing(Generator):
    def generate(self, sources, context):
        raise DntestError("the plugin's own words")
