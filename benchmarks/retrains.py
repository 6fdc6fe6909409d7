"""The models of the gate benchmark: seed-only retrains, planted faults and graded damage, with their errors."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dntest.methods.generators.transforms import Translation
from dntest.testing import run_method
from example.prepare import load

TRAINING = {"epochs": 3, "batch_size": 128, "learning_rate": 0.003}
HELD_OUT = 10_000
"""Training images that no model sees. They give the true drop, independently of the gate's test images."""
SHIFT = Translation(amount=0.1)


@dataclass(frozen=True)
class Recipe:
    kind: str
    seed: int
    victim: int = 0
    share: float = 1.0

    def train(self, images, labels):
        from example.train import train

        lots = np.random.default_rng(self.seed).random(len(labels))
        chosen = labels == self.victim
        if self.kind == "mislabelled":
            labels = np.where(chosen & (lots < 0.5), (self.victim + 1) % 10, labels)
        used = ~chosen | (lots < 0.02) if self.kind == "starved" else lots < self.share
        shift = 0 if self.kind == "no augmentation" else 2
        white = 1 if self.kind == "wrong scaling" else 255
        return train(images[used], labels[used], self.seed, shift=shift, white=white, **TRAINING)


SEEDS = [Recipe("seed only", seed) for seed in range(8)]
FAULTS = [
    *(Recipe("mislabelled", 100 + victim, victim) for victim in (0, 2, 4, 6, 8)),
    *(Recipe("starved", 200 + victim, victim) for victim in (1, 3, 5, 7, 9)),
    *(Recipe("a tenth of the data", seed, share=0.1) for seed in range(300, 304)),
    *(Recipe("no augmentation", seed) for seed in range(400, 403)),
    *(Recipe("wrong scaling", seed) for seed in range(500, 503)),
]
GRADED = [
    Recipe("less data", 600 + at, share=share) for at, share in enumerate((0.8, 0.6, 0.45, 0.35, 0.25, 0.2, 0.15))
]


def errors(name, path, cache=Path("build/retrains")):
    """The test labels, and for each recipe which of `test`, `shifted` and `held_out` it gets wrong."""
    (images, labels), (test_images, test_labels) = load(name, path)
    suites = {
        "test": (test_images[..., None] / 255, test_labels),
        "shifted": (run_method(SHIFT, test_images, test_labels), test_labels),
        "held_out": (images[-HELD_OUT:, ..., None] / 255, labels[-HELD_OUT:]),
    }
    cache.mkdir(parents=True, exist_ok=True)
    found = {}
    for recipe in (*SEEDS, *FAULTS, *GRADED):
        file = cache / f"{name}-{recipe.seed}.npz"
        if not file.exists():
            model = recipe.train(images[:-HELD_OUT], labels[:-HELD_OUT])
            wrong = {suite: model.predict(x, 512, verbose=0).argmax(axis=1) != y for suite, (x, y) in suites.items()}
            np.savez(file, **wrong)
            print(f"{name}: trained {recipe}", flush=True)
        found[recipe] = dict(np.load(file))
    return test_labels, found
