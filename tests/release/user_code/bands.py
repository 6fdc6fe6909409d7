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
