"""A user's own module, which the tests copy into their projects. It uses nothing but the public surface."""

import os
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

from dntest.plugin import Cases, Explainer, Filter, Generator, Prioritizer, Slice, Slicer, Task


def load_linear(path):
    weights = np.load(path)
    return lambda batch: batch.reshape(len(batch), -1) @ weights


def load_moody(path):
    model = load_linear(path)
    return lambda batch: model(batch) + np.random.default_rng().normal(0, 0.1, (len(batch), 10))


def load_counter():
    """A bag of words. Where it knows none, it leans to the first class."""
    weights = {"awful": -3, "boring": -3, "clumsy": -3, "great": 3, "lovely": 3, "clever": 3, "picture": -0.5}
    return lambda texts: [[1, sum(weights.get(word.strip(",!"), 0) for word in text.split())] for text in texts]


class NearMean(Filter):
    def fit(self, context):
        return {"mean": sum(batch.sum(axis=0) for batch in context.train.batches()) / len(context.train)}

    def score(self, inputs, context):
        return ((inputs - context.fitted["mean"]) ** 2).sum(axis=(1, 2, 3))


class Corner(Slicer):
    def measure(self, inputs, context):
        return inputs[:, 0, 0]

    def slices(self, data, context):
        yield Slice(data.features[:, 0] > 0, "marked images")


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


class Stalling(Generator):
    """While the file `stall` exists, the first process to meet an eight takes it away, says who it is, and waits."""

    def generate(self, sources, context):
        with suppress(FileNotFoundError):
            if 8 in sources.labels:
                Path("stall").rename(f"stalled-{os.getpid()}")
                while not Path("go").exists():
                    time.sleep(0.05)
        return Cases(sources.inputs[:, ::-1])


def load_noting(path):
    with Path("loads.txt").open("a") as loads:
        loads.write(f"{os.getpid()}\n")
    return load_linear(path)
