"""Demir et al. (2023): how well does the VAE filter tell a foreign data set from its own?

Every threshold is set on held-out training images and on foreign ones, and judged on others of both kinds.
"""

import numpy as np

from benchmarks.papers import rivals
from benchmarks.papers.harness import as_suite, in_batches, inputs_of, separation, study_spec
from benchmarks.papers.records import command
from dntest.core.seeding import rng_for
from dntest.methods import nets
from dntest.methods.filters.calibration import calibrate, held_out
from dntest.methods.filters.vae import Vae

EPOCHS = {Vae().min_std: (1, 4, 12, 30), 1 / 255: (4,)}
"""For our floor under a pixel's standard deviation, and for one that hardly binds. The paper names none."""


def judged(own, foreign, threshold):
    kept, dropped = np.mean(own <= threshold), np.mean(foreign > threshold)
    f1 = 2 * dropped / (2 + dropped - kept)  # As if both sets were equally large.
    return {"auroc": separation(own, foreign), "f1": f1, "kept": kept, "dropped": dropped}


def at_best_f1(clean, outliers, own, foreign):
    return judged(own, foreign, calibrate(clean, 1, outliers).threshold)


def digits(reference, seed):
    harness, clothes = reference.without_model("mnist", seed), reference.clothes()
    clean = harness.train.take(held_out(harness.train.ids.tolist(), seed))
    sets = [inputs_of(one) for one in (clean, clothes, harness.test, as_suite(reference.fashion[1][0]))]
    vae = harness.add_filter("vae", study_spec("demir").filters["vae"], clothes)
    scores = [vae.score(images) for images in sets]
    yield "mnist", {"score": "vae"} | at_best_f1(*scores)
    yield "mnist", {"score": "vae, keep"} | judged(*scores[2:], calibrate(scores[0], Vae().keep).threshold)
    for rival in (rivals.grey_pixels, rivals.brightness):
        yield "mnist", {"score": rival.__name__} | at_best_f1(*map(rival, sets))


def photographs(reference, seed):
    harness, (outliers, foreign), settings = reference.without_model("cifar10", seed), reference.svhn(seed), Vae()
    aside = held_out(harness.train.ids.tolist(), seed)
    sets = [inputs_of(one)[: len(foreign)] for one in (harness.train.take(aside), outliers, harness.test, foreign)]
    yield "cifar10", {"score": "smoothness"} | at_best_f1(*map(rivals.smoothness, sets))
    for floor, marks in EPOCHS.items():
        network = nets.load("vae").Autoencoder(sets[0].shape[1:], None, settings.side, settings.latent, floor, seed)
        random = rng_for(seed, "vae")
        scorer = network.scorer(random.standard_normal((2, settings.latent)))
        for done, epochs in zip((0, *marks), marks, strict=False):
            network.fit(harness.train.take(~aside), epochs - done, random)
            scores = [in_batches(scorer.score, images) for images in sets]
            turned = {"f1_reversed": at_best_f1(*(-one for one in scores))["f1"]}
            alike = {"with_smoothness": np.corrcoef(-scores[2], rivals.smoothness(sets[2]))[0, 1]}
            yield "cifar10", {"score": "vae", "min_std": floor, "epochs": epochs} | at_best_f1(*scores) | turned | alike


def measure(reference, seed):
    yield from digits(reference, seed)
    yield from photographs(reference, seed)


if __name__ == "__main__":
    command("vae", measure)
