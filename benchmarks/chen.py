"""Chen et al. on three published LeNets: run specs/studies/chen.yaml on each in build/chen, and print its table."""

from pathlib import Path

import numpy as np
import pandas as pd
import typer

from benchmarks.projects import ROOT, inside, open_model, place, run, save
from dntest.methods.coverage.ngtc import StateCoverage
from example.prepare import load

SPEC = "specs/studies/chen.yaml"
MODELS = {"mnist_lenet1_deephunter": 926, "mnist_lenet4_distxplore": 861, "mnist_lenet5_distxplore": 781}
"""With the paper's NGTC of its original set."""


def distance_for(logits, wanted):
    """The paper gives no distance. This one yields its count on 1,000 training images, which judge nothing later."""
    low, high = 0.0, 100.0
    for _ in range(20):
        middle = (low + high) / 2
        low, high = (middle, high) if StateCoverage(middle).add(logits).sum() > wanted else (low, middle)
    return round(middle, 3)


def main(reference: Path, mnist: str = ""):
    """REFERENCE holds models/. MNIST is a path as in params.yaml."""
    reference, (train, test), rows = reference.resolve(), load("mnist", mnist), {}
    images = train[0][:1000, ..., None].astype(np.float32) / 255
    with inside("chen"):
        save("data/test.npz", *test)
        for name, wanted in MODELS.items():
            place(reference / f"models/{name}.h5", "models/classifier.h5")
            distance = distance_for(open_model("models/classifier.h5", images).predict(images), wanted)
            place(ROOT / SPEC, SPEC)
            Path(SPEC).write_text(Path(SPEC).read_text().replace("distance: 1.0", f"distance: {distance}"))
            suites = run(SPEC, "--no-dvc")["suites"]
            rows[name] = {"distance": distance} | {
                suite: f"{found['coverage']['states']} of {found['cases']}, {found['errors']} errors"
                for suite, found in suites.items()
            }
    print(pd.DataFrame(rows).to_string())


if __name__ == "__main__":
    typer.run(main)
