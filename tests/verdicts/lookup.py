"""A user's code for projects in which a test decides every output. An image's first pixels hold its number."""

import json
from pathlib import Path

import numpy as np

from dntest.plugin import Cases, Filter, Generator


def numbers(images):
    return np.rint(images[:, 0, :2, 0] * 255).astype(int) @ [256, 1]


def load(path):
    """The file lists the outputs on each image, under `clean`, and on its marked copy, under `marked`."""
    table = json.loads(Path(path).read_text())

    def predict(images):
        kinds = np.where(images[:, 0, 2, 0] > 0.5, "marked", "clean")
        rows = zip(kinds, numbers(images) % len(table["clean"]), strict=True)
        outputs = [table.get(kind, table["clean"])[row] for kind, row in rows]
        return outputs if isinstance(outputs[0], dict) else np.array(outputs, dtype=np.float32)

    return predict


class Mark(Generator):
    moves_pixels = False

    def generate(self, sources, context):
        images = sources.inputs.copy()
        images[:, 0, 2] = 1
        return Cases(images)


class DropThirds(Filter):
    """Drops the marked copy of every third image."""

    def score(self, inputs, context):
        return ((numbers(inputs) % 3 == 0) & (inputs[:, 0, 2, 0] > 0.5)).astype(float)
