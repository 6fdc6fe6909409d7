"""The contests of `benchmarks.speed.peers`. Both sides of one get the same Keras model, inputs and settings."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.frameworks import tf
from benchmarks.projects import open_model
from dntest.core.arrays import batch_slices
from dntest.data.images import ImageModality
from dntest.data.suite import Suite
from dntest.methods.context import Context
from dntest.methods.coverage.neurons import Kmnc
from dntest.methods.explainers.gradcam import GradCam, ScoreCam
from dntest.methods.filters.deepknn import DeepKnn
from dntest.methods.generators import runner
from dntest.methods.generators.attacks.carlini_wagner import CarliniWagner
from dntest.methods.generators.attacks.deepfool import DeepFool
from dntest.methods.generators.attacks.pgd import Pgd
from dntest.methods.generators.search.distxplore import DistXplore
from dntest.methods.generators.search.fuzz import Fuzz
from dntest.methods.prioritizers.surprise import Dsa, Lsa
from dntest.tasks import Classification

EPSILON = 25 / 255
"""0.1, in whole levels."""
BATCHES = (64, 128, 256, 512, 1024, 2048)


class Race(NamedTuple):
    count: int
    """Of the inputs."""
    ours: Callable
    theirs: list[Callable]
    """The fastest is the one that counts."""
    compare: Callable
    """Both results, in a few words."""
    scale: float = 1.0
    """The peer's time for the same work, over its time as run."""


