"""Weeks of retraining, each with 20 harmless changes to the training data and perhaps one harmful one.

Every network is trained whole, and its answers are kept under `build/causes`. A change concerns a random batch, a
class, or one kind of input: half of a class, as k-means on the pixels or the words splits it. dntest is not told.
"""

import math
import os
import zlib
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from benchmarks.verdicts.recipes import FASHION, shallow_with_batch_norm, with_batch_norm
from example.prepare import local

CACHE = Path("build/causes")
FAULTS = ("added", "relabelled", "removed")
HARMLESS, WORSE_RECIPE = "harmless", "worse recipe"
BASELINES, BATCH, VOCABULARY, MAX_WORDS = 2, 64, 2**13, 48


class Change(NamedTuple):
    kind: str
    rows: np.ndarray
    """Rows of the pool."""
    labels: np.ndarray
    """Their labels afterwards."""


class Week(NamedTuple):
    changes: list[Change]
    """A harmful one comes first."""
    labels: np.ndarray
    """The label of each row of the pool in the new training data, or -1 if that lacks it."""


@dataclass(frozen=True)
class Study:
    name: str
    data: str
    epochs: int
    rate: float = 3e-3
    decays: bool = True
    is_shallow: bool = False

    @property
    def has_texts(self):
        return self.data.endswith(".csv")

    @cached_property
    def splits(self):
        """The pool of training rows, of which the baseline has the first half; and the test data."""
        reference = Path(os.environ["DNTEST_REFERENCE_DATA"])
        if self.has_texts:
            table = pd.read_csv(reference / self.data).drop_duplicates("text").sample(frac=1, random_state=0)
            texts, labels = table["text"].to_numpy(dtype=object), pd.factorize(table["label"], sort=True)[0]
            return (texts[2000:], labels[2000:]), (texts[:2000], labels[:2000])
        found = local(FASHION if self.data == "fashion" else reference / f"{self.data}.npz")
        pairs = zip(found, (10_000, 4000), strict=True)
        return [(x[:size].reshape(size, *x.shape[1:3], -1), y[:size].ravel().astype(int)) for (x, y), size in pairs]

    @cached_property
    def classes(self):
        return int(self.splits[0][1].max()) + 1

    @cached_property
    def kinds(self):
        """The kind of each row of the pool: two for each class, or six where the classes are few."""
        (inputs, labels), count = self.splits[0], 2 if self.classes > 4 else 6
        values = TfidfVectorizer(stop_words="english").fit_transform(inputs) if self.has_texts else inputs / 255
        points = TruncatedSVD(30, random_state=0).fit_transform(values.reshape(len(labels), -1))
        points = normalize(points) if self.has_texts else points
        kinds = np.empty(len(labels), int)
        for label in range(self.classes):
            own = labels == label
            kinds[own] = count * label + KMeans(count, n_init=1, random_state=0).fit_predict(points[own])
        return kinds

    @cached_property
    def old_labels(self):
        """The baseline's labels. A tenth of those of eight kinds are wrong, so that a week has some to correct."""
        rng, truth = np.random.default_rng(0), self.splits[0][1]
        labels = np.where(np.arange(len(truth)) < len(truth) // 2, truth, -1)
        for kind in rng.choice(self.kinds.max() + 1, 8, replace=False):
            wrong = (self.kinds == kind) & (labels >= 0) & (rng.random(len(truth)) < 0.1)
            labels[wrong] = (truth[wrong] + rng.integers(1, self.classes)) % self.classes
        return labels

    def week(self, fault, number):
        rng = np.random.default_rng([number, zlib.crc32(fault.encode())])
        truth, old, changes = self.splits[0][1], self.old_labels, []
        is_free, is_old, everything = np.ones(len(old), bool), old >= 0, np.ones(len(old), bool)

        def change(kind, where, share, labels=truth):
            rows = np.flatnonzero(where & is_free & (rng.random(len(old)) < share))
            is_free[rows] = False
            changes.append(Change(kind, rows, np.full(len(rows), -1) if kind == "removed" else labels[rows]))

        def any_kind():
            return self.kinds == self.kinds[rng.integers(len(old))]

        if fault in FAULTS:
            where = any_kind() if rng.random() < 0.5 else truth == rng.integers(self.classes)
            wrong = (truth + rng.integers(1, self.classes)) % self.classes
            share = {"added": rng.uniform(0.7, 1), "relabelled": rng.uniform(0.4, 0.8), "removed": rng.uniform(0.85, 1)}
            change(fault, where & (is_old ^ (fault == "added")) & (~is_old | (old == truth)), share[fault], wrong)
        for kind in rng.permutation(np.unique(self.kinds[is_old & (old != truth)]))[:6]:
            change("relabelled", is_old & (old != truth) & (self.kinds == kind), 1)
        for where, share in [(everything, 0.03), *((any_kind(), 0.3) for _ in range(5))]:
            change("removed", where & is_old, share)
        for where, share in [(everything, 0.12), *[(everything, 0.03)] * 3, *((any_kind(), 0.4) for _ in range(4))]:
            change("added", where & ~is_old, share)
        labels = old.copy()
        for own in changes:
            labels[own.rows] = own.labels
        return Week(changes, labels)

    def tensor(self, inputs):
        import torch

        if not self.has_texts:
            return (torch.tensor(inputs).permute(0, 3, 1, 2) / 255 - 0.4) / 0.3
        numbers = np.zeros((len(inputs), MAX_WORDS), int)
        for row, text in zip(numbers, inputs, strict=True):
            words = [1 + zlib.crc32(word.encode()) % (VOCABULARY - 1) for word in text.lower().split()[:MAX_WORDS]]
            row[: len(words)] = words
        return torch.tensor(numbers)

    @cached_property
    def _tensors(self):
        return [self.tensor(inputs) for inputs, _ in self.splits]

    def _network(self):
        from torch import nn

        if not self.has_texts:
            build = shallow_with_batch_norm if self.is_shallow else with_batch_norm
            return build(self.splits[0][0].shape[3], self.classes)
        words = nn.EmbeddingBag(VOCABULARY, 32, padding_idx=0)
        nn.init.normal_(words.weight, std=0.1)
        return nn.Sequential(words, nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, self.classes))

    def train(self, labels, seed, is_worse=False, inputs=None):
        import torch

        rows, rng = np.flatnonzero(labels >= 0), np.random.default_rng(seed)
        x, y = (self._tensors[0] if inputs is None else inputs)[rows], torch.tensor(labels[rows])
        epochs, rate, decays = self.epochs, self.rate, self.decays
        if is_worse:  # Too short, too slow, or too fast and without a decay.
            epochs, rate, decays = [(1, rate, True), (epochs, rate / 12, True), (2, 8 * rate, False)][rng.integers(3)]
        torch.manual_seed(seed)
        (network := self._network()).eval()(x[:2])
        optimiser = torch.optim.Adam(network.train().parameters(), rate, fused=True)
        batches = [rows for _ in range(epochs) for rows in torch.randperm(len(x)).split(BATCH) if len(rows) > 1]
        for step, rows in enumerate(batches):
            optimiser.param_groups[0]["lr"] = rate * ((1 + math.cos(math.pi * step / len(batches))) / 2) ** decays
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(network(x[rows]), y[rows]).backward()
            optimiser.step()
        return network.eval().requires_grad_(False)

    def baseline(self, number):
        return _baseline(self, number % BASELINES)

    def logits(self, name, labels, seed, is_worse=False):
        """Return the test logits of a network that is trained on these labels."""
        if not (file := CACHE / self.name / f"{name}.npy").exists():
            logits = self.train(labels, seed, is_worse)(self._tensors[1]).numpy()
            file.parent.mkdir(parents=True, exist_ok=True)
            np.save(partial := file.with_suffix(".part.npy"), logits)
            partial.rename(file)
        return np.load(file)

    def tested(self, fault, number):
        labels = self.week(fault, number).labels
        return self.logits(
            f"{fault} {number}", labels, 100 + zlib.crc32(f"{fault}{number}".encode()), fault == WORSE_RECIPE
        )


@cache
def _baseline(study, seed):
    import torch

    if not (file := CACHE / study.name / f"baseline {seed}.pt").exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        torch.save(study.train(study.old_labels, seed).state_dict(), file)
    (network := study._network()).load_state_dict(torch.load(file, weights_only=True))
    return network.eval().requires_grad_(False)


JUDGED = [
    Study("Fashion-MNIST", "fashion", 4),
    Study("CIFAR-10", "cifar10", 5),
    Study("AG News", "ag_news_test.csv", 5, 1e-2),
]
DEVELOPMENT = [
    Study("MNIST, constant rate", "mnist", 2, decays=False, is_shallow=True),
    Study("CIFAR-100", "cifar100", 4, is_shallow=True),
    Study("Film reviews", "rt_polarity.csv", 3, 1e-2),
]
"""The constants of the search were chosen on these, which share no input with `JUDGED`."""
