"""Demir et al. (2023) on MNIST with a LeNet-5: run specs/studies/demir.yaml in build/demir, and print its tables."""

from pathlib import Path

import numpy as np
import pandas as pd
import typer

from benchmarks.projects import call, inside, lenet, run, set_up_mnist_study
from dntest.pipeline.project import open_project
from dntest.workflows.last_run import LastRun
from example.prepare import load

SPEC = "specs/studies/demir.yaml"
SAMPLED = ["gan", "dcgan", "acgan"]


def model_label(digits, test):
    """The paper's authors labelled their GAN samples themselves. Ours are labelled by two other LeNets."""
    with open_project(Path(SPEC)) as project:
        stored = LastRun(project)
        fetched = [one for suite in SAMPLED for one in stored.load_cases(stored.suite(suite))]
    judges = [lenet(digits, seed, epochs=6, shift=2) for seed in (101, 102)]

    def judged(images):
        return sum(judge.predict(images, 512, verbose=0) for judge in judges).argmax(axis=1)

    print(f"The labelling models' accuracy: {np.mean(judged(test[0][..., None] / 255) == test[1]):.2%}")
    labels = judged(np.concatenate([one.inputs for one in fetched]))
    pd.DataFrame({"case": [one.case["case"] for one in fetched], "label": labels}).to_csv("judged.csv", index=False)
    call("dntest", "label", SPEC, "judged.csv")


def main(mnist: str = "", fashion: str = ""):
    """MNIST and FASHION are paths as in params.yaml. Without them, Keras downloads the data."""
    (digits, test), (clothes, _) = load("mnist", mnist), load("fashion", fashion)
    with inside("demir"):
        set_up_mnist_study(SPEC, digits, test, clothes[0])
        if not (labels := Path("labels/demir.csv")).exists():
            labels.parent.mkdir()
            labels.write_text("case,label\n")
        if "accuracy" not in (metrics := run(SPEC))["suites"]["gan"]:
            model_label(digits, test)
            metrics = run(SPEC)

    suites = pd.DataFrame(metrics["suites"]).T
    print(suites.assign(dropped=1 - suites["kept"] / suites["cases"])[["dropped", "accuracy", "accuracy_all"]].round(3))
    columns = [("gans", "apfd"), ("transforms", "apfd"), ("attacks", "apfd"), ("generated", "apfd_all")]
    table = {name: [pools[pool][key] for pool, key in columns] for name, pools in metrics["prioritizers"].items()}
    table["ceiling"] = [
        metrics["prioritizers"]["random"][pool][key.replace("apfd", "ceiling")] for pool, key in columns
    ]
    print(pd.DataFrame(table, [pool for pool, _ in columns]).T.round(3))


if __name__ == "__main__":
    typer.run(main)
