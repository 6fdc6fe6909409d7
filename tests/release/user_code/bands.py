"""Models that need no training. Their scores are sums of whole numbers, so no CPU rounds them differently."""

import json
from pathlib import Path

import numpy as np


def load(path="model.json"):
    weights = np.array(json.loads(Path(path).read_text()))

    def predict(batch):
        sums = np.rint(batch).astype(np.int64).reshape(len(batch), 8, 3, 3).sum(axis=(1, 3))
        return sums * weights / 2**14

    return predict


def load_word_counter():
    return lambda texts: [[0.5 + text.count("bad"), text.count("good")] for text in texts]


def load_detector(path):
    def detect(image):
        down, across = np.nonzero(image[..., 0] > 0.5)
        return {"boxes": [[across.min(), down.min(), across.max() + 1, down.max() + 1]], "scores": [0.9], "labels": [0]}

    return lambda batch: [detect(image) for image in batch]
