"""The data and the models that the studies share: published ones, and LeNet-5s that are trained on first use."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from benchmarks.papers.harness import CACHE, Harness, as_suite
from benchmarks.projects import lenet
from dntest.core.arrays import softmax
from example.prepare import load, local

TRAINING_IMAGES = 20_000
CIFAR_PIXELS = {"mean": [125.307, 122.95, 113.865], "std": [62.9932, 62.0887, 66.7048]}
JUDGES = ("mnist_moonflower.keras", "mnist_lenet4_distxplore.h5")


@dataclass
class Reference:
    folder: Path
    fashion_path: str = ""

    @cached_property
    def mnist(self):
        return local(self.folder / "mnist.npz")

    @cached_property
    def fashion(self):
        return load("fashion", self.fashion_path)

    @cached_property
    def cifar10(self):
        return local(self.folder / "cifar10.npz")

    def svhn(self, seed):
        """Return two random halves of the house numbers: one to fit or calibrate on, and one to judge."""
        images = np.random.default_rng(seed).permutation(np.load(self.folder / "svhn_sample.npz")["x"])
        return as_suite(images[::2]), as_suite(images[1::2])

    def clothes(self):
        """Return the outliers for MNIST, which are training images of Fashion-MNIST."""
        return as_suite(self.fashion[0][0][:5000])

    def without_model(self, data, seed, size=TRAINING_IMAGES):
        """Return a harness with `size` training images, which the seed draws, and the whole test split."""
        (images, labels), test = getattr(self, data)
        rows = np.random.default_rng(seed).permutation(len(images))[:size]
        return Harness(as_suite(images[rows], labels[rows]), as_suite(*test), seed)

    def published(self, file, data, seed, size=TRAINING_IMAGES):
        harness, pixels = self.without_model(data, seed, size), CIFAR_PIXELS if data == "cifar10" else "0-1"
        harness.settings = {"path": str(self.folder / "models" / file), "pixels": pixels}
        return harness

    def lenet5(self, data, seed, member=0):
        """Return a harness with a LeNet-5. Each `member` has the same recipe and data, and another random start."""
        harness, file = self.without_model(data, seed), CACHE / f"{data}-{seed}-{member}.keras"
        if not file.exists():
            CACHE.mkdir(parents=True, exist_ok=True)
            images = np.rint(255 * harness.train.read(np.arange(len(harness.train)))[..., 0])
            lenet((images, harness.train.labels), 100 * seed + member).save(file)
        harness.settings = {"path": str(file), "pixels": "0-1"}
        return harness

    @cached_property
    def _judges(self):
        return [self.published(file, "mnist", 0, size=1).model for file in JUDGES]

    def model_labels(self, digits):
        """Return the digit that two published models together see in each image."""
        return sum(softmax(judge.predict(digits)) for judge in self._judges).argmax(axis=1)
