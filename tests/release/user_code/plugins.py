"""A plugin of every kind. Between them they use all that release 0.1.0 offered, and assert what it gave them.

Each hook leaves its name in `calls.txt`, so that a test can tell that its assertions ran.
"""

from functools import wraps
from pathlib import Path

import numpy as np

from dntest.plugin import (
    Cases,
    Context,
    DntestError,
    Explainer,
    Filter,
    Generator,
    Prioritizer,
    Sources,
    Task,
    Unlabelled,
)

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


def close(first, second):
    return np.shape(first) == np.shape(second) and np.allclose(first, second, rtol=1e-3, atol=1e-3)


def is_refused(attempt):
    try:
        attempt()
    except DntestError:
        return True
    return False


def first_output(outputs):
    return np.eye(3, dtype=np.float32)[[0] * len(outputs)]


class Bands(Task):
    """Classification, with every hook."""

    has_classes = True
    metrics = ()
    slack: float = 0

    @noted
    def predictions(self, outputs):
        return outputs.argmax(axis=1)

    @noted
    def errors(self, outputs, labels):
        return outputs[np.arange(len(outputs)), labels] + self.slack < outputs.max(axis=1)

    @noted
    def loss_gradient(self, outputs, labels):
        return -np.eye(3, dtype=np.float32)[labels]

    @noted
    def worsening(self, outputs, labels):
        return super().worsening(outputs, labels)

    @noted
    def undermining(self, outputs, labels):
        return super().undermining(outputs, labels)

    @noted
    def focus(self, outputs):
        assert close(super().focus(outputs), np.ones_like(outputs))
        return first_output(outputs)

    @noted
    def confidence(self, outputs):
        assert np.isnan(super().confidence(outputs)).all()
        return np.full(len(outputs), 0.75)


class Number(Task):
    """A task without classes, which defines no more than it must."""

    metrics = ("mae",)
    tolerance: float

    def predictions(self, outputs):
        return outputs.argmax(axis=1).astype(float)

    def errors(self, outputs, labels):
        return np.abs(self.predictions(outputs) - labels) > self.tolerance

    def loss_gradient(self, outputs, labels):
        return np.zeros_like(outputs)


class Bright(Filter):
    """Scores how much brighter than the training data an image is."""

    learns_outliers = True
    after_fit = (*Filter.after_fit, "factor")
    factor: float = 1

    @noted
    def datasets(self):
        datasets = super().datasets()
        assert datasets["outliers"].path == self.outliers.path == "live.npy"
        return datasets

    @noted
    def fit(self, context):
        assert (self.keep, self.drop, self.is_fitted, self.reads_model) == (0.9, True, True, False)
        assert self.all_needs == {"training data"} and context.fitted is None
        assert context.declared_model is None and is_refused(lambda: context.model)
        assert context.declared_train is context.train and len(context.outliers) == 30
        use_suite(context.train)
        use_suite(context.outliers)
        assert len(context.train.labelled()) == len(context.train) and not len(context.outliers.labelled())
        return {"mean": np.concatenate(list(context.train.batches())).mean()}

    @noted
    def restore(self, fitted, context):
        return float(fitted["mean"])

    @noted
    def score(self, inputs, context):
        return self.factor * (inputs.mean(axis=(1, 2, 3)) - context.fitted)

    @noted
    def gradient(self, inputs, context):
        return np.full_like(inputs, self.factor / 72)


class Unsure(Filter):
    needs = ("model",)

    @noted
    def score(self, inputs, context):
        assert context.declared_train is None and is_refused(lambda: context.train)
        assert is_refused(lambda: self.gradient(inputs, context))
        return -context.model.predict(inputs).max(axis=1)


class Part(Generator):
    """What `Search` needs through `parts`."""

    needs = ("layers",)

    @noted
    def check(self, model):
        assert model.width == 3

    def generate(self, sources, context):
        return Cases(sources.inputs)


