"""The data and models of the slice benchmark: small networks on frozen features, with and without planted faults.

The search's constants were chosen with `development=True`, which swaps CIFAR-100's splits and plants faults in the even
fine classes. The benchmark plants them in the odd ones, and the blur, the wrong labels and the texts are its alone.
"""

from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.ndimage import gaussian_filter
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from torch import nn

from dntest.core.arrays import batch_slices
from dntest.data.properties import measure_properties
from dntest.data.texts import as_batch
from dntest.methods.slicers.embedding import unit_length
from dntest.models.config import EncoderSettings
from dntest.models.torch import open_encoder

CACHE = Path("build/slices")
BACKBONE, BACKBONE_SIDE = "hf-hub:timm/mobilenetv3_small_100.lamb_in1k", 128
DINO = EncoderSettings(name="facebook/dinov2-small", size=112)
MINILM = EncoderSettings(name="sentence-transformers/all-MiniLM-L6-v2")
CAMERA_POOL, CAMERA_CASES = 2000, 800
"""A camera takes 800 of the first 2,000 test images, which differ from trial to trial."""
FEATURES = 256


class Answers(NamedTuple):
    logits: np.ndarray
    activations: np.ndarray
    """Those of the layer that feeds the last, which is what the slicer `embedding` reads by default."""


class TestSet(NamedTuple):
    labels: np.ndarray
    classes: list[str]
    properties: pd.DataFrame
    metadata: pd.DataFrame
    encoded: np.ndarray | None = None
    """A pretrained encoder's features."""


def cached(name, make):
    if not (file := CACHE / f"{name}.npy").exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        np.save(file, make())
    return np.load(file)


def through(camera, images):
    """Return images in 0-1 as a camera takes them: `day` leaves them, `night` darkens them, `soft` blurs them."""
    if camera == "night":
        rng = np.random.default_rng(0)
        images = images * rng.uniform(0.14, 0.28, (len(images), 1, 1, 1)) + rng.normal(0, 0.005, images.shape)
    if camera == "soft":
        images = gaussian_filter(images, (0, 1.6, 1.6, 0))
    return (np.rint(255 * images.clip(0, 1)) / 255).astype(np.float32)


