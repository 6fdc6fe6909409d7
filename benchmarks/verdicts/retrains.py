"""The models of the gate benchmark: small networks on frozen features, each trained from its own seed."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from dntest.methods.generators import GENERATORS
from dntest.testing import run_method
from dntest.workflows.init.template import GATED
from example.prepare import local

CACHE = Path("build/retrains")
FEATURES = 64
CIFAR_MEAN, CIFAR_STD = np.array([125.307, 122.95, 113.865]), np.array([62.9932, 62.0887, 66.7048])


@dataclass(frozen=True)
class Problem:
    name: str
    path: Path
    """A Keras `.npz` file, or a folder of IDX files."""
    resnet: Path | None = None
    """A CIFAR-10 ResNet whose last feature maps are the features. Without it, the pixels are."""
    positive: int | None = None
    """Makes the problem binary: this class against the rest."""
    training_size: int = 10_000

    @cached_property
    def data(self):
        """The features of `train`, `test` and each suite that `dntest init` gates, and the two splits' labels."""
        if not (file := CACHE / f"{self.name}.npz").exists():
            (x, y), (test, labels) = local(self.path)
            x, y = x[: self.training_size], y[: self.training_size]
            images = {"train": x / 255, "test": test / 255}
            for name, written in GATED.items():
                images[name] = run_method(GENERATORS[written["method"]].model_validate(written), test, labels)
            features = {name: self._features(one) for name, one in images.items()}
            reduce = PCA(FEATURES, random_state=0).fit(features["train"]).transform
            scale = reduce(features["train"]).std()
            y, labels = (one.ravel() if self.positive is None else one == self.positive for one in (y, labels))
            CACHE.mkdir(parents=True, exist_ok=True)
            reduced = {name: reduce(one) / scale for name, one in features.items()}
            np.savez(file, train_labels=y.astype(int), labels=labels.astype(int), **reduced)
        return dict(np.load(file))

    def _features(self, images):
        if self.resnet is None:
            return images.reshape(len(images), -1).astype(np.float32)
        return self._encoder.predict((255 * images - CIFAR_MEAN) / CIFAR_STD, 250, verbose=0)

    @cached_property
    def _encoder(self):
        import keras

        network = keras.models.load_model(self.resnet, compile=False)
        maps = [layer.output for layer in network.layers if isinstance(layer, keras.layers.Add)]
        pooled = [keras.layers.AveragePooling2D(one.shape[1] // 2)(keras.ops.relu(one)) for one in maps[5:]]
        flat = [keras.layers.UnitNormalization()(keras.layers.Flatten()(one)) for one in pooled]
        return keras.Model(network.inputs[0], keras.layers.Concatenate()(flat))

    def retrain(self, seed, share=1.0):
        """Return a model's predictions on each suite, and its test `confidence`.

        It learns from `share` of the training data; or in a binary problem, from that share of the positives.
        """
        if not (file := CACHE / f"{self.name}-{seed}-{share:.3f}.npz").exists():
            data, rows = self.data, np.random.default_rng(seed).permutation(self.training_size)
            spared = data["train_labels"][rows] == 0 if self.positive is not None else False
            rows = rows[(np.arange(len(rows)) < share * len(rows)) | spared]
            model = MLPClassifier(64, learning_rate_init=0.003, batch_size=100, max_iter=8, random_state=seed)
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                model.fit(data["train"][rows], data["train_labels"][rows])
            predictions = {suite: model.predict(data[suite]).astype(np.int8) for suite in ("test", *GATED)}
            np.savez(file, confidence=model.predict_proba(data["test"]).max(axis=1), **predictions)
        return dict(np.load(file))
