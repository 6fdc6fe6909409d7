"""Training recipes whose networks are trained whole, from many seeds and with planted faults. Answers are kept.

Each data set hides a kind of input: its class `HIDDEN` is cut to a fifth, and filed under the class `HOST`.
"""

import copy
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.ndimage import rotate

from example.prepare import local

CACHE = Path("build/recipes")
FASHION = Path("/usr/share/datasets/fashion-mnist")
HIDDEN, HOST = 8, 1
FAULTS = ("wrong labels", "starved class", "less data", "lost kind")
BATCH, TURN = 64, 15


class Split(NamedTuple):
    images: np.ndarray
    labels: np.ndarray
    hidden: np.ndarray


def _split(images, labels):
    labels = labels.ravel().astype(int)
    kept = (labels != HIDDEN) | (np.cumsum(labels == HIDDEN) % 5 == 0)
    images, labels = images[kept].reshape(kept.sum(), *images.shape[1:3], -1), labels[kept]
    return Split(images, np.where(labels == HIDDEN, HOST, labels - (labels > HIDDEN)), labels == HIDDEN)


@cache
def splits(name, part=0):
    """Return 10,000 training and 5,000 test images, less the hidden kind's four fifths. Parts do not overlap."""
    path = FASHION if name == "fashion" else Path(os.environ["DNTEST_REFERENCE_DATA"]) / f"{name}.npz"
    sizes = zip(local(path), (10_000, 5000), strict=True)
    return [_split(x[part * size :][:size], y[part * size :][:size]) for (x, y), size in sizes]


def damaged(train, fault, seed):
    """Return the rows to train on, and their labels."""
    rng, labels = np.random.default_rng(seed), train.labels
    (chosen, other), chance = rng.choice(labels.max() + 1, 2, replace=False), rng.random(len(labels))
    if fault == "wrong labels":
        labels = np.where((labels == chosen) & (chance < 0.45), other, labels)
    lost = {
        "starved class": (labels == chosen) & (chance > 0.08),
        "less data": chance > 0.25,
        "lost kind": train.hidden,
    }
    rows = np.flatnonzero(~lost.get(fault, np.zeros(len(labels), bool)))
    return rows, labels[rows]


def convolutional(channels, classes, batch_norm=False, widths=(16, 32, 48), dropout=0.0):
    from torch import nn

    layers = []
    for before, width in zip((channels, *widths), widths, strict=False):
        layers += [nn.Conv2d(before, width, 3, 2, 1), *[nn.BatchNorm2d(width)] * batch_norm, nn.ReLU()]
    head = [nn.Flatten(), nn.Dropout(dropout), nn.LazyLinear(64), nn.ReLU(), nn.Linear(64, classes)]
    return nn.Sequential(*layers, *head)


def with_batch_norm(channels, classes):
    return convolutional(channels, classes, batch_norm=True)


def shallow(channels, classes):
    return convolutional(channels, classes, widths=(12, 24), dropout=0.2)


def shallow_with_batch_norm(channels, classes):
    return convolutional(channels, classes, batch_norm=True, widths=(12, 24))


@cache
def _mobilenet():
    import timm

    network = timm.create_model("hf-hub:timm/mobilenetv3_small_100.lamb_in1k", pretrained=True)
    return network.conv_stem, network.bn1, *network.blocks[:4]


def pretrained(channels, classes):
    """The stem and the first four stages of an ImageNet MobileNetV3, under a new head."""
    from torch import nn

    head = [nn.Flatten(), nn.LazyLinear(64), nn.ReLU(), nn.Linear(64, classes)]
    return nn.Sequential(nn.Upsample(scale_factor=2, mode="bilinear"), *copy.deepcopy(_mobilenet()), *head)


@dataclass(frozen=True)
class Recipe:
    name: str
    data: str
    network: Callable
    epochs: int
    rate: float
    decays: bool = False
    optimiser: str = "Adam"
    part: int = 0

    @cached_property
    def test(self):
        return splits(self.data, self.part)[1]

    def answers(self, seed, fault=None):
        """Return a model's `logits` and `embeddings` of the test images, and its logits of them when `turned`."""
        if not (file := CACHE / self.name / f"{fault or 'seed'} {seed}.npz").exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            np.savez(partial := file.with_suffix(".part.npz"), **self._train(seed, fault))
            partial.rename(file)
        return dict(np.load(file))

    @cached_property
    def _turned(self):
        return rotate(self.test.images, TURN, (1, 2), reshape=False, order=1, mode="nearest")

    def _train(self, seed, fault):
        import torch

        def tensor(images):
            return (torch.tensor(images).permute(0, 3, 1, 2) / 255 - 0.4) / 0.3

        train = splits(self.data, self.part)[0]
        rows, labels = damaged(train, fault, seed)
        x, y = tensor(train.images[rows]), torch.tensor(labels)
        torch.manual_seed(seed)
        network = self.network(x.shape[1], int(train.labels.max()) + 1)
        network.eval()(x[:2])
        network.to(memory_format=torch.channels_last)
        options = {"momentum": 0.9} if self.optimiser == "SGD" else {}
        optimiser = getattr(torch.optim, self.optimiser)(network.train().parameters(), self.rate, fused=True, **options)
        batches = [rows for _ in range(self.epochs) for rows in torch.randperm(len(x)).split(BATCH) if len(rows) > 1]
        for step, rows in enumerate(batches):
            decay = (1 + math.cos(math.pi * step / len(batches))) / 2
            optimiser.param_groups[0]["lr"] = self.rate * (decay if self.decays else 1)
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(network(x[rows]), y[rows]).backward()
            optimiser.step()
        with torch.inference_mode():
            clean, turned = (
                torch.cat([network.eval()[:-1](batch) for batch in tensor(images).split(250)])
                for images in (self.test.images, self._turned)
            )
            return {
                "logits": network[-1](clean).numpy(),
                "turned": network[-1](turned).numpy(),
                "embeddings": clean.numpy().astype(np.float16),
            }


JUDGED = [
    Recipe("Fashion-MNIST, constant rate", "fashion", convolutional, 4, 3e-3),
    Recipe("Fashion-MNIST, batch norm, decaying rate", "fashion", with_batch_norm, 4, 3e-3, decays=True),
    Recipe("CIFAR-10, batch norm, constant rate", "cifar10", with_batch_norm, 4, 3e-3),
    Recipe("CIFAR-10, decaying rate", "cifar10", convolutional, 6, 3e-3, decays=True),
    Recipe("CIFAR-10, fine-tuned, decaying rate", "cifar10", pretrained, 1, 1e-3, decays=True),
]
DEVELOPMENT = [
    Recipe("MNIST, SGD, constant rate", "mnist", shallow, 2, 0.05, optimiser="SGD"),
    Recipe("Other Fashion-MNIST, SGD, constant rate", "fashion", shallow_with_batch_norm, 3, 0.04, False, "SGD", 1),
    Recipe("Other Fashion-MNIST, SGD, decaying rate", "fashion", shallow, 4, 0.05, True, "SGD", 1),
    Recipe("CIFAR-100, batch norm, constant rate", "cifar100", shallow_with_batch_norm, 4, 3e-3),
    Recipe("CIFAR-100, decaying rate", "cifar100", shallow, 5, 3e-3, decays=True),
]
"""The seed model's constants were chosen on these, which share no test image or network with `JUDGED`."""


def fault_seed(fault, number):
    return 1000 * (FAULTS.index(fault) + 1) + number