def backbone_features(images):
    import timm

    network, pieces = timm.create_model(BACKBONE, pretrained=True, num_classes=0).eval(), []
    mean, std = (torch.tensor(network.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    for rows in batch_slices(len(images), 64):
        x = torch.tensor(images[rows]).permute(0, 3, 1, 2)
        with torch.inference_mode():
            pieces.append(network((nn.functional.interpolate(x, BACKBONE_SIDE, mode="bicubic") - mean) / std).numpy())
    return np.concatenate(pieces)


def train(build, x, y, seed, epochs, rate, decays=True):
    """Train a network from its own seed, and return a function that gives its `Answers`."""
    torch.manual_seed(seed)
    network, x, y = build(), torch.tensor(x, dtype=torch.float32), torch.tensor(y, dtype=torch.int64)
    optimiser = torch.optim.AdamW(network.parameters(), rate, fused=True)
    batches = [rows for _ in range(epochs) for rows in torch.randperm(len(x)).split(128)]
    for step, rows in enumerate(batches):
        optimiser.param_groups[0]["lr"] = rate * (1 - decays * step / len(batches))
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(x[rows]), y[rows]).backward()
        optimiser.step()

    @torch.inference_mode()
    def answer(inputs):
        activations = network.eval()[:-1](torch.tensor(inputs, dtype=torch.float32))
        return Answers(network[-1](activations).numpy(), activations.numpy())

    return answer


def head(x, y, seed, decays=True, epochs=8):
    def build():
        return nn.Sequential(nn.Linear(FEATURES, 128), nn.ReLU(), nn.Dropout(0.3), nn.Linear(128, int(y.max()) + 1))

    return train(build, x, y, seed, epochs, 3e-3, decays)


class Cifar:
    """CIFAR-100's 20 classes. Each hides five fine classes, of 1% of the test set each."""

    def __init__(self, path, development=False, encoders=True):
        self._data, self._has_encoder = dict(np.load(path)), encoders
        self._train, self._test = ("test", "train") if development else ("train", "test")
        self.y, self.labels = (self._data[f"y_{split}"].astype(int) for split in (self._train, self._test))
        self.train_fine, self.fine = (self._data[f"fine_{split}"] for split in (self._train, self._test))
        self.planted = list(range(0 if development else 1, 100, 2))
        self.features, self._encoded, self._properties = map(cache, (self.features, self._encoded, self._properties))
        self.x, self.x_test = self.features(self._train, "day"), self.features(self._test, "day")

    def features(self, split, camera):
        return self._reduce(self._backbone(split, camera))

    def with_camera(self, camera, share, seed):
        """Return the training features, with a share of the images taken by this camera."""
        taken = np.random.default_rng(seed).random(len(self.x)) < share
        return np.where(taken[:, None], self.features(self._train, camera), self.x)

    def test_set(self, camera="day", seed=0):
        """Return a test set in which this camera took 8% of the images, their features, and which those are."""
        rng, count = np.random.default_rng(seed), len(self.labels)
        taken = np.isin(np.arange(count), rng.permutation(CAMERA_POOL)[: CAMERA_CASES * (camera != "day")])

        def mixed(of_camera):
            values = np.array(of_camera("day"))
            values[taken] = np.asarray(of_camera(camera))[np.flatnonzero(taken)]
            return values

        cameras = np.where(taken, camera, rng.choice(["front", "back", "side"], count))
        metadata = {"camera": cameras, "site": rng.choice([*"ABCDE"], count), "hour": rng.integers(24, size=count)}
        test = TestSet(
            self.labels,
            self._data["classes"].tolist(),
            pd.DataFrame(mixed(self._properties), columns=self._properties("day").columns),
            pd.DataFrame(metadata),
            self._encoded() if camera == "day" and self._has_encoder else None,
        )
        return test, mixed(lambda one: self.features(self._test, one)), taken

    def _images(self, split, camera):
        whole = camera == "day" or split == self._train
        return through(camera, self._data[f"x_{split}"][: None if whole else CAMERA_POOL] / 255)

    def _backbone(self, split, camera):
        name = f"backbone-{split}-{camera}" + "-all" * (camera != "day" and split == self._train)
        return cached(name, lambda: backbone_features(self._images(split, camera)))

    def _encoded(self):
        images = self._images(self._test, "day")
        return unit_length(cached(f"dino-{self._test}-day", lambda: open_encoder(DINO).embed(images)))

    def _properties(self, camera):
        return pd.DataFrame(measure_properties(self._images(self._test, camera)))

    @cached_property
    def _reduce(self):
        components = PCA(FEATURES, random_state=0).fit(features := self._backbone(self._train, "day"))
        scale = components.transform(features).std()
        return lambda features: components.transform(features) / scale


class News:
    """AG News: 3,600 texts to train on and 4,000 to test. A word that 1% to 4% of them hold marks a hidden topic."""

    TOPICS = ("oil", "iraq", "microsoft", "olympic", "google", "president", "sox", "profit", "palestinian", "space")

    def __init__(self, path, encoders=True):
        table = pd.read_csv(path)
        labels, classes = pd.factorize(table["label"], sort=True)
        is_test, texts = np.random.default_rng(0).permutation(len(table)) < 4000, as_batch(table["text"])
        counts = TfidfVectorizer(sublinear_tf=True, stop_words="english").fit(texts[~is_test]).transform(texts)
        features = TruncatedSVD(FEATURES, random_state=0).fit(counts[~is_test]).transform(counts)
        features /= features.std()
        self.x, self.x_test, self.y = features[~is_test], features[is_test], labels[~is_test]
        about = {word: table["text"].str.contains(rf"(?i)\b{word}").to_numpy(bool) for word in self.TOPICS}
        self.about = {word: (mask[~is_test], mask[is_test]) for word, mask in about.items()}
        encoded = (
            unit_length(cached("minilm-news", lambda: open_encoder(MINILM).embed(texts)))[is_test] if encoders else None
        )
        properties = pd.DataFrame(measure_properties(texts[is_test]))
        self.test = TestSet(labels[is_test], list(map(str, classes)), properties, properties[[]], encoded)
