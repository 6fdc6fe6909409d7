"""Zhang et al. (2024): do filters agree with people, and does a filter's gradient make a search's errors valid?"""

import numpy as np
import pandas as pd

from benchmarks.papers import rivals
from benchmarks.papers.harness import study_spec
from benchmarks.papers.records import command

RESAMPLES = 2000
CALIBRATING = 1000
WEIGHTS = {"0": 0.0, "0.01/784": 0.01 / 784, "0.01": 0.01}
STRONG = {"deepknn": 30.0, "deepsvdd": 30.0, "vae": 0.1}
"""A weight for each filter at which its gradient rivals the search's own."""
CHECKING = ("vae", "deepsvdd", "deepknn")


def auroc_with_interval(scores, invalid):
    """Return the AUROC, and its 95% interval from resampling the valid and the invalid images apart."""
    wins = (1 + np.sign(scores[invalid, None].astype(float) - scores[~invalid])) / 2
    random = np.random.default_rng(0)
    rows, columns = (random.multinomial(size, np.full(size, 1 / size), RESAMPLES) / size for size in wins.shape)
    low, high = np.quantile(((rows @ wins) * columns).sum(axis=1), [0.025, 0.975])
    return {"auroc": wins.mean(), "low": low, "high": high}


def against_people(reference, filters):
    """`human_mnist` holds 1 for valid, 0 for invalid, and -1 where the two assessors disagreed."""
    judged, table = np.load(reference.folder / "tig_validity.npz"), pd.read_csv(reference.folder / "tig_validity.csv")
    agreed = judged["human_mnist"] >= 0
    images, invalid = (
        np.clip(judged["x_mnist"][agreed], 0, 1).reshape(-1, 28, 28, 1),
        judged["human_mnist"][agreed] == 0,
    )
    for name, one in filters.items():
        scores = one.score(images)
        kept = scores <= one.threshold
        shares = {"valid_kept": kept[~invalid].mean(), "invalid_dropped": 1 - kept[invalid].mean()}
        yield "people", {"score": name} | auroc_with_interval(scores, invalid) | shares
    makers = table.loc[table["dataset"] == "mnist", "generator"].to_numpy()[agreed]
    for name, scores in (("brightness", rivals.brightness(images)), ("generator", makers == "DeepXplore")):
        yield "people", {"score": name} | auroc_with_interval(scores, invalid)


def first_errors(reference, harness, cases, guide):
    """Return, by source, whether its first error still shows its label, and the share of other filters that keep it."""
    firsts = cases.take(~cases.table["source"].duplicated().to_numpy())
    kept = np.mean([harness.filters[name].keeps(firsts.inputs) for name in CHECKING if name != guide], axis=0)
    shows_label = reference.model_labels(firsts.inputs) == firsts.table["label"].to_numpy()
    return pd.DataFrame({"kept": kept, "shows_label": shows_label}, firsts.table["source"], dtype=float)


def guidance(reference, harness, name, generator):
    """Every weight has the same sources and the same random draws. One more run shows what other draws change."""
    guide = generator.guide

    def search(weight, draws=name):
        changed = None if weight is None else guide.model_copy(update={"weight": weight})
        return harness.generate(generator.model_copy(update={"guide": changed}), draws)

    runs = {"no guide": search(None)} | {label: search(weight) for label, weight in WEIGHTS.items()}
    runs |= {"strong": search(STRONG[guide.filter]), "0, other draws": search(0.0, "other draws")}
    errors = runs["no guide"].inputs
    shares = {one: harness.filters[one].keeps(errors).mean() for one in harness.filters}
    yield "kept", {"generator": name, "errors": len(errors)} | shares

    found = {label: first_errors(reference, harness, cases, guide.filter) for label, cases in runs.items()}
    for label, own in found.items():
        change = (own - found["0"]).dropna()
        counts = {"sources": generator.count, "found": len(own), "shared": len(change)}
        means = own.mean().to_dict() | change.mean().add_suffix("_change").to_dict()
        yield "guidance", {"generator": name, "weight": label} | counts | means


def measure(reference, seed):
    spec, harness = study_spec("zhang"), reference.lenet5("mnist", seed)
    for name, method in spec.filters.items():
        if name != "pixelcnn" or seed == 0:  # It takes as long as all the rest.
            harness.add_filter(name, method, reference.clothes() if method.outliers else None, CALIBRATING)
    yield from against_people(reference, harness.filters)
    for name, generator in spec.generators.items():
        yield from guidance(reference, harness, name, generator)


if __name__ == "__main__":
    command("zhang", measure)