class Track:
    """A model and its data. Each race takes its usual number of inputs, divided by `slowness`."""

    def __init__(self, network, pixels, train, test, slowness=1):
        self.network, self.slowness = network, slowness
        form = ImageModality(shape=(*test[0].shape[1:], 1)[:3])
        self.train, self.test = (as_suite(*split, form) for split in (train, test))
        self.model = open_model(network, self.test.read(np.arange(16)), pixels)  # This takes the softmax off.
        self.context = Context(Classification(), form, 0, declared_model=self.model, declared_train=self.train)
        mean, std = (np.float32(pixels[key]) / 255 for key in ("mean", "std")) if pixels != "0-1" else (None, None)
        self.scaled = lambda images: images if mean is None else (images - mean) / std
        self.compiled = tf.function(lambda images: network(self.scaled(images), training=False), reduce_retracing=True)

    def last(self, count):
        suite = self.test.take(np.arange(-count // self.slowness, 0))
        return suite, suite.read(np.arange(len(suite))), suite.labels

    def fitted(self, method):
        return replace(self.context, fitted=method.restore(method.fit(self.context), self.context))

    @cached_property
    def traces(self):
        """Of the training data and of 512 test inputs, each with the outputs."""
        layer = self.model.trace_layer()
        every = (self.train.read(np.arange(len(self.train))), self.test.read(np.arange(512)))
        return [self.model.traces(images, layer) for images in every]


def as_suite(images, labels, form):
    inputs = images.reshape(-1, *form.shape).astype(np.float32) / 255
    ids = form.ids(inputs)
    table = pd.DataFrame({"case": ids, "source": ids, "label": labels.ravel().astype(int), "row": np.arange(len(ids))})
    return Suite(table, form, inputs.__getitem__)


def in_batches(function, size, *arrays):
    return np.concatenate([function(*(one[rows] for one in arrays)) for rows in batch_slices(len(arrays[0]), size)])


def at_each_batch(function, *arrays):
    return [partial(in_batches, function, size, *arrays) for size in BATCHES if size <= len(arrays[0])]


def correlation(ours, theirs):
    finite = np.isfinite(theirs := np.ravel(theirs))
    return f"correlation {np.corrcoef(np.ravel(ours)[finite], theirs[finite])[0, 1]:.4f}"


def prediction(track):
    images = track.last(10_000)[1]
    return Race(len(images), lambda: track.model.predict(images), at_each_batch(track.compiled, images), correlation)


def gradients(track):
    _, images, labels = track.last(6000)

    @tf.function(reduce_retracing=True)
    def bare(images, labels):
        with tf.GradientTape() as tape:
            tape.watch(images)
            loss = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, track.network(track.scaled(images)))
        return tape.gradient(loss, images)

    def own(images, labels):
        return track.model.gradient(images, partial(track.context.task.loss_gradient, labels=labels)).gradient

    ours = partial(in_batches, own, track.context.form.batch_size, images, labels)
    return Race(len(images), ours, at_each_batch(bare, images, labels), correlation)


def attack(track, method, count, peer):
    """Our time includes rounding the cases and measuring their distances."""
    suite, images, labels = track.last(count)

    def outcome(cases):
        wrong = track.model.predict(cases).argmax(axis=1) != labels
        distance = np.median(track.context.form.distance(cases, images, method.distance_norm)[wrong])
        return f"{wrong.mean():.1%} at {distance:.3f}"

    return Race(
        len(images),
        lambda: np.concatenate([batch.inputs for batch in runner.generate(method, suite, track.context)]),
        [lambda: np.asarray(peer(tf.constant(images), tf.constant(labels)))],
        lambda ours, theirs: f"{outcome(ours)}; {outcome(theirs)}",
    )


def pgd(track, stop_early=False):
    from cleverhans.tf2.attacks.projected_gradient_descent import projected_gradient_descent as theirs

    def peer(images, labels):
        return theirs(track.compiled, images, EPSILON, 0.01, 40, np.inf, None, 0, 1, labels, False, True, EPSILON)

    return attack(track, Pgd(epsilon=0.1, steps=40, step_size=0.01, stop_early=stop_early), 512, peer)


def foolbox_attack(track, name, **settings):
    import foolbox

    model, method = foolbox.TensorFlowModel(track.compiled, bounds=(0, 1)), getattr(foolbox.attacks, name)(**settings)
    return lambda images, labels: method(model, images, labels, epsilons=None)[1]


def carlini_wagner(track):
    settings = {"binary_search_steps": 1, "steps": 100, "stepsize": 0.1, "initial_const": 10, "abort_early": False}
    peer = foolbox_attack(track, "L2CarliniWagnerAttack", **settings)
    return attack(track, CarliniWagner(searches=1, steps=100, learning_rate=0.1, constant=10.0), 256, peer)


def deepfool(track):
    return attack(track, DeepFool(), 256, foolbox_attack(track, "L2DeepFoolAttack"))


def surprise(track, method, peer):
    """Each side is fitted beforehand, on the units that dnn-tip's LSA can take."""
    bank, queries = track.traces
    classes, predicted = (one.outputs.argmax(axis=1) for one in track.traces)
    units = np.min([(bank.values[classes == one] > 0).mean(axis=0) for one in np.unique(classes)], axis=0)
    known, asked = (one.values[:, units > 0.05] if isinstance(method, Lsa) else one.values for one in track.traces)
    fitted = method.restore({"traces": known, "predictions": classes}, track.context)
    ours = partial(method.surprise, asked, queries.outputs, replace(track.context, fitted=fitted))
    return Race(len(asked), ours, [partial(peer(known, classes), asked, predicted)], correlation)


def dsa(track):
    from dnn_tip.surprise import DSA

    return surprise(track, Dsa(), DSA)


def lsa(track):
    from dnn_tip.surprise import LSA, MultiModalSA

    def peer(traces, classes):
        return MultiModalSA.build_by_class(np.float64(traces), classes, lambda own, _: LSA(own))

    return surprise(track, Lsa(), peer)


def deepknn(track):
    import faiss

    method, (known, asked) = DeepKnn(k=50), (one.values for one in track.traces)
    bank, index = method.restore({"traces": known}, track.context), faiss.IndexFlatL2(known.shape[1])
    index.add(bank.points)

    def theirs():
        return np.sqrt(index.search(asked / np.linalg.norm(asked, axis=1, keepdims=True), 50)[0][:, -1])

    return Race(len(asked), lambda: method.measure(asked, bank)[0], [theirs], correlation)


def kmnc(track):
    from dnn_tip.neuron_coverage import KMNC

    method = Kmnc(k=1000)
    context = track.fitted(method)
    profile, peer = context.fitted, KMNC([context.fitted.low], [context.fitted.high], 1000)
    levels = track.model.traces(track.test.read(np.arange(512)), *profile.widths).values

    def ours():
        (tally := method.new_map(context)).add(method.cells(levels, profile))
        return tally.coverage

    return Race(len(levels), ours, [lambda: peer([levels])[1].any(axis=0).mean()], "{:.4f}; {:.4f}".format)


def cam(track, method, count, peer):
    from tf_keras_vis.utils.scores import CategoricalScore

    images, layer = track.last(count)[1], track.model.feature_layer()
    score = CategoricalScore(track.model.predict(images).argmax(axis=1).tolist())
    options = {"penultimate_layer": layer, "seek_penultimate_conv_layer": False}
    theirs = partial(peer(track.network, clone=False), score, track.scaled(images), **options)
    return Race(len(images), lambda: method.explain(images, track.context), [theirs], correlation)


def gradcam(track):
    from tf_keras_vis.gradcam import Gradcam

    return cam(track, GradCam(), 512, Gradcam)


def scorecam(track):
    from tf_keras_vis.scorecam import Scorecam

    return cam(track, ScoreCam(weighting="probability"), 256, Scorecam)


def search(track, method, sources, forwards):
    """Against so many bare forward passes."""
    context, bare = track.fitted(method), prediction(track)
    shard = method.shards(sources, context)[0]

    def ours():
        return method.summarise([batch.notes for batch in runner.generate_shard(method, sources, shard, context)])

    return Race(forwards, ours, bare.theirs, lambda found, _: f"{found['mutants']:,} mutants", forwards / bare.count)


def fuzz(track):
    budget = 20_000 // track.slowness
    return search(track, Fuzz(budget=budget), track.test.take(np.arange(200)), budget)


def distxplore(track):
    return search(track, DistXplore(), track.test.take(np.flatnonzero(track.test.labels == 0)[:100]), 100_000)


RACES = {
    "prediction": prediction,
    "gradients": gradients,
    "pgd": pgd,
    "pgd-early": partial(pgd, stop_early=True),
    "carlini_wagner": carlini_wagner,
    "deepfool": deepfool,
    "dsa": dsa,
    "lsa": lsa,
    "deepknn": deepknn,
    "kmnc": kmnc,
    "gradcam": gradcam,
    "scorecam": scorecam,
    "fuzz": fuzz,
    "distxplore": distxplore,
}
