"""A user's own module, which the tests copy into their projects. It uses nothing but the public surface."""

import numpy as np

from dntest.plugin import Cases, Explainer, Filter, Generator, Prioritizer, Task


def load_linear(path):
    weights = np.load(path)
    return lambda batch: batch.reshape(len(batch), -1) @ weights


def load_moody(path):
    model = load_linear(path)
    return lambda batch: model(batch) + np.random.default_rng().normal(0, 0.1, (len(batch), 10))


class NearMean(Filter):
    def fit(self, context):
        return {"mean": sum(batch.sum(axis=0) for batch in context.train.batches()) / len(context.train)}

    def score(self, inputs, context):
        return ((inputs - context.fitted["mean"]) ** 2).sum(axis=(1, 2, 3))


class Unsure(Filter):
    needs = ("model",)

    def score(self, inputs, context):
        return -context.model.predict(inputs).max(axis=1)


class GuidedSearch(Generator):
    """Tries random shifts, and yields every error that a filter keeps."""

    needs = ("model",)
    finds_only = True

    guide: str
    tries: int = 4

    def uses(self):
        return (f"filters.{self.guide}",)

    def generate(self, sources, context):
        found, origins = [], []
        for _ in range(self.tries):
            shifts = [random.integers(-2, 3, size=2) for random in sources.random]
            shifted = [np.roll(image, shift, (0, 1)) for image, shift in zip(sources.inputs, shifts, strict=True)]
            judged = context.judge(np.array(shifted), sources.labels)
            accepted = judged.errors & context.filters[self.guide].keeps(judged.inputs)
            found.append(judged.inputs[accepted])
            origins.append(np.flatnonzero(accepted))
        return Cases(np.concatenate(found), source=np.concatenate(origins))


class Brightest(Prioritizer):
    def score(self, cases, context):
        return cases.inputs.mean(axis=(1, 2, 3))


class Ink(Explainer):
    def explain(self, inputs, context):
        return inputs.mean(axis=3)


class Regression(Task):
    tolerance: float

    def predictions(self, outputs):
        return outputs[:, 0]

    def errors(self, outputs, labels):
        return np.abs(outputs[:, 0] - labels) > self.tolerance

    def loss_gradient(self, outputs, labels):
        return outputs - labels[:, None]


class Faulty(Generator):
    def generate(self, sources, context):
        return 1 / 0