class Search(Generator):
    """Blacks out the bright band of every source but the first two of a shard."""

    needs = ("model", "gradients", "classes", "training data")
    takes = ("images",)
    strengths = ("depth",)
    after_fit = ("count", "depth")
    fits_on_model = False
    finds_only = True
    norm = "linf"

    depth: float = 0.5
    table: str

    @noted
    def uses(self):
        return ("filters.bright", "uncertainty.baseline")

    @noted
    def parts(self):
        return (Part(),)

    @noted
    def own_files(self):
        return {"table": [Path(self.table)]}

    @noted
    def check(self, model):
        super().check(model)

    @noted
    def metrics(self):
        assert {"errors", "robustness"} <= super().metrics() and "accuracy" not in super().metrics()
        return super().metrics()

    @noted
    def fit(self, context):
        assert context.declared_model is None
        return {"count": np.array(len(context.train))}

    @noted
    def shards(self, sources, context):
        use_suite(sources)
        (whole,) = super().shards(sources, context)
        assert whole.target is None and whole.rows.tolist() == list(range(self.count))
        return [whole._replace(rows=rows, target=2) for rows in np.split(whole.rows, 2)]

    @noted
    def generate(self, sources, context):
        assert (self.method, self.sources, self.count, self.depth) == ("plugins:Search", "test", 12, 1)
        assert self.all_needs == {*self.needs, "layers"} and self.reads_model
        assert isinstance(sources, Sources) and isinstance(context, Context)
        assert (len(sources), len(sources.random), sources.target) == (6, 6, 2)
        assert sources.inputs.dtype == np.float32 and sources.labels.shape == (6,)
        use_context(context, sources.inputs, sources.labels)
        use_form(context.form, sources.inputs)
        use_images(context.images, sources.inputs)
        use_task(context.task, context.model.predict(sources.inputs), sources.labels)
        use_model(context.model, sources.inputs)
        use_layers(context.model, sources.inputs)

        made, places = sources.inputs * (1 - self.depth * IN_BAND[sources.labels]), np.arange(6)
        first = Cases(made[2:4], source=places[2:4], columns={"round": np.array([1, 1])}, notes={"tries": 2})
        assert first.zero_gradient is None and first.rejected is None and close(first.inputs, made[first.source])
        assert list(first.columns) == ["round"] and first.notes == {"tries": 2}
        last = Cases(made[4:], places[4:], places == 0, places == 1, {"round": np.array([2, 2])}, {"tries": 3})
        return iter([first, last])

    @noted
    def summarise(self, notes):
        return super().summarise(notes) | {"batches": len(notes)}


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
        assert context.form.kind == "texts" and all(isinstance(text, str) for text in sources.inputs)
        use_form(context.form, sources.inputs)
        assert context.form.settle(np.array([" a\r\nb "], dtype=object)).tolist() == ["a\nb"]
        return Cases([text.upper() for text in sources.inputs])


class Disputed(Prioritizer):
    def uses(self):
        return ("uncertainty.shifts", "uncertainty.baseline")

    @noted
    def score(self, cases, context):
        count = len(cases.ids)
        assert isinstance(cases, Unlabelled) and list(cases.ids) == context.form.ids(cases.inputs)
        assert close(cases.inputs, cases.read_inputs()) and close(cases.opinions("model"), cases.outputs[None])
        assert cases.opinions(using="baseline").shape == (1, count, 3)
        assert close(cases.opinions("shifts"), cases.committees["shifts"](cases.inputs))
        return cases.inputs.mean(axis=(1, 2, 3))

    @noted
    def clusters(self, cases):
        assert super().clusters(cases) is None
        return cases.outputs.argmax(axis=1)


class Ink(Explainer):
    @noted
    def explain(self, inputs, context):
        assert (self.top, self.by, self.needs) == (3, "disputed", ("model",))
        return inputs.mean(axis=3)

    @noted
    def describe(self, context):
        return super().describe(context) + "all of the ink"


class Refusing(Generator):
    def generate(self, sources, context):
        raise DntestError("the plugin's own words")


def use_context(context, inputs, labels):
    assert list(context.classes) == ["left", "middle", "right"] and isinstance(context.seed, int)
    assert context.fitted["count"] == 60 and context.outliers is None and context.declared_model is context.model
    assert context.random("a", 1).random() == context.random("a", 1).random() != context.random("a", 2).random()

    settled, outputs, errors = judged = context.judge(inputs=inputs + 0.001, labels=labels)
    assert np.array_equal(judged.inputs, inputs) and close(judged.outputs, context.model.predict(settled))
    assert judged.errors is errors and np.array_equal(errors, outputs.argmax(axis=1) != labels)

    (other,) = context.others
    assert other.predict(inputs).shape == outputs.shape and not close(other.predict(inputs), outputs)

    bright = context.filters["bright"]
    assert np.array_equal(bright.keeps(inputs), bright.score(inputs) <= bright.threshold)
    assert not bright.keeps(np.ones_like(inputs)).any() and close(bright.gradient(inputs), 0 * inputs + 2 / 72)


def use_suite(suite):
    rows, random = np.array([2, 0]), np.random.default_rng(0)
    inputs = np.concatenate(list(suite.batches()))
    assert inputs.shape == (len(suite), *SHAPE) and {"case", "source", "label", "row", "file"} <= set(suite.table)
    assert suite.ids.tolist() == suite.form.ids(inputs) and suite.labels.tolist() == list(suite.table.label.fillna(-1))
    assert close(suite.read(rows=rows), inputs[rows]) and close(suite.one(position=2), inputs[2])
    assert close(suite.original(position=2), inputs[2]) and close(suite.read_original(suite.table.row[2]), inputs[2])
    assert close(suite.read_rows(suite.table.row.to_numpy()), inputs)
    assert [batch.tolist() for batch in suite.batch_rows()] == [list(range(len(suite)))] == [[*suite.batch_rows()[0]]]
    assert suite.draw(size=5, random=random).shape == (5, *SHAPE)
    shuffled = suite.shuffled_rows(size=4, epochs=2, random=random)
    assert len(shuffled[0]) == 4 and np.bincount(np.concatenate(shuffled)).tolist() == [2] * len(suite)
    assert suite.take(rows=rows).ids.tolist() == suite.ids[rows].tolist()
    assert len(suite.take(np.arange(len(suite)) < 2)) == 2


