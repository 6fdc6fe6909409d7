"""The `encoder` filter against people's judgement of generated digits, and on CIFAR-10 against SVHN.

It runs with its defaults, and nothing is fitted or tuned on the images that judge it.
Usage: python -m benchmarks.papers.validity REFERENCE
"""

import numpy as np
import pandas as pd
from sklearn.neighbors import NearestNeighbors

from benchmarks.papers import records, rivals
from benchmarks.papers.harness import Harness, as_suite, inputs_of
from dntest.core.arrays import flatten
from dntest.evaluation.filter_agreement import auroc
from dntest.methods.filters.calibration import calibrate, held_out
from dntest.methods.filters.encoder import Encoder

TRAINING_IMAGES = 2500
SOURCE_CLASS = 5
"""Every generated image was made from a 5."""
JUDGED_PHOTOGRAPHS = 500


def scores(train, seed, images, labels):
    """Return each score of the images, with the threshold that keeps 99% of the held-out training images."""
    method, aside = Encoder(), held_out(train.ids.tolist(), seed)
    fitted_on, clean = train.take(~aside), train.take(aside)
    context = Harness(fitted_on, train, seed).context(method)
    threshold = calibrate(method.score_labelled(inputs_of(clean), clean.labels, context), method.keep).threshold
    found = {"encoder, without the class": (method.score(images, context), threshold)}
    if labels is not None:
        found["encoder"] = method.score_labelled(images, labels, context), threshold
    index = NearestNeighbors(n_neighbors=1).fit(flatten(inputs_of(fitted_on)))
    trivial = {"brightness": rivals.brightness, "smoothness": rivals.smoothness}
    trivial["distance in pixels"] = lambda images: index.kneighbors(flatten(images))[0][:, 0]
    return found | {name: (score(images), None) for name, score in trivial.items()}


def judge(data, found, is_valid, is_invalid):
    """A rival gets the better of its two directions, which flatters it."""
    known = is_valid | is_invalid
    for name, (score, threshold) in found.items():
        area = auroc(score[known], is_invalid[known])
        row = {"data": data, "score": name, "valid": is_valid.sum(), "invalid": is_invalid.sum()}
        if threshold is None:
            yield "agreement", row | {"auroc": max(area, 1 - area)}
        else:
            kept = {
                "valid kept": (score[is_valid] <= threshold).mean(),
                "invalid kept": (score[is_invalid] <= threshold).mean(),
            }
            yield "agreement", row | {"auroc": area} | kept


def measure(reference, seed):
    judged, table = np.load(reference.folder / "tig_validity.npz"), pd.read_csv(reference.folder / "tig_validity.csv")
    svhn = np.load(reference.folder / "svhn_sample.npz")
    digits = {
        "mnist": reference.without_model("mnist", seed, TRAINING_IMAGES).train,
        "svhn": as_suite(svhn["x"], svhn["y"]),
    }
    for name, train in digits.items():
        images, people = inputs_of(as_suite(judged[f"x_{name}"].clip(0, 1))), judged[f"human_{name}"]
        found = scores(train, seed, images, np.full(len(images), SOURCE_CLASS))
        yield from judge(f"{name}: a digit", found, people == 1, people == 0)
        preserved = table[table["dataset"] == name].sort_values("index")["label_preserved"].to_numpy()
        yield from judge(f"{name}: still a 5", found, preserved == "yes", preserved == "no")

    cifar = reference.without_model("cifar10", seed, TRAINING_IMAGES)
    rows = np.arange(JUDGED_PHOTOGRAPHS)
    images = np.concatenate([cifar.test.read(rows), reference.svhn(seed)[1].read(rows)])
    is_svhn = np.arange(len(images)) >= JUDGED_PHOTOGRAPHS
    yield from judge("cifar10 against svhn", scores(cifar.train, seed, images, None), ~is_svhn, is_svhn)


if __name__ == "__main__":
    records.command("validity", measure, seeds=(0,))