def use_form(form, inputs):
    count = len(inputs)
    assert form.batch_size >= count and form.empty(count=count).shape == inputs.shape and form.map_shape
    assert np.array_equal(form.accept(made=list(inputs), count=count), form.settle(inputs=inputs))
    assert is_refused(lambda: form.accept(inputs, count + 1))
    assert form.ids(settled=inputs) == [form.identify(original=one) for one in inputs]
    assert not form.distance(first=inputs, second=inputs, norm="l2").any()
    assert [nudge(inputs).shape for nudge in form.nudges(amount=0.1)] == [inputs.shape] * 8


def use_images(form, inputs):
    assert (form.kind, form.shape, form.map_shape) == ("images", SHAPE, SHAPE[:2])
    assert form.eight_bit and form.resize == "bilinear" and form.reachable(size=0.01) == 2 / 255
    assert form.pack(settled=inputs).dtype == np.uint8 and close(form.unpack(packed=form.pack(inputs)), inputs)
    assert form.settle(inputs + 2).max() == 1 and close(form.conform(image=np.ones((4, 4, 3))), np.ones(SHAPE))
    assert close(form.distance(inputs, inputs + 0.5, "linf"), np.full(len(inputs), 0.5))


def use_task(task, outputs, labels):
    assert task.has_classes and task.metrics == () and task.method == "plugins:Bands"
    assert np.array_equal(task.errors(outputs, labels), task.predictions(outputs) != labels)
    for direction in (task.worsening, task.undermining):
        assert close(direction(outputs, labels), task.loss_gradient(outputs, labels))
    assert task.focus(outputs).shape == outputs.shape and task.confidence(outputs).shape == labels.shape


def use_model(model, inputs):
    outputs, slope = model.predict(inputs=inputs), np.stack([IN_BAND[0] * 255 * 100 / 2**14] * len(inputs))
    assert (model.width, model.head, model.has_gradients) == (3, "softmax", True)
    assert close(outputs[:, 0], (slope * inputs).sum(axis=(1, 2, 3)))  # Logits, though the model ends in a softmax.
    assert None not in (model.network, model.feeder, model.reader, model.reopen())
    model.require(needs=["gradients", "layers"])
    model.require_logits()

    values, gradient = found = model.gradient(inputs=inputs, objective=first_output)
    assert found.outputs is values and found.gradient is gradient and close(values, outputs) and close(gradient, slope)
    jacobian = model.jacobian(inputs=inputs, weights=np.stack([np.eye(3, dtype=np.float32)[:2]] * len(inputs)))
    assert jacobian.shape == (len(inputs), 2, *SHAPE) and close(jacobian[:, 0], slope)
    assert close(model.weigh(objective=first_output)(outputs), first_output(outputs))
    thinned = model.thinned(inputs=inputs, seed=1)
    assert close(thinned, model.thinned(inputs, 1)) and not close(thinned, outputs)

    twin = model.copy()
    twin.match_classes(own=["a", "b", "c"], wanted=["c", "b", "a"])
    assert close(twin.predict(inputs), outputs[:, ::-1]) and close(model.predict(inputs), outputs)


def use_layers(model, inputs):
    spatial, last = model.feature_layer(), model.trace_layer()
    assert (spatial, last) == (model.feature_layer(wanted="copies"), model.trace_layer(wanted="sums"))
    assert model.widths() == {spatial: 2, last: 3} and model.widths(layers=["sums"]) == {last: 3}
    assert {name: len(weights) for name, weights in model.neuron_layers().items()} == model.widths()

    maps, gradient = found = model.features(inputs=inputs, layer=spatial, objective=first_output)
    assert found.maps is maps and found.gradient is gradient and gradient.shape == maps.shape
    assert close(maps, np.repeat(inputs * 255 / 2, 2, axis=3))

    outputs, values = found = model.traces(inputs, last)
    assert found.outputs is outputs and found.values is values and close(outputs[:, 0], values[:, 0] * 100 / 2**14)
    both = model.traces(inputs, spatial, last, scaled=True).values
    assert both.shape == (len(inputs), 5) and both.max() <= 1

    def objective(outputs, traces):
        return np.zeros_like(outputs), first_output(traces)

    _, traces, gradient = found = model.trace_gradient(inputs=inputs, layers=[last], objective=objective)
    assert close(found.outputs, outputs) and found.traces is traces and found.gradient is gradient
    assert close(traces, values) and close(gradient[0], 255.0 * IN_BAND[0])
